"""From a model's outputs to the number that is explained, and to the one that metrics read."""

from collections.abc import Callable, Container, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError

# Logits of competing classes, independent logits, or plain numbers. None if it is not known.
Output = Literal["softmax", "sigmoid", "value"] | None
Function = Callable[[Any], Tensor]  # from what a model returns to one number per input
TEMPERATURE = 2
CAUSAL = ("ForCausalLM", "LMHeadModel")  # how Hugging Face's names end
SQUASHES = {"Sigmoid", "LogSigmoid", "Hardsigmoid", "Softmax", "LogSoftmax"}
HEADS = {"Addmm", "Mm", "Mv", "Bmm", "Linear", "Convolution"}
# Steps that leave the values as they are, or only scale, average or rearrange them.
CARRIERS = {"ToCopy", "View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Clone", "Alias"}
CARRIERS |= {"Clamp", "Slice", "Select", "Cat", "Stack", "Log", "Exp"}
CARRIERS |= {"Mean", "Sum", "Add", "Rsub", "Mul", "Div"}


def pick(values: Tensor, classes: Tensor) -> Tensor:
    """Each row's value for its class."""
    return values.gather(1, classes[:, None])[:, 0]


def contested(logits: Tensor, classes: Tensor) -> Tensor:
    """Less a soft maximum of the other logits, for classes that compete.

    At a temperature of 1 this is the log-odds, which the nearest rival alone decides.
    """
    others = logits.scatter(1, classes[:, None], -torch.inf)
    return pick(logits, classes) - TEMPERATURE * (others / TEMPERATURE).logsumexp(1)


def score_for(output: Output, centres: bool = True) -> Callable[[Tensor, Tensor], Tensor]:
    """What a method explains. Only outputs that are known to compete are set against each other."""
    return contested if centres and output == "softmax" else pick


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
        """The logits are the one row of numbers per input that leads to no other output."""
        every = _candidates(output)
        found = {k: v for k, v in every.items() if not any(_echoes(v, w) for w in every.values())}
        rows = {k: v for k, v in found.items() if v.ndim and v.shape[2:].numel() == 1}
        # A single number is a loss, unless `.squeeze()` may have dropped a batch of one.
        others = [v for v in found.values() if v.ndim or any(len(r) == 1 for r in rows.values())]
        last = [k for k, v in rows.items() if not any(_leads(v, w) for w in others)]
        if len(last) != 1 or not _is_head(rows[last[0]], others):
            shapes = ", ".join(f"{k}: {tuple(v.shape)}" for k, v in every.items())
            raise DcapmError(
                f"The model returns several outputs, and it is not clear that one is its logits "
                f"({shapes}). Name the number to explain, as in target=lambda outputs: "
                f"outputs[{next(iter(rows or every))!r}][:, 1], or return a dict with the key "
                '"logits".'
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
    return {k: v for k, v in pairs if isinstance(v, Tensor) and v.is_floating_point()}


def _echoes(output: Tensor, logits: Tensor) -> bool:
    """Whether it is just their probabilities, or the logarithms of those."""
    if output is logits or output.numel() != logits.numel() or not squashed(output):
        return False
    forms = (logits.sigmoid(), logits.softmax(-1), logits.log_softmax(-1))
    coarse = min(output.element_size(), logits.element_size()) < 4
    return any(agree(form.flatten(), output.flatten(), coarse) for form in forms)


def _is_head(output: Tensor, others: list[Tensor]) -> bool:
    """A pooler ends in tanh, and a decoder widens what may be the logits themselves."""
    before = [other for other in others if _leads(other, output)]
    decodes = any(v.numel() <= output.numel() and _last_steps(v) & HEADS for v in before)
    rows = {other.grad_fn for other in before if other.ndim == 2}  # their heads are not its own
    return not before or (not decodes and _last_steps(output, rows) <= HEADS | SQUASHES)


def _leads(first: Tensor, second: Tensor) -> bool:
    if first is second or not (first.requires_grad and second.requires_grad):
        return False
    return torch.autograd.grad(second.sum(), first, None, True, allow_unused=True)[0] is not None


def squashed(output: Tensor) -> bool:
    """Whether all its last real steps are sigmoids or softmaxes."""
    steps = _last_steps(output)
    return bool(steps) and steps <= SQUASHES


def _last_steps(output: Tensor, stops: Container[Any] = ()) -> set[str]:
    def name(node: Any) -> str:
        return str(node.name().partition("Backward")[0]) if node else ""

    def sources(node: Any) -> list[Any]:
        return [source for source, _ in node.next_functions if source]

    steps, seen, waiting = set(), set(), [output.grad_fn] if output.grad_fn else []
    while waiting:
        node = waiting.pop()
        below = node.next_functions[-1][0] if name(node) in ("Reciprocal", "Div") else None
        if node in stops:
            steps.add("Output")
        elif name(below) in ("Add", "Sum") and {*map(name, sources(below))} == {"Exp"}:
            steps.add("Sigmoid")  # written out, or a softmax
        elif name(node) not in CARRIERS:
            steps.add(name(node))
        elif node not in seen:
            seen.add(node)
            waiting += sources(node)
    return steps
