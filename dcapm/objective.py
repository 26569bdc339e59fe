"""From a model's outputs to the number that is explained, and to the one that metrics read."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from dcapm.errors import DcapmError


def pick(values: Tensor, classes: Tensor) -> Tensor:
    """Each row's value for its class."""
    return values.gather(1, classes[:, None])[:, 0]


def probability(logits: Tensor, classes: Tensor) -> Tensor:
    return pick(logits.softmax(1), classes)


def logits_of(output: Any, count: int) -> Tensor:
    """What a model returned for `count` inputs, as (count, classes)."""
    logits = getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise DcapmError(f"The model must return a tensor of logits, not a {type(logits)}.")
    if logits.ndim == 1 and count == 1:  # a bare `.squeeze()` drops a batch of one
        logits = logits[None]
    if logits.ndim != 2 or len(logits) != count or logits.shape[1] < 2:
        raise DcapmError(
            f"The model must return one logit per class, of shape ({count}, classes), "
            f"not {tuple(logits.shape)}. For a single logit z, use torch.cat([-z, z], 1) / 2."
        )
    return logits


def require_logits(outputs: Tensor, elsewhere: Callable[[], Tensor]) -> None:
    """Logits can look like probabilities by chance, but not at a second point too."""
    if _normalised(outputs) and _normalised(elsewhere()):
        raise DcapmError(
            "The model returns probabilities or their logarithms. Remove its last softmax: "
            "methods and metrics are defined on logits."
        )


def _normalised(outputs: Tensor) -> bool:
    """Whether every row is a probability distribution, or the logarithm of one."""
    return any(
        bool((values >= 0).all() and ((values.sum(1) - 1).abs() < 1e-4).all())
        for values in (outputs, outputs.exp())
    )
