"""The one training loop, for pictures, texts and tables."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Setting
from dcapm.classifier import Classifier
from dcapm.data import Item
from dcapm.data.ahead import ahead
from dcapm.errors import DcapmError, TrainingError
from dcapm.inputs import Further, make_batch
from dcapm.models import Model
from dcapm.models.encoders import Encoded, stack
from dcapm.models.snapshots import Snapshot, restore, training_state
from dcapm.network.devices import has_bfloat16
from dcapm.network.hooks import frozen, watching
from dcapm.options import Count, NonNegative, Positive, Seed
from dcapm.progress import progress

HEAD_STEP, WHOLE_RATE = 5.0, 2e-4


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`training` in a dataset's config."""

    layers: Literal["head", "all"]
    examples: Count | None  # at most this many to train on,
    validation: Count | None  # and to measure the accuracy on
    epochs: Count
    batch_size: Count
    lr: Positive | Literal["auto"]
    weight_decay: NonNegative
    restarts: Count  # the one with the lowest training loss is kept
    seed: Seed
    # On planted data: show each sample with two fillers, and penalise the logits' squared gap.
    agreement: Positive | None = None
    batches: Count | None = None  # an epoch has about so many at least: `batch_size` is cut to fit
    precision: Literal["mixed"] | None = None  # passes in bfloat16, where the device has it

    def describe(self) -> dict[str, Any]:
        optional = ("agreement", "batches", "precision")
        return {k: v for k, v in asdict(self).items() if k not in optional or v}


# From an epoch and the row numbers of its batches, to those batches.
Examples = Callable[[int, Sequence[Tensor]], Iterator[Encoded]]


def encoded(model: Model, items: Sequence[Item]) -> Encoded:
    return next(batches(model, items, len(items)))


def batches(
    model: Model, items: Sequence[Item], size: int, epoch: int = 0, fillers: int = 1
) -> Iterator[Encoded]:
    """The items, `size` at a time. Each epoch draws a planted one anew, `fillers` times."""

    def one(item: Item) -> list[Encoded]:
        fillings, planted = range(epoch * fillers, (epoch + 1) * fillers), item.planted
        with training_sample(item):
            contents = [planted.draw(n, epoch) for n in fillings] if planted else [item.read()]
            return [model.encoder(content) for content in contents]

    samples = ahead(one, items, 2 * size * model.encoder.threaded)
    while chunk := list(itertools.islice(samples, size)):
        yield stack([sample for draws in chunk for sample in draws])


@contextmanager
def training_sample(item: Item) -> Iterator[None]:
    try:
        yield
    except (DcapmError, OSError) as error:
        raise TrainingError(f"Training sample {item.id}: {error}. Repair or remove it.") from error


def train(
    model: Model,
    items: Sequence[Item],
    recipe: Recipe,
    device: torch.device,
    unfinished: Path,
    attempt: int = 0,
) -> float:
    """Fit the model in place, from any snapshots in `unfinished`. Gives the last epoch's loss."""
    if recipe.agreement and not (items[0].planted and recipe.layers == "all"):
        raise TrainingError(
            "dataset.training.agreement needs planted data and layers=all: set it to null."
        )
    if recipe.batches:
        size = min(recipe.batch_size, math.ceil(len(items) / recipe.batches))
        recipe = replace(recipe, batch_size=size)

    def drawn(epoch: int, order: Sequence[Tensor]) -> Iterator[Encoded]:
        shuffled = [items[row] for row in torch.cat(list(order)).tolist()]
        return batches(model, shuffled, recipe.batch_size, epoch, 2 if recipe.agreement else 1)

    network = trained = model.network.to(memory_format=torch.channels_last)
    examples: Examples = drawn
    if recipe.layers == "head":
        layers = [network.get_submodule(name) for name in new_layers(model)]
        trained = _Mean(layers) if len(layers) > 1 else layers[0]
        network.eval().requires_grad_(False)
        trained.requires_grad_(True)
        features = _features(model, trained, items, device, Snapshot(unfinished / "features"))
        if features is not None:
            network, examples = trained, _rows_of(features)
    elif model.encoder.cheap and not items[0].planted:
        examples = _rows_of(encoded(model, items).inputs)
    labels = torch.tensor([item.label if item.value is None else item.value for item in items])
    snapshot = Snapshot(unfinished / f"fit-{attempt}")
    loss = _fit(network, trained, examples, labels, recipe, device, snapshot)
    model.network.to(memory_format=torch.contiguous_format)
    return loss


