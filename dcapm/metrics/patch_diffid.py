"""DiffID on whole patches, ranked by their signed sums. Scattering a map earns nothing here."""

from typing import Literal

from dcapm.metrics import Case, Column, diffid
from dcapm.options import Count, Fraction

REVISION = diffid.REVISION
HIGHER_IS_BETTER = True
check = diffid.check


def score(
    case: Case,
    *,
    fill: Literal["mean", "blur", "reference"],
    fractions: list[Fraction],
    patch: Count,
) -> dict[str, Column]:
    found = diffid.score(case, fill=fill, fractions=fractions, patch=patch, ranking="signed")
    return {f"patch_{name}": values for name, values in found.items()}
