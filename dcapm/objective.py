"""From a model's outputs to the number that is explained, and to the one that metrics read."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError

# Logits of competing classes, independent logits, or plain numbers. None if it is not known.
Output = Literal["softmax", "sigmoid", "value"] | None
Function = Callable[[Any], Tensor]  # from what a model returns to one number per input
CAUSAL = ("ForCausalLM", "LMHeadModel")  # how Hugging Face's names end
SQUASHES = ("SigmoidBackward", "SoftmaxBackward", "LogSoftmaxBackward", "HardsigmoidBackward")
# Steps that leave the values as they are, or nearly.
CARRIERS = (
    "ToCopy",
    "View",
    "UnsafeView",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Clone",
    "Clamp",
    "Slice",
    "Select",
    "Alias",
    "Cat",
    "Mean",
    "Stack",
    "Log",
    "Exp",
)


def pick(values: Tensor, classes: Tensor) -> Tensor:
    """Each row's value for its class."""
    return values.gather(1, classes[:, None])[:, 0]


def centred(logits: Tensor, classes: Tensor) -> Tensor:
    """Less the mean of all logits, which changes nothing where the classes compete."""
    return pick(logits, classes) - logits.mean(1)


def reading(logits: Tensor, classes: Tensor, output: Output) -> Tensor:
    """What metrics read: a probability, unless the outputs are plain values."""
    if output == "value" or (output is None and logits.shape[1] == 1):
        return pick(logits, classes)
    return pick(logits.sigmoid() if output == "sigmoid" else logits.softmax(1), classes)


def contrasted(output: Output) -> Output:
    """Of one output less another. Its sigmoid is the first class's chance among the two."""
    return "value" if output == "value" else "sigmoid"


def continues_text(model: nn.Module) -> bool:
    """Whether it is a Hugging Face causal language model."""
    names = [kind.__name__ for kind in type(model).__mro__]
    return any(name.endswith(CAUSAL) for name in names)


def output_of(model: nn.Module) -> Output:
    """What a Hugging Face model's class and config say."""
    config = getattr(model, "config", None)
    if continues_text(model):
        return "softmax"
    if not any("Classification" in kind.__name__ for kind in type(model).__mro__) or not config:
        return None
    told: dict[Any, Output] = {"multi_label_classification": "sigmoid", "regression": "value"}
    # With one label and no other word, Hugging Face trains a regression.
    return told.get(
        getattr(config, "problem_type", None), "softmax" if config.num_labels > 1 else "value"
    )


def agree(first: Tensor, second: Tensor, coarse: bool = False) -> bool:
    """Whether two results differ by no more than rounding. A GPU's TF32 keeps 10 bits."""
    share = 3e-2 if coarse else 1e-4 if first.is_cpu else 5e-3
    first, second = first.detach().cpu().double(), second.detach().cpu().double()
    size = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, 0, share * size, equal_nan=True)


class Reader:
    """Takes the logits from what a model returns: a tensor, an object, a dict or a tuple."""

    def __init__(self, function: Function | None = None) -> None:
        self.function = function
        self.key: Any = None

    def __call__(self, output: Any, count: int) -> Tensor:
        if self.function:
            return _one_each(self.function(output), count)
        found = _candidates(output)
        logits = found.get(self.key, next(iter(found.values()), output))
        if not isinstance(logits, Tensor):
            raise DcapmError(f"The model must return a tensor of logits, not a {type(logits)}.")
        if logits.ndim < 2:  # one output each, or a bare `.squeeze()` dropped a batch of one
            logits = logits.view(1, -1) if count == 1 else logits.view(-1, 1)
        if logits.ndim > 2 and logits.shape[2:].numel() == 1:  # a head of convolutions
            logits = logits.flatten(1)
        if logits.ndim != 2 or len(logits) != count:
            raise DcapmError(
                f"The model must return a row of outputs per input, of shape ({count}, outputs), "
                f"not {tuple(logits.shape)}. To explain a part of them, pass a function as target."
            )
        return logits

    def of(self, call: Callable[[], Any], tracked: Callable[[], Any]) -> Any:
        """What `call` returns. If that has several outputs, `tracked` gives them with a graph."""
        output = call()
        if not self.function and self.key is None and len(_candidates(output)) > 1:
            with torch.enable_grad():
                self._learn(tracked())
        return output

    def _learn(self, output: Any) -> None:
        """The logits are the output that the others lead to."""
        found = {k: v for k, v in _candidates(output).items() if not squashed(v)}
        last = [k for k, v in found.items() if not any(_leads(v, w) for w in found.values())]
        if len(last) != 1:
            shapes = ", ".join(f"{k}: {tuple(v.shape)}" for k, v in _candidates(output).items())
            raise DcapmError(
                f"The model returns several outputs that may be its logits ({shapes}). Wrap it in "
                'a module that returns one of them, or return a dict with the key "logits".'
            )
        (self.key,) = last


def _one_each(values: Any, count: int) -> Tensor:
    if not isinstance(values, Tensor) or values.numel() != count:
        raise DcapmError(
            f"The target function must return a tensor with one number per input, here {count}, "
            f"not {getattr(values, 'shape', type(values))}. It gets the outputs for batches of "
            "any size, so write outputs[:, 3] and not outputs[0, 3]."
        )
    return values.reshape(count, 1)


def _candidates(output: Any) -> dict[Any, Tensor]:
    output = getattr(output, "logits", output)
    output = output.get("logits", output) if isinstance(output, Mapping) else output
    if not isinstance(output, Mapping | tuple | list):
        return {None: output}
    pairs = output.items() if isinstance(output, Mapping) else enumerate(output)
    tensors = {k: v for k, v in pairs if isinstance(v, Tensor) and v.is_floating_point()}
    return {k: v for k, v in tensors.items() if v.ndim == 2} or tensors


def _leads(first: Tensor, second: Tensor) -> bool:
    if first is second or not (first.requires_grad and second.requires_grad):
        return False
    return torch.autograd.grad(second.sum(), first, None, True, allow_unused=True)[0] is not None


def squashed(output: Tensor) -> bool:
    """Whether its last real step is a sigmoid or a softmax."""
    node: Any = output.grad_fn
    while node is not None and not node.name().startswith(SQUASHES):
        if not node.name().startswith(tuple(f"{name}Backward" for name in CARRIERS)):
            return False
        node = node.next_functions[0][0]
    return node is not None