def settled(recipe: Recipe, model: Model, device: torch.device) -> Recipe:
    """As it is carried out and recorded, with a number for `lr=auto`.

    A step of Adam moves a unit by the rate times all its inputs, so the rate that suits VGG16's
    25,088 features leaves ResNet18's 512 far from trained.
    """
    if recipe.precision and not has_bfloat16(device):
        recipe = replace(recipe, precision=None)
    if recipe.lr != "auto":
        return recipe
    if recipe.layers == "all":
        return replace(recipe, lr=WHOLE_RATE)
    layers = (model.network.get_submodule(name) for name in new_layers(model))
    inputs = max(weight[0].numel() for layer in layers for weight in layer.parameters())
    return replace(recipe, lr=float(f"{HEAD_STEP / inputs:.1g}"))


def new_layers(model: Model) -> list[str]:
    """What `layers=head` trains: the layers that give the logits, and any the checkpoint lacked.

    The first are those that still get a gradient when no layer passes one on.
    """
    if not model.head:
        return [""]
    network, names = model.network, {layer: n for n, layer in model.network.named_modules()}
    weighted = {layer for layer in names if list(layer.parameters(recurse=False))}
    leaves = [layer for layer in weighted if len(weighted.intersection(layer.modules())) == 1]
    marks = {}

    def mark(layer: nn.Module, args: Any, output: Any) -> Tensor | None:
        if not isinstance(output, Tensor):
            return None
        start = output.detach().requires_grad_()
        marks[start] = layer
        return start.clone()  # the next layer may work in place

    with frozen(network), watching(leaves, after=mark), torch.enable_grad():
        output = _called(network, stack([model.encoder.probe()]), next(network.parameters()).device)
        if (logits := getattr(output, "logits", output)).requires_grad:
            logits.sum().backward()
    last = [layer for start, layer in marks.items() if start.grad is not None]
    found = {names[layer] for layer in (*last, *model.lacking)}
    if all(f"{name}.".startswith(f"{model.head}.") for name in found):
        return [model.head]
    return sorted(name for name in found if not any(name.startswith(f"{n}.") for n in found))


def _rows_of(table: Tensor) -> Examples:
    return lambda epoch, order: (Encoded(table[rows]) for rows in order)


def predict(model: Model, items: Sequence[Item], device: torch.device, title: str) -> list[int]:
    found: list[int] = []
    with frozen(model.network), progress(title, len(items)) as bar:
        net = Classifier(model.network, output=model.output)
        for inputs, mask, special, _ in batches(model, items, 32):
            batch = make_batch(
                net, inputs.to(device), Setting(0), None, 0.0, None, Further(mask, special)
            )
            found += batch.target.tolist()
            bar.update(len(inputs))
    return found


def r_squared(model: Model, items: Sequence[Item], device: torch.device) -> float | None:
    """The share of the values' variance that the model explains. None if they have none."""
    with frozen(model.network), torch.no_grad():
        found = [_logits(model.network, part, device) for part in batches(model, items, 1024)]
    values = torch.tensor([item.value for item in items], dtype=torch.float64)
    error = (torch.cat(found)[:, 0].cpu() - values).square().mean()
    return float(1 - error / values.var(correction=0)) if len(values.unique()) > 1 else None


def _features(
    model: Model, head: nn.Module, items: Sequence[Item], device: torch.device, snapshot: Snapshot
) -> Tensor | None:
    """What the head is given for each item, computed once. None if that gives other logits."""
    seen = list(snapshot.load().values())
    done = sum(map(len, seen))
    with frozen(model.network), progress("features", len(items), initial=done) as bar:
        for part in batches(model, items[done:], 8):
            if (features := _given(model.network, head, part, device)) is None:
                return None
            seen.append(features.cpu())
            done += len(part.inputs)
            if snapshot.due or done == len(items):
                snapshot.save({"features": torch.cat(seen)})
            bar.update(len(part.inputs))
    return torch.cat(seen)


