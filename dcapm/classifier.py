"""The only code that calls a network to explain it: layout, precision, chunking and checks."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcapm.batch import Batch
from dcapm.errors import DcapmError, out_of_memory
from dcapm.hashing import generator
from dcapm.network.accelerate import accelerated
from dcapm.network.devices import require_bfloat16, rows_that_fit
from dcapm.network.embeddings import OnEmbeddings, reads_text
from dcapm.network.hooks import hooked
from dcapm.network.replay import Replay, Work
from dcapm.objective import logits_of, pick, require_logits

Precision = Literal["fp32", "mixed"]

# Below this many weights a pass costs Python's overhead, which a faster copy would not lower.
WORTH_A_COPY = 1_000_000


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
    ) -> None:
        self.network = OnEmbeddings(network) if reads_text(network) else network
        self.precision, self.batch_size = precision, batch_size
        weights = [weight for weight in network.parameters() if weight.is_floating_point()]
        self.device = weights[0].device if weights else None
        self.dtype = weights[0].dtype if weights else None
        if precision == "mixed":
            require_bfloat16(self.device or torch.device("cpu"))
        # Whether logits are too coarse to tell a small fall from a small rise.
        self.coarse = precision == "mixed" or self.dtype in (torch.float16, torch.bfloat16)
        large = sum(weight.numel() for weight in weights) >= WORTH_A_COPY
        self.accelerate = accelerate and large and self.dtype == torch.float32
        self._fast: nn.Module | None = None
        self._replay = Replay()
        self._checked = False
        self.bare = False  # whether the last pass was just `network(points)`
        self._expected: dict[str, int] = {}
        self.passes = 0  # inputs that have gone through the network
        norms = (m for m in network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        if any(norm.running_mean is None for norm in norms):
            self.batch_size = 1  # batch statistics would let samples change each other's maps

    def expect_class(self, name: str, number: int) -> None:
        """Have the next pass confirm that the class exists, which saves a pass just for that."""
        self._expected[name] = number

    def embedded(self, ids: Tensor) -> Tensor:
        embed: Any = getattr(self.network, "get_input_embeddings", None)
        if embed is None:
            raise DcapmError("The model has no get_input_embeddings(): pass embeddings, not ids.")
        found: Tensor = embed()(ids)
        return found.to(torch.promote_types(found.dtype, torch.float32))

    def rows_per_pass(self, shape: tuple[int, ...]) -> int:
        """How many inputs of this shape go through the network at once."""
        return rows_that_fit(self.device, shape) if self.batch_size == "auto" else self.batch_size

    def pairs(self, batch: Batch, variants: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Every (sample, variant) pair, a pass at a time, so memory ignores their number."""
        total, size = len(batch) * variants, self.rows_per_pass(batch.features.shape)
        for start in range(0, total, size):
            flat = torch.arange(start, min(start + size, total), device=batch.inputs.device)
            yield flat // variants, flat % variants

    def logits(self, points: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        def work(points: Tensor, mask: Tensor | None) -> tuple[Tensor]:
            with torch.no_grad():
                return (self._forward(points, mask),)

        return self._plain_passes("logits", work, points, attention_mask)[0]

    def score(self, batch: Batch, points: Tensor | None = None) -> Tensor:
        """The target's logit at `points`, by default the inputs."""
        logits = self.logits(batch.inputs if points is None else points, batch.attention_mask)
        return pick(logits, batch.target)

    def gradient(
        self,
        batch: Batch,
        points: Tensor,
        rows: Tensor | slice = slice(None),
        of: Callable[[Tensor, Tensor], Tensor] = pick,
    ) -> tuple[Tensor, Tensor]:
        """The score `of(logits, target)` and its gradient. Point i belongs to sample `rows[i]`."""

        def work(points: Tensor, mask: Tensor | None, target: Tensor) -> tuple[Tensor, ...]:
            with torch.enable_grad():
                leaf, logits = self._tracked(points, mask)
                score = of(logits, target)
                return score.detach(), input_gradient(score, leaf)

        score, gradient = self._plain_passes(
            of, work, points, batch.mask_of(rows), batch.target[rows]
        )
        return score, gradient

    def differentiate(
        self,
        points: Tensor,
        attention_mask: Tensor | None,
        work: Callable[[slice, Tensor, Tensor], tuple[Tensor, ...]],
        watch: Callable[[], Any] | None = None,
    ) -> tuple[Tensor, ...]:
        """Join `work(rows, inputs, logits)` over chunks, with the graph between the two recorded.

        `watch` makes a context to hold around each forward pass, which then uses the plain network.
        """

        def run(rows: slice) -> tuple[Tensor, ...]:
            mask = None if attention_mask is None else attention_mask[rows]
            with torch.enable_grad():
                leaf, logits = self._tracked(points[rows], mask, watch)
                return tuple(part.detach() for part in work(rows, leaf, logits))

        return self._chunked(run, points)

    def plain_logits(self, points: Tensor, attention_mask: Tensor | None) -> Tensor:
        """One pass of the plain network, in the caller's grad mode, for another library's hooks."""
        return self._forward(points, attention_mask, nullcontext)

    def _tracked(
        self, points: Tensor, mask: Tensor | None, watch: Callable[[], Any] | None = None
    ) -> tuple[Tensor, Tensor]:
        leaf = points.detach().requires_grad_()
        logits = self._forward(leaf, mask, watch)
        if not logits.requires_grad:
            raise DcapmError(NO_GRADIENT)
        return leaf, logits

    def _plain_passes(
        self, name: Hashable, work: Work, points: Tensor, mask: Tensor | None, *more: Tensor
    ) -> tuple[Tensor, ...]:
        """Join `work(points, mask, *more)` over chunks. It must depend on nothing else."""

        def run(rows: slice) -> tuple[Tensor, ...]:
            rest = [tensor[rows] for tensor in more]
            # A replay runs no Python, so it would skip the check of a class.
            if mask is not None or not points.is_cuda or self._expected:
                return work(points[rows], None if mask is None else mask[rows], *rest)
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

    def _forward(
        self, points: Tensor, mask: Tensor | None, watch: Callable[[], Any] | None = None
    ) -> Tensor:
        mixed = self.precision == "mixed"

        def probe(network: nn.Module, inputs: Tensor) -> Tensor:
            with torch.no_grad():
                masks = None if mask is None else mask[:1].expand(len(inputs), -1)
                return self._call(network, inputs, masks)

        if self.accelerate and not watch:
            self.accelerate = False
            # Not the sample itself: whichever comes first may be blank or broken. Two, because
            # a `.view` that needs contiguous tensors can pass on one.
            noise = torch.randn(2, *points.shape[1:], generator=generator("probe")).to(points)
            self._fast = accelerated(self.network, lambda network: probe(network, noise), mixed)
            if self._fast is not None:
                self._replay.may_record = not any(map(hooked, self._fast.modules()))
        with torch.autocast(points.device.type, torch.bfloat16, enabled=mixed):
            if watch:
                with watch():
                    logits = self._call(self.network, points, mask)
            else:
                logits = self._call(self._fast or self.network, points, mask)
        while self._expected:
            name, number = self._expected.popitem()
            if number >= (count := logits.shape[1]):
                raise DcapmError(f"{name} holds {number}, but the classes are 0 to {count - 1}.")
        if not self._checked:
            require_logits(logits.detach(), lambda: probe(self.network, points[:1] + 0.37))
            self._checked = True
        return logits

    def _call(self, network: nn.Module, points: Tensor, mask: Tensor | None) -> Tensor:
        # Channels-last weights carry their layout on to the activations. The copy also shields
        # the points from a network that works in place.
        inputs = points.to(self.dtype or points.dtype, copy=True)
        try:
            output = (
                network(inputs) if mask is None else network(inputs, attention_mask=mask.long())
            )
        except (RuntimeError, ValueError) as error:
            error.add_note(
                f"dcapm called the model on a batch of shape {tuple(inputs.shape)}. Inputs need "
                "their batch dimension first, and pictures are (N, C, H, W)."
            )
            raise
        logits = logits_of(output, len(points)).to(points.dtype)
        self.bare = logits is output and mask is None and not self.coarse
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
