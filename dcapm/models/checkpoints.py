"""Fine-tuned models: trained once, then kept in the cache under a hash of all that made them."""

import json
import math
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from dcapm.data import Content, Dataset, Item, in_seeded_order
from dcapm.errors import DcapmError, TrainingError, cause, needing_memory
from dcapm.files import cache_dir, locked, write
from dcapm.hashing import digest
from dcapm.models import Builder, Model
from dcapm.models.encoders import TextEncoder
from dcapm.models.labels import tally
from dcapm.models.snapshots import serialised
from dcapm.models.training import (
    Recipe,
    new_layers,
    predict,
    r_squared,
    settled,
    train,
    training_sample,
)

FORMAT = 1
REVISION = 1  # raise it when the same recipe comes to give other weights


def fine_tuned(
    build: Builder, dataset: Dataset, recipe: Recipe, device: torch.device, name: str
) -> Model:
    items = in_seeded_order(dataset.training_items(), recipe.seed)
    items = items[: recipe.examples]
    if not items:
        remedy = " Name the column to predict: dataset.label_column=..." * bool(dataset.header)
        raise DcapmError(f"The dataset has no training samples to fine-tune on.{remedy}")
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        recipe = settled(recipe, model := build(dataset.classes), device)
        contents = [digest(_origin(item), item.label) for item in items]
        made = (_base(model), recipe.describe(), contents, dataset.fingerprint)
        key = digest(REVISION, *made, *_layers(model, recipe))
        path = cache_dir() / "checkpoints" / f"{name}-{key[:16]}.safetensors"
        unfinished = path.with_suffix(".unfinished")
        # Other workers wait, then load. A finished checkpoint may be in a read-only cache.
        with nullcontext() if path.exists() else locked(path.with_suffix(".lock")):
            if not path.exists():
                how = "from where it stopped" if unfinished.exists() else "once"
                print(f"Training {name} on {len(items)} samples, {how}.", file=sys.stderr)
                with needing_memory(
                    "training", "Lower dataset.training.batch_size.", TrainingError
                ):
                    data = _trained(model, build, dataset, items, recipe, device, unfinished)
                write(path, data, durable=True)
            shutil.rmtree(unfinished, ignore_errors=True)
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["training"])
        model.network.load_state_dict(load_file(path), strict=False)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise TrainingError(
            f"{path} is damaged ({cause(error)}). Delete it to train again."
        ) from None
    return replace(model, training=record | {"checkpoint": str(path)})


def _origin(item: Item) -> Content:
    with training_sample(item):
        return item.planted.origin() if item.planted else item.read()


def _base(model: Model) -> str:
    """The pretrained part. A new head's random start may differ between machines."""
    state = model.network.state_dict()
    old = [tensor for name, tensor in state.items() if not name.startswith(model.head)]
    shapes = {name: list(tensor.shape) for name, tensor in state.items()}
    return digest(shapes, model.design, model.encoder.describe(), *old)


def _layers(model: Model, recipe: Recipe) -> list[str]:
    """The names of those trained, where checkpoints keyed without them were trained otherwise."""
    if recipe.layers == "all":
        return []
    names = new_layers(model)
    return names if names != [model.head] or isinstance(model.encoder, TextEncoder) else []


def _trained(
    model: Model,
    build: Builder,
    dataset: Dataset,
    items: Sequence[Item],
    recipe: Recipe,
    device: torch.device,
    unfinished: Path,
) -> bytes:
    """The content of the checkpoint's file."""
    best, lowest = model, math.inf
    for attempt in range(recipe.restarts):
        model = build(dataset.classes) if attempt else model
        model.network.to(device)
        if (loss := train(model, items, recipe, device, unfinished, attempt)) < lowest:
            best, lowest = model, loss
    if lowest == math.inf:
        shutil.rmtree(unfinished, ignore_errors=True)
        raise TrainingError("Training diverged. Lower dataset.training.lr.")

    held_out = in_seeded_order(dataset.held_out or dataset.items, recipe.seed)[: recipe.validation]
    held_out = [item for item in held_out if _readable(best, item)]
    record = {
        "format": FORMAT,
        "recipe": recipe.describe(),
        "examples": len(items),
        "loss": lowest,
        "validation": len(held_out),
        **_quality(best, dataset, held_out, device),
    }
    trained = tuple(new_layers(best)) if recipe.layers == "head" else ""
    state = best.network.state_dict()
    tensors = {name: tensor for name, tensor in state.items() if name.startswith(trained)}
    return serialised(tensors, {"training": json.dumps(record)})


def _quality(
    model: Model, dataset: Dataset, held_out: Sequence[Item], device: torch.device
) -> dict[str, Any]:
    if dataset.quantity:
        return {"r_squared": r_squared(model, held_out, device)}
    answers = zip(held_out, predict(model, held_out, device, "validation"), strict=True)
    counts = tally(
        (item.group or dataset.classes[item.label], item.label, answer)
        for item, answer in answers
        if item.label is not None
    )
    right = sum(count[0] for count in counts.values())
    return {"accuracy": right / max(len(held_out), 1), "groups": counts}


def _readable(model: Model, item: Item) -> bool:
    """A broken validation sample becomes a failed row later; it must not cost the training."""
    try:
        model.encoder(item.read())
    except (DcapmError, OSError):
        return False
    return True
