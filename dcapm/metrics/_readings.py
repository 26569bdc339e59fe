"""A reading settles each choice that the paper leaves open in a metric. Each has a column."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from dcapm.metrics import Column

Choices = Mapping[str, Sequence[Any]]  # by name, the alternatives. The first is our default


def readings_of(metric: str, choices: Choices) -> dict[str, dict[str, Any]]:
    """Every combination, ours first, by its column: `diffid:mean,magnitude,...`."""
    return {
        f"{metric}:{','.join(map(str, each))}": dict(zip(choices, each, strict=True))
        for each in product(*choices.values())
    }


def columns(metric: str, choices: Choices, read: Callable[..., Column]) -> dict[str, Column]:
    """The main column repeats our reading."""
    found = {name: read(**chosen) for name, chosen in readings_of(metric, choices).items()}
    return {f"{metric}_readings": next(iter(found.values())), **found}
