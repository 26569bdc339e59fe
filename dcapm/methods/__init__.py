"""Attribution methods: one module here and one file in `conf/method/` each (docs/extending.md)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from dcapm.batch import Batch, Explained, Maps, regroup
from dcapm.classifier import Classifier
from dcapm.errors import DcapmError, unknown
from dcapm.features import KINDS, Kind
from dcapm.options import Positive, checked, choices, convert, read_conf, select


@dataclass(frozen=True)
class Method:
    """A method's module, with checked options."""

    name: str
    module: ModuleType
    options: dict[str, Any]
    power: float

    @property
    def all_options(self) -> dict[str, Any]:
        return self.options | {"power": self.power}

    @property
    def revision(self) -> int:
        return int(self.module.REVISION)

    @property
    def title(self) -> str:
        """The name wherever the method is shown."""
        power = "" if self.power == 1 else f"^{self.power:g}"
        caveat = getattr(self.module, "CAVEAT", "")
        return self.name + power + (f" ({caveat})" if caveat else "")

    @property
    def needs_pool(self) -> bool:
        return hasattr(self.module, "needs_pool") and self.module.needs_pool(self.options)

    @property
    def needs_unit_range(self) -> bool:
        """Whether it works on pictures in [0, 1], and so must know their normalisation."""
        needs = getattr(self.module, "needs_unit_range", None)
        return bool(needs and needs(self.options))

    @property
    def streams(self) -> bool:
        """Whether samples take different numbers of steps, and so finish out of order."""
        return hasattr(self.module, "stream")

    @property
    def one_pass(self) -> bool:
        return getattr(self.module, "ONE_PASS", False)

    @property
    def with_reference(self) -> dict[str, Any]:
        """The options under which a method that has its own references takes the caller's."""
        return getattr(self.module, "WITH_REFERENCE", {})

    def check(self, network: nn.Module) -> None:
        """Refuse a network that the method is not defined on."""
        if hasattr(self.module, "check"):
            self.module.check(network)

    def stream(self, net: Classifier, batches: Iterable[Batch]) -> Explained:
        """Samples and their maps as they finish, before any `power`."""
        self.check(net.network)
        if self.streams:
            yield from self.module.stream(net, batches, **self.options)
            return
        for batch in batches:
            found = self.module.attribute(net, batch, **self.options)
            batch.setting.progress(len(batch))
            yield batch, found

    def explain(self, net: Classifier, batch: Batch) -> Maps:
        """The maps of one batch, in its order."""
        numbered = batch.replace(index=list(range(len(batch))))
        parts = numbered.split(net.rows_per_pass(batch.features.shape))
        ((done, found),) = regroup(self.stream(net, parts), len(batch))
        if done.index != numbered.index:
            found = found[sorted(numbered.index, key=done.index.__getitem__)]
        return found.replace(attribution=raised(found.attribution, self.power))


def raised(attribution: Tensor, power: float) -> Tensor:
    """Maps raised to a power, with their signs. In float64 if float32 would lose them."""
    if power == 1:
        return attribution
    exact = attribution.sign() * attribution.double().abs() ** power
    peak = exact.flatten(1).abs().amax(1)
    lost = (peak > 1e37) | ((peak > 0) & (peak < 1e-25))
    return exact if lost.any() else exact.to(attribution.dtype)


def load_method(name: str, kind: Kind, options: Mapping[str, Any], scale: str = "") -> Method:
    """The method `name` for inputs of one kind, with `options` over its defaults."""
    if name not in choices("method"):
        raise unknown("method", name, choices("method"))
    if kind not in _kinds(name):
        others = ", ".join(other for other in choices("method") if kind in _kinds(other))
        raise DcapmError(f"{name} does not apply to a {kind}. These methods do: {others}.")
    module = import_module(f"{__name__}.{name}")
    defaults = {**read_conf("config")["method"], **read_conf(f"method/{name}")}
    values = select(defaults | dict(options), (scale, kind))
    del values["name"]
    power = convert(Positive, values.pop("power"), "method.power")
    function = getattr(module, "stream", None) or module.attribute
    method = Method(name, module, checked(function, values, "method"), power)
    if method.needs_unit_range and kind != "picture":
        raise DcapmError(f"With these options {name} applies to pictures only.")
    return method


def _kinds(name: str) -> tuple[Kind, ...]:
    return getattr(import_module(f"{__name__}.{name}"), "KINDS", KINDS)
