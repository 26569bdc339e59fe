"""Passes on a GPU: at few distinct batch sizes, and as CUDA graphs once they repeat."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

Work = Callable[..., tuple[Tensor, ...]]

MOST_PADDING = 1.5
REPEATS = 8  # recording costs a few passes, so it waits for signs of a long run
# Beyond 32 photos the GPU is busy for longer than Python takes to start its kernels.
MOST_RECORDED = 32 * 3 * 224 * 224


class Replay:
    """Calls `work` on tensors that have one row per input. Rows must not affect each other."""

    def __init__(self) -> None:
        self.sizes: dict[Hashable, Counter[int]] = {}
        self.graphs: dict[Hashable, Work] = {}
        self.pool: Any = None
        self.may_record = False

    def __call__(self, name: Hashable, work: Work, *tensors: Tensor) -> tuple[Tensor, ...]:
        first, count = tensors[0], len(tensors[0])
        kind = (name, first.shape[1:], first.dtype)
        seen = self.sizes.setdefault(kind, Counter())
        # cuDNN plans each new shape afresh, which costs more than a few spare rows.
        size = min((n for n in seen if count <= n <= MOST_PADDING * count), default=count)
        if size > count:
            rows = torch.arange(size, device=first.device).clamp(max=count - 1)
            tensors = tuple(tensor[rows] for tensor in tensors)
        seen[size] += 1
        if self.may_record and seen[size] == REPEATS and tensors[0].numel() <= MOST_RECORDED:
            with torch.cuda.device(first.device):
                if _never_waits(work, tensors):
                    self.graphs[kind, size] = self._recorded(work, tensors)
        return tuple(part[:count] for part in self.graphs.get((kind, size), work)(*tensors))

    def _recorded(self, work: Work, tensors: tuple[Tensor, ...]) -> Work:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
        self.pool = self.pool or torch.cuda.graph_pool_handle()
        with torch.cuda.graph(graph, self.pool, torch.cuda.Stream(), "thread_local"):
            outputs = work(*inputs)

        def replay(*values: Tensor) -> tuple[Tensor, ...]:
            for place, value in zip(inputs, values, strict=True):
                place.copy_(value)
            graph.replay()
            return tuple(output.clone() for output in outputs)  # the next replay overwrites them

        return replay


def _never_waits(work: Work, tensors: tuple[Tensor, ...]) -> bool:
    """A network that reads a value back, as `if x.sum() > 0` does, cannot be recorded."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        work(*tensors)
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return True