def _given(
    network: nn.Module, head: nn.Module, part: Encoded, device: torch.device
) -> Tensor | None:
    layers, given = list(head) if isinstance(head, _Mean) else [head], {}
    # The hook must be on the network that runs, so this uses no faster copy. The last call counts.
    with watching(layers, before=lambda layer, args: given.update({layer: args[0].clone()})):
        logits = _logits(network, part, device)
    try:
        parts = [given[layer] for layer in layers]
        features = torch.stack(parts, 1) if len(parts) > 1 else parts[0]
        again = head(features).flatten(1)
    except (KeyError, TypeError, RuntimeError):  # the layers do not stand side by side
        return None
    ragged = part.attention_mask is not None and parts[0].ndim > 2
    same = again.shape == logits.shape and torch.allclose(again, logits, 1e-3, 1e-4, True)
    return features if same and not ragged else None


def _fit(
    network: nn.Module,
    trained: nn.Module,
    examples: Examples,
    labels: Tensor,
    recipe: Recipe,
    device: torch.device,
    snapshot: Snapshot,
) -> float:
    """AdamW, with a rate that rises over the first tenth of the steps and then falls to zero."""
    per_epoch = math.ceil(len(labels) / recipe.batch_size)
    step, steps = 0, recipe.epochs * per_epoch
    optimiser = torch.optim.AdamW(
        trained.parameters(), float(recipe.lr), weight_decay=recipe.weight_decay, fused=True
    )
    if state := snapshot.load():
        restore(trained, optimiser, state)
        step, order, total = int(state["step"]), state["order"], state["total"].to(device)
    # A quantity's errors count in units of its spread, so that one recipe suits any scale.
    spread = float(labels.std()) if labels.is_floating_point() else None
    trained.train()
    norms = [layer for layer in trained.modules() if isinstance(layer, nn.BatchNorm1d)]
    with progress("training", steps, initial=step) as bar:
        while step < steps:
            epoch, done = divmod(step, per_epoch)
            if not done:
                order = torch.randperm(len(labels))
                total = torch.zeros((), dtype=torch.float64, device=device)
            parts = order.split(recipe.batch_size)[done:]
            for rows, batch in zip(parts, examples(epoch, parts), strict=True):
                rate = min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
                optimiser.param_groups[0]["lr"] = float(recipe.lr) * rate
                for norm in norms:  # as in LeViT's head: a single row has no statistics
                    norm.train(len(batch.inputs) > 1)
                with torch.autocast(device.type, torch.bfloat16, bool(recipe.precision)):
                    logits = _logits(network, batch, device).float()
                loss = _loss(logits, labels[rows].to(device), recipe, spread)
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
                step, total = step + 1, total + loss.detach().double() * len(rows)
                if snapshot.due or step == steps:
                    place = {"step": torch.tensor(step), "order": order, "total": total}
                    snapshot.save(training_state(trained, optimiser) | place)
                bar.update()
    network.eval()
    return float(total) / len(labels)


def _loss(logits: Tensor, labels: Tensor, recipe: Recipe, spread: float | None) -> Tensor:
    if spread is not None:
        return ((logits[:, 0] - labels) / spread).square().mean()
    if not recipe.agreement:
        return nn.functional.cross_entropy(logits, labels)
    gap = nn.functional.mse_loss(logits[::2], logits[1::2])
    return nn.functional.cross_entropy(logits, labels.repeat_interleave(2)) + recipe.agreement * gap


def _called(network: nn.Module, batch: Encoded, device: torch.device) -> Any:
    return network(*(part.to(device) for part in batch[:2] if isinstance(part, Tensor)))


def _logits(network: nn.Module, batch: Encoded, device: torch.device) -> Tensor:
    output = _called(network, batch, device)
    logits: Tensor = getattr(output, "logits", output)
    return logits.flatten(1)  # some heads are 1x1 convolutions


class _Mean(nn.ModuleList):
    """Heads side by side, as in a distilled network, on their stacked features."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([head(features[:, n]) for n, head in enumerate(self)]).mean(0)
