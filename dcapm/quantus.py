"""Our methods as an `explain_func` for Quantus."""

import inspect
import re
from typing import Any

import torch
from torch import nn

from dcapm.api import explain
from dcapm.errors import DcapmError, unknown
from dcapm.features import KINDS
from dcapm.options import choices

REMEDY = "Give each label its own functools.partial(explain_func, method=...)."


def explain_func(
    model: nn.Module, inputs: Any, targets: Any, device: str | None = None, **arguments: Any
) -> Any:
    """`dcapm.explain` from and to NumPy, with a picture's channels summed as Quantus expects.

    Quantus passes `device`. It is ignored, as the model is explained where it lies.
    """
    if "method" in arguments:
        arguments["method"] = _meant(arguments["method"])
    result = explain(model, torch.as_tensor(inputs), target=targets, **arguments)
    if result.channels_last:
        return result.attribution.sum(3, keepdim=True).cpu().numpy()
    features = KINDS[result.kind](result.attribution.shape[1:])
    return features.spread(features.signed(result.attribution)).cpu().numpy()


def _meant(method: Any) -> Any:
    """`quantus.evaluate` passes its label in place of the user's method, so read its arguments."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != "quantus.evaluation":
        frame = frame.f_back
    entries = frame.f_locals.get("xai_methods", {}) if frame else {}
    if frame is None or method not in entries:
        return method
    if bound := getattr(entries[method], "keywords", {}).get("method"):
        return bound
    shared = frame.f_locals["explain_func_kwargs"]
    if any(shared is entry for entry in entries.values()):
        raise DcapmError(
            f"quantus.evaluate gave {method!r} the options of one of its own methods in place of "
            f"explain_func_kwargs. List {method!r} before those in xai_methods."
        )
    named = re.sub(r"\W+", "_", str(method).lower().replace("+", "_plus"))
    named, given = named if named in choices("method") else "", shared.get("method")
    if not named and not given:
        raise DcapmError(f"{unknown('method', method, choices('method'))} {REMEDY}")
    # Unless it stands beside others of ours, this label may name just the library.
    library = named == "dcapm" and list(map(id, entries.values())).count(id(entries[method])) == 1
    if named and given and named != given and not library:
        raise DcapmError(
            f"xai_methods says {method!r}, but explain_func_kwargs says {given!r}. {REMEDY}"
        )
    return given or named
