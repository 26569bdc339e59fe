"""Attribution methods: one module here and one file in `conf/method/` each (docs/extending.md)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from dcapm.batch import Batch, Explained, Maps, regroup
from dcapm.classifier import Classifier

SHORT = (
    "its sum misses the change in score by {:.0%}: too few steps, or the score jumps on the way, "
    "as where a feature indexes a table. Try more steps, another reference, or dcapm_plus"
)


@dataclass(frozen=True)
class Method:
    """A method with checked options, wherever it comes from."""

    name: str
    function: Callable[..., Any] | None = None  # None for maps that another tool made
    revision: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    power: float = 1.0
    caveat: str = ""
    streams: bool = False  # whether samples take different numbers of steps, and end out of order
    one_pass: bool = False
    complete: bool = False  # whether a map that misses its sum is marked
    why_empty: dict[str, str] = field(default_factory=dict)  # by stop reason
    centres: bool = False  # whether its score is set against the other classes, if they compete
    heeds_output: bool = False  # whether its maps differ for sigmoids and values
    signed: bool | None = None  # whether a sign is its feature's own. None leaves it to the values
    needs_pool: bool = False
    needs_unit_range: bool = False  # whether it must know how pictures were normalised
    # The options under which a method that has its own references takes the caller's.
    with_reference: dict[str, Any] = field(default_factory=dict)
    check: Callable[[nn.Module], None] | None = None  # refuses a network that it is not defined on
    again: Callable[..., Any] | None = None  # in place of `function`, when a metric explains again

    @property
    def all_options(self) -> dict[str, Any]:
        return self.options | {"power": self.power}

    @property
    def title(self) -> str:
        """The name wherever the method is shown."""
        power = "" if self.power == 1 else f"^{self.power:g}"
        return self.name + power + (f" ({self.caveat})" if self.caveat else "")

    def stream(self, net: Classifier, batches: Iterable[Batch]) -> Explained:
        """Samples and their maps as they finish, before any `power`."""
        for batch, found in self._computed(net, batches):
            yield batch, found.replace(attribution=batch.features.reported(found.attribution))

    def _computed(self, net: Classifier, batches: Iterable[Batch]) -> Explained:
        assert self.function
        if self.check:
            self.check(net.network)
        if self.streams:
            yield from self.function(net, batches, **self.options)
            return
        for batch in batches:
            found = self.function(net, batch, **self.options)
            batch.setting.progress(len(batch))
            yield batch, found

    def explain(self, net: Classifier, batch: Batch) -> Maps:
        """The maps of one batch, in its order."""
        reference = batch.reference if batch.origin is None else batch.origin
        numbered = batch.replace(index=list(range(len(batch))), reference=reference)
        parts = numbered.split(net.rows_per_pass(batch.features.shape))
        method = replace(self, function=self.again) if self.again else self
        ((done, found),) = regroup(method.stream(net, parts), len(batch))
        if done.index != numbered.index:
            found = found[sorted(numbered.index, key=done.index.__getitem__)]
        return self.finished(found, net)

    def finished(self, found: Maps, net: Classifier) -> Maps:
        """As they are handed out: held to their promise, saying why they are empty, and raised."""
        gap = (found.miss() / (found.score_start - found.score_end)).abs()
        short = found.incomplete(net.coarse).tolist() if self.complete else [False] * len(found)
        notes = list(found.note)
        for row, status in enumerate(found.status):
            why = self.why_empty.get(found.stop_reason[row], "") * (status == "empty")
            if short[row] and status != "failed":
                why = SHORT.format(float(gap[row]))
            notes[row] = "; ".join(filter(None, (notes[row], why)))
        return found.replace(gap=gap, short=short, note=notes).raised(self.power)
