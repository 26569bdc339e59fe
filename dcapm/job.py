"""From a config to all that a run needs: checks first, then the dataset, then the model."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from dcapm.ahead import Found, Given, ahead
from dcapm.batch import NO_LABEL, Normalisation
from dcapm.classifier import Classifier, require_bfloat16
from dcapm.config import Config
from dcapm.data import Content, Dataset, Item, dataset_loader, has_filler, in_seeded_order
from dcapm.embeddings import OnEmbeddings
from dcapm.errors import DcapmError, cause, needing_memory
from dcapm.features import Kind
from dcapm.hashing import digest
from dcapm.methods import Method, load_method
from dcapm.metrics import PLANTED, Metric, load_metrics
from dcapm.models import Model, model_builder
from dcapm.models.checkpoints import fine_tuned
from dcapm.models.labels import class_number, match_classes
from dcapm.models.training import Recipe, encoded
from dcapm.options import convert

# What the jobs of one sweep share, so that each dataset and model is loaded once.
Loaded = dict[str, Any]


@dataclass
class Job:
    config: Config
    kind: Kind
    device: torch.device
    dataset: Dataset
    model: Model
    net: Classifier
    method: Method
    metrics: list[Metric]

    @cached_property
    def items(self) -> dict[int, Item]:
        """This shard's samples, by their position in the order."""
        config = self.config
        ordered = list(enumerate(self.dataset.first(config.samples, config.seed)))
        return dict(ordered[config.shard :: config.shards])

    @cached_property
    def labels(self) -> list[int | None]:
        return match_classes(self.dataset, self.model.classes)

    @cached_property
    def normalisation(self) -> Normalisation:
        return getattr(self.model.encoder, "normalisation", Normalisation())

    @cached_property
    def reference(self) -> Tensor:
        if self.config.reference == "zero" or self.kind == "text":
            return torch.zeros(())
        if self.kind == "picture":
            return self.normalisation.apply(torch.zeros(3, 1, 1))
        return encoded(self.model, self._training()).inputs.amin(0)

    @cached_property
    def pool(self) -> Tensor | None:
        """The training inputs that a method draws its references from."""
        if not self.method.needs_pool:
            return None

        def decoded(item: Item) -> Tensor | None:
            try:
                return self.model.encoder(item.read()).inputs
            except (DcapmError, OSError):
                return None  # the next one serves as well

        found = self.reading(decoded, in_seeded_order(self._training(), self.config.seed))
        with needing_memory("reading the references", "Lower pool_size."):
            inputs = list(islice((x for x in found if x is not None), self.config.pool_size))
            if len(inputs) > 1:
                return torch.stack(inputs).to(self.device)
        raise DcapmError(
            f"{self.method.name} draws its references from other samples, and the dataset has "
            "none. Add some, or use method=ig."
        )

    def _training(self) -> Sequence[Item]:
        return self.dataset.training() if self.dataset.training else self.dataset.items

    @cached_property
    def notes(self) -> list[str]:
        """What every output must say about this run."""
        notes = list(self.dataset.notes)
        if self.pool is not None:
            source = "training samples" if self.dataset.training else "of the samples themselves"
            notes.append(f"References are drawn from {len(self.pool)} {source}.")
        names = zip(self.dataset.classes, self.labels, strict=True)
        if strays := [name for name, label in names if label is None]:
            more = ", ..." if len(strays) > 3 else ""
            notes.append(f"The model has no class {', '.join(strays[:3])}{more}: no label is kept.")
        return notes

    def batch_size(self) -> int:
        shape = self.model.encoder.shape
        if isinstance(self.net.network, OnEmbeddings):
            shape = (*shape, next(self.net.network.get_input_embeddings().parameters()).shape[1])
        return self.net.rows_per_pass(shape)

    def reading(self, work: Callable[[Given], Found], given: Iterable[Given]) -> Iterator[Found]:
        """`map(work, given)`, for work that reads samples. Pictures are read ahead, in threads."""
        return ahead(work, given, 2 * self.batch_size() if self.kind == "picture" else 0)

    def label(self, item: Item) -> int:
        label = None if item.label is None else self.labels[item.label]
        return NO_LABEL if label is None else label

    @cached_property
    def target_rule(self) -> int | str:
        target = self.config.target
        return (
            target if target in ("predicted", "label") else class_number(target, self.model.classes)
        )

    def target(self, item: Item) -> int | None:
        """The class to explain; None is the predicted one."""
        if isinstance(self.target_rule, int):
            return self.target_rule
        if self.target_rule == "label" and self.label(item) == NO_LABEL:
            raise DcapmError("target=label, but the sample has no label that the model knows")
        return self.label(item) if self.target_rule == "label" else None

    @cached_property
    def procedure(self) -> str:
        """A hash of all that decides a map, apart from the sample and its target."""
        method, config = self.method, self.config
        settings = [method.name, method.revision, method.options, config.precision, config.seed]
        return digest(self.model.fingerprint, settings, self.reference, self.pool)

    def key(self, item: Item, content: Content) -> str:
        return digest(self.procedure, content, self.target(item))

    @cached_property
    def run(self) -> str:
        """The name of this run's rows. Adding samples or metrics does not change it."""
        config = self.config
        defaults = load_metrics(
            [m.name for m in self.metrics], self.kind, config.scale, known=PLANTED
        )
        varied = {m.name: m.options for m, d in zip(self.metrics, defaults, strict=True) if m != d}
        names = [config.dataset["name"], config.model["name"], self.method.name]
        source = [self.dataset.place or self.dataset.fingerprint, self.dataset.shuffled]
        smoke = config.scale == "smoke"  # its metrics have other defaults
        key = digest(self.procedure, source, self.method.power, self.target_rule, varied, smoke)
        return "-".join([*names, key[:10]])


