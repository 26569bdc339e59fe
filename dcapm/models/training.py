"""The one training loop, for pictures, texts and tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from dcapm.classifier import Classifier
from dcapm.data import Item
from dcapm.errors import DcapmError
from dcapm.layers import frozen, watching
from dcapm.models import Model
from dcapm.models.encoders import Encoded, TableEncoder, stack
from dcapm.options import Count, NonNegative, Positive, Seed


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`training` in a dataset's config."""

    layers: Literal["head", "all"]
    examples: Count | None  # at most this many to train on,
    validation: Count | None  # and to measure the accuracy on
    epochs: Count
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    restarts: Count  # the one with the lowest training loss is kept
    seed: Seed


Examples = Callable[[Tensor], Encoded]  # from row numbers to a batch


def encoded(model: Model, items: Sequence[Item]) -> Encoded:
    def one(item: Item) -> Encoded:
        try:
            return model.encoder(item.read())
        except (DcapmError, OSError) as error:
            raise DcapmError(f"Training sample {item.id}: {error}. Repair or remove it.") from error

    return stack([one(item) for item in items])


def train(model: Model, items: Sequence[Item], recipe: Recipe, device: torch.device) -> float:
    """Fit the model in place. Returns the last epoch's mean loss."""
    labels = torch.tensor([item.label for item in items])
    if recipe.layers == "head":
        head = model.network.get_submodule(model.head)
        features = _features(model, head, items, device)
        return _fit(head, lambda rows: Encoded(features[rows]), labels, recipe, device)
    if isinstance(model.encoder, TableEncoder):
        table = encoded(model, items).inputs
        return _fit(model.network, lambda rows: Encoded(table[rows]), labels, recipe, device)

    def examples(rows: Tensor) -> Encoded:
        return encoded(model, [items[row] for row in rows.tolist()])

    return _fit(model.network, examples, labels, recipe, device)


def predict(model: Model, items: Sequence[Item], device: torch.device, title: str) -> list[int]:
    found: list[int] = []
    with frozen(model.network), tqdm(desc=title, total=len(items), delay=1, leave=False) as bar:
        net = Classifier(model.network)
        for start in range(0, len(items), 32):
            inputs, mask, *_ = encoded(model, items[start : start + 32])
            if mask is not None:
                embed = model.network.get_input_embeddings()  # type: ignore[operator]
                inputs, mask = embed(inputs.to(device)), mask.to(device)
            found += net.logits(inputs.to(device), mask).argmax(1).tolist()
            bar.update(len(inputs))
    return found


def _features(model: Model, head: nn.Module, items: Sequence[Item], device: torch.device) -> Tensor:
    """What the head is given for each item, computed once."""
    seen: list[Tensor] = []
    # The hook must be on the network that runs, so this takes its faster layout but no copy.
    network = model.network.to(memory_format=torch.channels_last)
    with frozen(network), watching([head], before=lambda _, args: seen.append(args[0].cpu())):
        for start in tqdm(range(0, len(items), 8), "features", unit_scale=8, delay=1, leave=False):
            _logits(network, encoded(model, items[start : start + 8]), device)
    network.to(memory_format=torch.contiguous_format)
    return torch.cat(seen)


def _fit(
    network: nn.Module, examples: Examples, labels: Tensor, recipe: Recipe, device: torch.device
) -> float:
    """AdamW, with a rate that rises over the first tenth of the steps and then falls to zero."""
    steps = recipe.epochs * math.ceil(len(labels) / recipe.batch_size)
    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
    )
    network.train()
    with tqdm(desc="training", total=steps, delay=1, leave=False) as bar:
        for _ in range(recipe.epochs):
            total = 0.0
            for rows in torch.randperm(len(labels)).split(recipe.batch_size):
                logits = _logits(network, examples(rows), device)
                loss = nn.functional.cross_entropy(logits, labels[rows].to(device))
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
                total += loss.item() * len(rows)
                bar.update()
    network.eval()
    return total / len(labels)


def _logits(network: nn.Module, batch: Encoded, device: torch.device) -> Tensor:
    output = network(*(part.to(device) for part in batch[:2] if isinstance(part, Tensor)))
    logits: Tensor = getattr(output, "logits", output)
    return logits
