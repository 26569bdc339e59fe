"""Tables 5 and 6, the paper's comparisons of methods: what they print, and their runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from .. import Run, on, title_of
from .protocol import METHODS, METRICS, by_method


@dataclass(frozen=True, eq=False)
class Comparison:
    table: str
    name: str
    dataset: str
    model: str
    metrics: tuple[str, ...]
    printed: Mapping[str, tuple[str, ...]]  # by method, in the order of `metrics`

    def sides(self, scale: str) -> dict[str, Run]:
        base = on(self.dataset, self.model, scale, keep=self.model == "convnext")
        methods = [method for method in METHODS if title_of(method) in self.printed]
        return by_method(base.scored(*self.metrics), methods)

    def values(self, metric: str) -> dict[str, float]:
        return {name: float(row[self.metrics.index(metric)]) for name, row in self.printed.items()}


ON_CONVNEXT = {"IG": ("0.2306",), "DGA": ("0.4737",), "DCAPM": ("0.4801",)}
ON_FLOWERS = {
    "IG": ("0.014", "0.00168", "0.20642"),
    "EG": ("0.022", "0.00167", "0.13257"),
    "Saliency": ("0.011", "0.00167", "0.08691"),
    "Input x Gradient": ("0.018", "0.00170", "0.07141"),
    "FullGrad": ("0.061", "0.00131", "0.00913"),
    "DGA": ("0.061", "0.00138", "0.07214"),
    "AGI": ("0.023", "0.00171", "0.17358"),
    "RFA": ("0.044", "0.00101", "0.00232"),
    "DCAPM": ("0.067", "0.00018", "0.00027"),
}
ON_PETS = {
    "IG": ("0.004", "0.00158", "0.19507"),
    "EG": ("0.005", "0.00160", "0.08331"),
    "Saliency": ("0.003", "0.00160", "0.04385"),
    "Input x Gradient": ("0.004", "0.00163", "0.02281"),
    "FullGrad": ("0.027", "0.00094", "0.00430"),
    "DGA": ("0.028", "0.00101", "0.03326"),
    "AGI": ("0.006", "0.00154", "0.16858"),
    "RFA": ("0.023", "0.00071", "0.00196"),
    "DCAPM": ("0.015", "0.00017", "0.00031"),
}
CONVNEXT = Comparison("Table 5", "ConvNeXt-T", "imagenet", "convnext", METRICS[:1], ON_CONVNEXT)
FLOWERS = Comparison("Table 6", "Flowers", "flowers", "vgg16", METRICS, ON_FLOWERS)
PETS = Comparison("Table 6", "Oxford-Pet", "oxford_pet", "vgg16", METRICS, ON_PETS)
COMPARISONS = (CONVNEXT, FLOWERS, PETS)
