"""A run's samples, as its network takes them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from dcapm.batch import NO_LABEL, Batch, Setting
from dcapm.classifier import Classifier
from dcapm.confirm import check_separate
from dcapm.data import Dataset, Item, in_seeded_order
from dcapm.data.ahead import Found, Given, ahead
from dcapm.errors import DcapmError, needing_memory
from dcapm.features import Kind
from dcapm.inputs import Classes, Further, make_batch, with_filler
from dcapm.methods import Method
from dcapm.metrics._removal import Responses
from dcapm.models import Model
from dcapm.models.encoders import Encoded, stack
from dcapm.models.labels import match_classes, numbers, unmatched
from dcapm.models.training import encoded
from dcapm.names import number_of
from dcapm.regions import EXPLAINED, joined
from dcapm.run.config import Config, given_labels
from dcapm.run.identity import Identity, Spec, source_of


@dataclass
class Job:
    spec: Spec
    device: torch.device
    dataset: Dataset
    model: Model
    net: Classifier
    weights: str  # the network's name in the store
    responses: Responses | None = None  # the network's, from all the jobs that share it
    clock: Callable[[], float] = time.perf_counter  # it also runs for work that another job did
    _separate: bool = False  # whether the target function is confirmed to treat rows alike

    @property
    def config(self) -> Config:
        return self.spec.config

    @property
    def kind(self) -> Kind:
        return self.spec.kind

    @property
    def method(self) -> Method:
        return self.spec.method

    @property
    def run(self) -> str:
        return self.identity.run

    @cached_property
    def source(self) -> str:
        return source_of(self.config.dataset, self.dataset.fingerprint)

    @cached_property
    def identity(self) -> Identity:
        shared = (
            self.weights,
            self.reference,
            self.pool,
            self.target_rule,
            self.net.output,
            self.against,
        )
        return Identity(self.spec, self.source, self.dataset.shuffled, *shared)

    @cached_property
    def items(self) -> dict[int, Item]:
        """This shard's samples, by their position in the order."""
        config = self.config
        ordered = list(enumerate(self.dataset.first(config.samples, config.seed)))
        return dict(ordered[config.shard :: config.shards])

    @cached_property
    def answers(self) -> Sequence[str]:
        """What a label or a prediction can be. One logit says no or yes, and a value neither."""
        if len(classes := self.model.classes) > 1:
            return classes
        if self.net.output != "sigmoid":
            return []
        if classes[0] == "0":
            return numbers(2)
        others = [name for name in self.dataset.classes if name.casefold() != classes[0].casefold()]
        return [others[0] if len(others) == 1 else f"not {classes[0]}", classes[0]]

    @property
    def binary(self) -> bool:
        """Whether one logit stands for two answers."""
        return len(self.answers) > len(self.model.classes)

    def predicted(self, batch: Batch) -> list[int]:
        """Of a batch whose targets are still the highest outputs."""
        return ((self.net.score(batch) > 0).long() if self.binary else batch.target).tolist()

    @cached_property
    def labels(self) -> list[int | None]:
        given, classes = given_labels(self.config.labels), self.model.classes
        if len(classes) == 1 and self.config.target == "label":
            raise DcapmError("target=label, but the model has one output. Drop it.")
        if not self.answers:
            return [None] * len(self.dataset.classes)
        labels = match_classes(self.dataset, self.answers, given)
        if self.config.target == "label" and set(labels) == {None}:
            why = unmatched(self.dataset.classes, labels, given)
            raise DcapmError(f"target=label, but no sample has a label. {why}".strip())
        return labels

    @cached_property
    def reference(self) -> Tensor | None:
        """None is the neutral token, which leaves each text its special ones."""
        if self.config.reference == "mean":
            rows = [
                row.double() for row in map(self._decoded, self.dataset.items) if row is not None
            ]
            return (sum(rows, torch.zeros(())) / max(len(rows), 1)).float()
        if self.config.reference != "paper":
            return torch.zeros(()) if self.config.reference == "zero" else None
        return self.model.encoder.reference(lambda: encoded(self.model, self._training()).inputs)

    @cached_property
    def pool(self) -> Tensor | None:
        """The training inputs that a method draws its references from."""
        if not self.method.needs_pool:
            return None
        found = self.reading(self._decoded, in_seeded_order(self._training(), self.config.seed))
        with needing_memory("reading the references", "Lower pool_size."):
            inputs = list(islice((x for x in found if x is not None), self.config.pool_size))
            if len(inputs) > 1:
                return torch.stack(inputs).to(self.device)
        raise DcapmError(
            f"{self.method.name} draws its references from other samples, and the dataset has "
            "none. Add some, or use method=ig."
        )

    def _decoded(self, item: Item) -> Tensor | None:
        try:
            return self.model.encoder(item.read()).inputs
        except (DcapmError, OSError):
            return None  # the others serve as well

    def _training(self) -> Sequence[Item]:
        return self.dataset.training() if self.dataset.training else self.dataset.items

    @cached_property
    def notes(self) -> list[str]:
        """What every output must say about this run."""
        notes = list(self.dataset.notes)
        if self.pool is not None:
            source = "training samples" if self.dataset.training else "of the samples themselves"
            notes.append(f"References are drawn from {len(self.pool)} {source}.")
        given = given_labels(self.config.labels)
        if self.answers and (why := unmatched(self.dataset.classes, self.labels, given)):
            notes.append(why)
        return notes

    def batch_size(self) -> int:
        return self.net.rows_per_pass(self.model.encoder.shape)

    def reading(self, work: Callable[[Given], Found], given: Iterable[Given]) -> Iterator[Found]:
        """`map(work, given)`, for work that reads samples. Pictures are read ahead, in threads."""
        return ahead(work, given, 2 * self.batch_size() * self.model.encoder.threaded)

    def label(self, item: Item) -> int:
        label = None if item.label is None else self.labels[item.label]
        return NO_LABEL if label is None else label

    def label_name(self, item: Item) -> str | None:
        if item.value is not None:
            return f"{item.value:.15g}"
        return None if item.label is None else self.dataset.classes[item.label]

    @cached_property
    def target_rule(self) -> int | str:
        target = self.config.target
        return target if target in ("predicted", "label") else number_of(target, self.model.classes)

    @cached_property
    def against(self) -> int | None:
        if self.config.against is None:
            return None
        if (number := number_of(self.config.against, self.model.classes)) == self.target_rule:
            raise DcapmError("against and target name the same class.")
        return number

    def target(self, item: Item) -> int | None:
        """The class to explain; None is the predicted one."""
        if isinstance(self.target_rule, int):
            return self.target_rule
        if self.target_rule == "label" and self.label(item) == NO_LABEL:
            raise DcapmError("target=label, but the sample has no label that the model knows")
        if self.target_rule == "label" and self.label(item) == self.against:
            raise DcapmError("target=label, and the sample's label is the class of against=")
        return self.label(item) if self.target_rule == "label" else None

    def _masks(self, item: Item) -> dict[int, Tensor]:
        """Of its region, by the model's class. A single logit is class 0, and says yes."""
        masks = {}
        for label, mask in (item.region() if item.region else {}).items():
            if label is None:
                masks[EXPLAINED] = self.model.encoder.features(mask)
            elif (number := self.labels[label]) is not None:
                masks[1 - number if self.binary else number] = self.model.encoder.features(mask)
        return masks

    def setting(self, trace: bool = False, progress: Callable[[float], object] = float) -> Setting:
        normalisation = self.model.encoder.normalisation
        setting = Setting(self.config.seed, normalisation, self.pool, trace, progress)
        if self.responses is not None:
            setting.cache[self.responses.net] = {Responses: self.responses}
        return setting

    def batch(
        self,
        items: Sequence[Item] | None = None,
        target: Classes = None,
        inputs: Encoded | None = None,
        setting: Setting | None = None,
    ) -> Batch:
        """Of `items`, by default the job's, or of `inputs` that are ready."""
        items = list(self.items.values()) if items is None else items
        values, mask, special, _ = inputs or encoded(self.model, items)
        labels = [self.label(item) for item in items] or None
        setting = setting or self.setting()
        further = Further(mask, special, against=self.against)
        batch = make_batch(self.net, values, setting, target, self.reference, labels, further)
        if self.net.function and not self._separate:
            check_separate(self.net, batch)
            self._separate = True
        if items and any("region" in metric.needs for metric in self.spec.metrics):
            regions = [joined(self._masks(item), batch.features.count) for item in items]
            batch.region = torch.stack(regions).to(batch.target.device)
        sources = [item.planted for item in items if item.planted]
        if not sources or not any(metric.needs for metric in self.spec.metrics):
            return batch
        encoder = self.model.encoder
        filler = torch.stack([encoder.features(source.mask()) for source in sources])
        others = self.reading(lambda source: encoder(source.draw(filling=1)), sources)
        return with_filler(batch, filler, stack(list(others)).inputs)
