"""Content hashes, for the keys of stored results and for per-sample seeds."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import torch


def digest(*parts: Any) -> str:
    """128 bits, as hex, of any mix of tensors, bytes and JSON values."""
    total = hashlib.sha256()
    for part in parts:
        data: Any
        if isinstance(part, torch.Tensor):
            head = f"{part.dtype}{tuple(part.shape)}"
            data = part.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
            head = f"{type(part) is bytes}{len(data)}:"
        total.update(head.encode())
        total.update(data)
    return total.hexdigest()[:32]


def seed_from(*parts: Any) -> int:
    return int(digest(*parts)[:15], 16)


def generator(*parts: Any) -> torch.Generator:
    """A random stream that depends on `parts` alone. On the CPU, so every device draws the same."""
    return torch.Generator().manual_seed(seed_from(*parts))


def seeded(names: Iterable[str], seed: int | str) -> list[str]:
    """A shuffle that is the same on every machine and in every library version."""
    return sorted(names, key=lambda name: digest(seed, name))
