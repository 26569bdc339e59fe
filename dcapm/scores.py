"""A sample's scores as they are stored, and as the columns of a table."""

import math
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
# The names that a row takes for itself, and so a user's metric cannot have.
RESERVED = (
    *("dataset", "model", "method", "sample_id", "input", "label", "predicted", "target", "status"),
    *("reason", "steps", "seconds", "stop_reason", "score_start", "score_end", "options", "scores"),
    *("label_name", "target_name", "group", "note", "run", "part", "record", "attribution", "seed"),
    *("content", "weights", "scale", "precision", "device", "reference", "revision", "position"),
    *("gap", "format", "power", "missing", "reasons", "outdated", "data_source", "procedure"),
)


class Score(TypedDict):
    """What one metric found for one sample. A row adds its `options` and `revision`."""

    values: dict[str, Any]
    missing: dict[str, str]


def score_columns(scores: dict[str, Any]) -> Row:
    """`missing` says in words, and `reasons` by column, why values are NaN."""
    values = {name: value for each in scores.values() for name, value in each["values"].items()}
    reasons = {name: why for each in scores.values() for name, why in each["missing"].items()}
    missing = "; ".join(f"{name}: {why}" for name, why in reasons.items())
    numbers = {name: math.nan if value is None else value for name, value in values.items()}
    return numbers | {"missing": missing, "reasons": reasons}


def spread(rows: "pd.DataFrame") -> "pd.DataFrame":
    """Rows with a column for each of their `scores` and `options`, in the place of those two."""
    import pandas as pd

    taken, extras = set(rows.columns), []
    for scores, options in zip(rows["scores"], rows["options"], strict=True):
        found = score_columns(scores)
        # An option whose name is taken, such as IG's `steps`, gets a prefix.
        own = {f"method.{k}" if k in taken or k in found else k: v for k, v in options.items()}
        settings = {f"{m}.{k}": v for m, each in scores.items() for k, v in each["options"].items()}
        extras.append(found | own | settings)
    extra = pd.DataFrame(extras, rows.index, None if extras else ["missing", "reasons"])
    cut, rest = rows.columns.get_loc("options"), rows.drop(columns=["options", "scores"])
    return pd.concat([rest.iloc[:, :cut], extra, rest.iloc[:, cut:]], axis=1)
