"""The only code that calls a network to explain it: layout, precision, chunking and checks."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Batch, Context
from dcapm.errors import DcapmError, out_of_memory
from dcapm.hashing import generator
from dcapm.network.accelerate import fast_copy
from dcapm.network.checks import random_state, require_logits, require_steady
from dcapm.network.devices import require_bfloat16, rows_that_fit, workplace
from dcapm.network.embeddings import OnEmbeddings, reads_text
from dcapm.network.hooks import hooked
from dcapm.network.kernels import Kernels, supported
from dcapm.network.replay import Replay, Work
from dcapm.network.wrappers import plainly
from dcapm.objective import Function, Output, Reader, pick

Precision = Literal["fp32", "mixed"]

# Below this many weights a pass costs Python's overhead, which a faster copy would not lower.
WORTH_A_COPY = 1_000_000
# Below this many inputs through the network, making a copy costs more than it saves.
PAYS_ON_CPU, PAYS_ON_GPU = 16, 1000


class Classifier:
    """A frozen network in eval mode (see `hooks.frozen`), as logits and input gradients.

    With `accelerate`, passes run on a rewritten copy, so a classifier must not outlive a change of
    the weights. `network` is always the plain one.
    """

    def __init__(
        self,
        network: nn.Module,
        precision: Precision = "fp32",
        batch_size: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        output: Output = None,
        function: Function | None = None,
    ) -> None:
        self.network = OnEmbeddings(network) if reads_text(network) else network
        self.function, self._read, self._checked = function, Reader(function), False
        if function and isinstance(self.network, OnEmbeddings):  # it reads the outputs itself
            self.network.read, self._read = self._read, Reader()
        self.width = 0  # how many outputs there are, once a pass has shown it
        self.precision, self.batch_size, self.output = precision, batch_size, output
        weights = [weight for weight in network.parameters() if weight.is_floating_point()]
        self.home = weights[0].device if weights else None  # where its passes run
        self.device = workplace(self.home) if self.home else None
        self.dtype = weights[0].dtype if weights else None
        if precision == "mixed":
            require_bfloat16(self.home or torch.device("cpu"))
        # Whether logits are too coarse to tell a small fall from a small rise.
        self.coarse = precision == "mixed" or self.dtype in (torch.float16, torch.bfloat16)
        large = sum(weight.numel() for weight in weights) >= WORTH_A_COPY
        self.accelerate = accelerate and large and self.dtype == torch.float32
        self._kernels = self.accelerate and weights[0].is_cpu and not self.coarse and supported()
        self._fast: nn.Module | None = None
        self._replay = Replay()
        self._hurried = False  # whether a pass or two are all that is to come
        self.bare = False  # whether the last pass was just `network(points)`
        self._expected: dict[str, int] = {}
        self.passes = 0  # inputs that have gone through the network
        norms = (m for m in network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        if any(norm.running_mean is None for norm in norms):
            self.batch_size = 1  # batch statistics would let samples change each other's maps

    def competing(self, batch: Batch) -> bool:
        """Whether the outputs are read as classes of which one is right."""
        if self.output is None and not self.width:
            self.score(batch[:1])
        return self.output == "softmax" or (self.output is None and self.width > 1)

    def expect_class(self, name: str, number: int) -> None:
        """Have the next pass confirm that the class exists, which saves a pass just for that."""
        self._expected[name] = number

    def expect_passes(self, count: int) -> None:
        """Say that only about so many inputs will go through the network.

        A copy from an earlier call has no say, or one call made twice would round in two ways.
        """
        if self.accelerate and self.device:
            self._hurried = count < (PAYS_ON_GPU if self.device.type == "cuda" else PAYS_ON_CPU)
            self.accelerate = not self._hurried

    def quickest(self, points: Tensor, context: Context | None) -> nn.Module:
        """The network that passes on such points run on: the fast copy, or else the plain one.

        The copy's layers have the same names. A convolution there includes the batch norm after it.
        """
        if self.accelerate:
            self.accelerate = False
            # Not the sample itself: whichever comes first may be blank or broken. Two, because
            # a `.view` that needs contiguous tensors can pass on one.
            noise = torch.randn(2, *points.shape[1:], generator=generator("probe")).to(points)
            about = (noise.shape, type(self.network), *(context.arguments if context else ()))
            probe = partial(self._probe, inputs=noise, context=context)
            self._fast = fast_copy(self.network, probe, about, self.precision == "mixed")
            if self._fast is not None and points.is_cuda:
                self._replay.may_record = not any(map(hooked, self._fast.modules()))
        return self.network if self._fast is None else self._fast

    def rows_per_pass(self, shape: tuple[int, ...]) -> int:
        """How many inputs of this shape go through the network at once."""
        return rows_that_fit(self.device, shape) if self.batch_size == "auto" else self.batch_size

    def pairs(self, batch: Batch, variants: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every (sample, variant) pair, a pass at a time, so memory ignores their number."""
        total, size = len(batch) * variants, self.rows_per_pass(batch.features.shape)
        for start in range(0, total, size):
            flat = torch.arange(start, min(start + size, total), device=batch.inputs.device)
            yield flat // variants, flat % variants

    def logits(self, points: Tensor, context: Context | None = None) -> Tensor:
        def work(points: Tensor, context: Context | None) -> tuple[Tensor]:
            with torch.no_grad():
                return (self._forward(points, context),)

        return self._plain_passes("logits", work, points, context)[0]

    def score(self, batch: Batch, points: Tensor | None = None) -> Tensor:
        """The target's logit at `points`, by default the inputs."""
        logits = self.logits(batch.inputs if points is None else points, batch.context)
        return pick(logits, batch.target)

    def gradient(
        self,
        batch: Batch,
        points: Tensor,
        rows: Tensor | slice = slice(None),
        of: Callable[[Tensor, Tensor], Tensor] = pick,
    ) -> tuple[Tensor, Tensor]:
        """The score `of(logits, target)` and its gradient. Point i belongs to sample `rows[i]`."""

        def work(points: Tensor, context: Context | None, target: Tensor) -> tuple[Tensor, ...]:
            with torch.enable_grad():
                leaf, logits = self._tracked(points, context)
                score = of(logits, target)
                return score.detach(), input_gradient(score, leaf)

        score, gradient = self._plain_passes(
            of, work, points, batch.context_of(rows), batch.target[rows]
        )
        return score, gradient

    def differentiate(
        self,
        points: Tensor,
        context: Context | None,
        work: Callable[[slice, Tensor, Tensor], tuple[Tensor, ...]],
        watch: Callable[[], Any] | None = None,
        on: nn.Module | None = None,
        tracked: bool = True,
    ) -> tuple[Tensor, ...]:
        """Join `work(rows, inputs, logits)` over chunks, with the graph between the two recorded.

        `watch` makes a context to hold around each forward pass. That then runs the plain network
        with PyTorch's own operations, unless it is `on` the one that `quickest` gave. If the inputs
        are not `tracked`, it is for the watcher to start the graph.
        """

        def run(rows: slice) -> tuple[Tensor, ...]:
            part = None if context is None else context[rows]
            with torch.enable_grad():
                if tracked:
                    leaf, logits = self._tracked(points[rows], part, watch, on)
                else:
                    logits = self._forward(leaf := points[rows].detach(), part, watch, on)
                return tuple(each.detach() for each in work(rows, leaf, logits))

        return self._chunked(run, points)

    def plain_logits(
        self, points: Tensor, context: Context | None, on: nn.Module | None = None
    ) -> Tensor:
        """One pass in the caller's grad mode, for its hooks, `on` the plain network by default."""
        return self._forward(points, context, nullcontext, on)

    def _tracked(self, points: Tensor, context: Context | None, *how: Any) -> tuple[Tensor, Tensor]:
        leaf = points.detach().requires_grad_()
        logits = self._forward(leaf, context, *how)
        if not logits.requires_grad:
            raise DcapmError(NO_GRADIENT)
        return leaf, logits

    def _plain_passes(
        self, name: Hashable, work: Work, points: Tensor, context: Context | None, *more: Tensor
    ) -> tuple[Tensor, ...]:
        """Join `work(points, context, *more)` over chunks. It must depend on nothing else."""

        def run(rows: slice) -> tuple[Tensor, ...]:
            rest = [tensor[rows] for tensor in more]
            # A replay runs no Python, so it would skip the check of a class.
            if context is not None or not points.is_cuda or self._expected:
                return work(points[rows], None if context is None else context[rows], *rest)
            return self._replay(name, lambda x, *rest: work(x, None, *rest), points[rows], *rest)

        return self._chunked(run, points)

    def _chunked(
        self, work: Callable[[slice], tuple[Tensor, ...]], points: Tensor
    ) -> tuple[Tensor, ...]:
        parts, done = [], 0
        while done < len(points):
            size = min(self.rows_per_pass(points.shape[1:]), len(points) - done)
            try:
                parts.append(work(slice(done, done + size)))
                done += size
                self.passes += size
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
                if size == 1:
                    raise DcapmError(
                        "The device has too little memory for one input. Free it, or use the CPU."
                    ) from None
                self.batch_size = size // 2
        if len(parts) == 1:
            return parts[0]
        return tuple(torch.cat(column) for column in zip(*parts, strict=True))

    def _probe(
        self, network: nn.Module, inputs: Tensor, context: Context | None, tracked: bool = False
    ) -> Tensor:
        first = None if context is None else context[[0] * len(inputs)]
        with torch.set_grad_enabled(tracked), torch.jit.optimized_execution(False):
            return self._call(network, inputs.detach().requires_grad_(tracked), first)

    def _forward(
        self,
        points: Tensor,
        context: Context | None,
        watch: Callable[[], Any] | None = None,
        on: nn.Module | None = None,
    ) -> Tensor:
        mixed, drawn = self.precision == "mixed", None if self._checked else random_state(points)
        on = on if watch else self.quickest(points, context)
        with (
            torch.autocast(points.device.type, torch.bfloat16, enabled=mixed),
            Kernels() if self._kernels and on is self.network else nullcontext(),
        ):
            logits = self._call(self.network if on is None else on, points, context, watch)
        if self.output == "softmax" and logits.shape[1] == 1:
            raise DcapmError("The softmax of one output is always 1. Say output=sigmoid or value.")
        while self._expected:
            name, number = self._expected.popitem()
            count = max(logits.shape[1], 2 * (name == "labels" and self.output == "sigmoid"))
            if number >= count:
                raise DcapmError(f"{name} holds {number}, but the classes are 0 to {count - 1}.")
        if not self._checked:
            first, probe = points[:1].detach(), partial(self._probe, self.network)
            # A fast copy has given the same logits twice. A short call is spared two more passes.
            if self._fast is None and (not self._hurried or drawn != random_state(points)):
                require_steady(lambda: probe(first, context), self.coarse)
            if self.output != "value":
                require_logits(logits.detach(), lambda by: probe(first + by, context, True))
            self._checked, self.width = True, logits.shape[1]
        if context is None or context.against is None:
            return logits
        return logits - pick(logits, context.against.to(logits.device))[:, None]

    def _call(
        self, network: Any, points: Tensor, context: Context | None, watch: Any = None
    ) -> Tensor:
        def call(network: Any, points: Tensor) -> Any:
            # Channels-last weights carry their layout on to the activations. The copy also shields
            # the points from a network that works in place.
            inputs = points.to(self.dtype or points.dtype, copy=True).to(self.home)
            if context is None:
                return network(inputs)
            if isinstance(network, OnEmbeddings):
                return network(inputs, context=context)
            mask = {"attention_mask": context.mask.long()} if context.mask.shape[1] else {}
            return network(inputs, **context.arguments | mask)

        def watched() -> Any:
            with (watch or nullcontext)():
                return call(network, points)

        def graphed() -> Any:  # the plain network's steps show which output is the logits
            return call(self.network, points.detach().requires_grad_())

        try:
            with plainly():
                output = self._read.of(watched, graphed)
        except (RuntimeError, ValueError) as error:
            error.add_note(
                f"dcapm called the model on a batch of shape {tuple(points.shape)}. Inputs need "
                "their batch dimension first, and pictures are (N, C, H, W)."
            )
            raise
        logits = self._read(output, len(points)).to(points.device).to(points.dtype)
        self.bare = logits is output and context is None and not self.coarse
        return logits


NO_GRADIENT = (
    "The model's output has no gradient with respect to its input. "
    "Remove any no_grad, detach or NumPy step from its forward pass."
)


def input_gradient(score: Tensor, leaf: Tensor, retain_graph: bool = False) -> Tensor:
    """Each sample's gradient of its own score."""
    (gradient,) = torch.autograd.grad(
        score.sum(), leaf, retain_graph=retain_graph, allow_unused=True
    )
    if gradient is None:
        raise DcapmError(NO_GRADIENT)
    return gradient
