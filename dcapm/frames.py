"""A caller's DataFrame as a tensor whose features have names."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError


def _is(values: Any, kind: str) -> bool:
    """Without importing pandas for a caller who has not."""
    return isinstance(values, getattr(sys.modules.get("pandas"), kind, ()))


def names_of(inputs: Any) -> list[str] | None:
    return [str(name) for name in inputs.columns] if _is(inputs, "DataFrame") else None


def unframed(model: Any, inputs: Any, extras: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A frame as a tensor in the model's precision, and `extras` with its `columns`."""
    if (names := names_of(inputs)) is None:
        return inputs, extras
    weights = model.parameters() if isinstance(model, nn.Module) else ()
    double = any(weight.dtype == torch.float64 for weight in weights)
    values = _numbers(inputs, "inputs")
    return values if double else values.float(), extras | {"columns": names}


def aligned(values: Any, names: Sequence[str] | None) -> Any:
    """A frame, or a series such as its means, as a tensor with the inputs' columns in order."""
    frame = values.to_frame().T.infer_objects() if _is(values, "Series") else values
    if (own := names_of(frame)) is None:
        return values
    if lacking := [name for name in names or () if name not in own]:
        raise DcapmError(
            f"Columns are matched by name, and the inputs' {lacking[0]!r} is not among "
            f"{', '.join(own)}. Rename them, or pass a tensor in the inputs' order."
        )
    return _numbers(frame.rename(columns=str)[names] if names else frame, "the reference or maps")


def _numbers(frame: Any, what: str) -> Tensor:
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise DcapmError(f"Two columns of {what} are called {twice!r}. Rename one.")
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise DcapmError(
                f"Column {name!r} of {what} holds {dtype}, not numbers, and only you know how "
                "your network takes it. Pass the frame as the network sees it, as from "
                "pandas.get_dummies, and add up that column's parts of the map. Codes will not "
                "do: a path would pass through other categories."
            )
    values = frame.to_numpy(np.float64, na_value=np.nan)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise DcapmError(
            f"Row {frame.index[row]}, column {frame.columns[column]!r} of {what} is "
            f"{values[row, column]}. Fill it as you did for training, or drop the row."
        )
    return torch.from_numpy(values.copy())