def prepare(config: Config, loaded: Loaded) -> Job:
    kind, open_dataset = dataset_loader(config.dataset, config.data_dir)
    build = model_builder(config.model, kind)
    recipe = convert(Recipe | None, config.dataset.get("training"), "dataset.training")
    if not convert(bool, config.model["fine_tune"], "model.fine_tune"):
        recipe = None
    options = dict(config.method)
    method = load_method(options.pop("name"), kind, options, config.scale)
    wanted = dict(config.metric or {})
    skip = wanted.pop("only_those_that_apply", False)
    metrics = load_metrics(
        wanted, kind, config.scale, skip, PLANTED if has_filler(config.dataset) else ()
    )
    device = choose_device(config.device)
    if config.precision == "mixed":
        require_bfloat16(device)

    def once(make: Any, *settings: Any) -> Any:
        key = json.dumps(settings, sort_keys=True)
        if key not in loaded:
            loaded[key] = make()
        return loaded[key]

    data = [config.dataset, config.data_dir]
    dataset: Dataset = once(open_dataset, *data)
    if not dataset.items:
        raise DcapmError(f"dataset={config.dataset['name']} has no samples to explain.")
    if config.target == "label" and not dataset.classes:
        raise DcapmError(f"target=label, but dataset={config.dataset['name']} has no labels.")

    shape = {"columns": len(dataset.items[0].read())} if kind == "table" else {}
    build = partial(build, **shape)

    def load_model() -> Model:
        name = f"{config.dataset['name']}-{config.model['name']}"
        model = fine_tuned(build, dataset, recipe, device, name) if recipe else build(None)
        model.network.to(device).eval().requires_grad_(False)
        return model

    settings = [config.model, kind, shape, str(device), data if recipe else None]
    model: Model = once(load_model, *settings)
    speed = (config.precision, config.batch_size)
    net: Classifier = once(lambda: Classifier(model.network, *speed), *settings, speed)
    method.check(net.network)
    return Job(config, kind, device, dataset, model, net, method, metrics)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DcapmError(
            f"device={name} cannot be used ({cause(error)}). Use cpu or auto."
        ) from None
    if device.type not in ("cpu", "cuda"):
        raise DcapmError(f"device={name} is not supported. Use cpu, cuda, cuda:<number> or auto.")
    return device
