"""Fine-tuned models: trained once, then kept in the cache under a hash of all that made them."""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from dcapm.data import Dataset, Item, in_seeded_order
from dcapm.errors import DcapmError
from dcapm.files import cache_dir, write
from dcapm.hashing import digest
from dcapm.models import Builder, Model
from dcapm.models.labels import tally
from dcapm.models.training import Recipe, predict, train

FORMAT = 1
REVISION = 1  # raise it when the same recipe comes to give other weights


def fine_tuned(
    build: Builder, dataset: Dataset, recipe: Recipe, device: torch.device, name: str
) -> Model:
    items = in_seeded_order(dataset.training_items(), recipe.seed)
    items = items[: recipe.examples]
    if not items:
        raise DcapmError("The dataset has no training samples to fine-tune on.")
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        model = build(dataset.classes)
        contents = [digest(i.planted.origin() if i.planted else i.read(), i.label) for i in items]
        key = digest(REVISION, _base(model), recipe.describe(), contents, dataset.fingerprint)
        path = cache_dir() / "checkpoints" / f"{name}-{key[:16]}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # other workers wait, then load
            if not path.exists():
                print(f"Training {name} on {len(items)} samples, once.", file=sys.stderr)
                _train_and_save(path, model, build, dataset, items, recipe, device)
    try:
        with safe_open(path, "pt") as file:
            record = json.loads(file.metadata()["training"])
        model.network.load_state_dict(load_file(path), strict=False)
    except SafetensorError as error:
        raise DcapmError(f"{path} is damaged ({error}). Delete it to train again.") from None
    return replace(model, training=record | {"checkpoint": str(path)})


def _base(model: Model) -> str:
    """The pretrained part. A new head's random start may differ between machines."""
    state = model.network.state_dict()
    old = [tensor for name, tensor in state.items() if not name.startswith(model.head)]
    shapes = {name: list(tensor.shape) for name, tensor in state.items()}
    return digest(shapes, model.design, model.encoder.describe(), *old)


def _train_and_save(
    path: Path,
    model: Model,
    build: Builder,
    dataset: Dataset,
    items: Sequence[Item],
    recipe: Recipe,
    device: torch.device,
) -> None:
    best, lowest = model, math.inf
    for attempt in range(recipe.restarts):
        model = build(dataset.classes) if attempt else model
        model.network.to(device)
        if (loss := train(model, items, recipe, device)) < lowest:
            best, lowest = model, loss
    if lowest == math.inf:
        raise DcapmError("Training diverged. Lower dataset.training.lr.")

    held_out = in_seeded_order(dataset.items, recipe.seed)[: recipe.validation]
    held_out = [item for item in held_out if _readable(best, item)]
    answers = zip(held_out, predict(best, held_out, device, "validation"), strict=True)
    counts = tally(
        (item.group or dataset.classes[item.label], item.label, answer)
        for item, answer in answers
        if item.label is not None
    )
    record = {
        "format": FORMAT,
        "recipe": recipe.describe(),
        "examples": len(items),
        "loss": lowest,
        "validation": len(held_out),
        "accuracy": sum(count[0] for count in counts.values()) / max(len(held_out), 1),
        "groups": counts,
    }
    trained = best.head if recipe.layers == "head" else ""
    state = best.network.state_dict()
    tensors = {k: v.cpu().contiguous().clone() for k, v in state.items() if k.startswith(trained)}
    write(path, save(tensors, {"training": json.dumps(record)}), durable=True)


def _readable(model: Model, item: Item) -> bool:
    """A broken validation sample becomes a failed row later; it must not cost the training."""
    try:
        model.encoder(item.read())
    except (DcapmError, OSError):
        return False
    return True
