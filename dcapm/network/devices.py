"""Devices: choosing one, what it can do, and how much it holds."""

import ctypes
import math
import platform

import torch

from dcapm.errors import DcapmError, cause

PHOTO = 3 * 224 * 224
CPU_PHOTOS = 8  # per pass: they keep two cores busy, and VGG16 within 1 GB of activations
GPU_PHOTOS, GPU_BYTES_PER_PHOTO = 128, 500_000_000
MOST_ROWS = 2048
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DcapmError(
            f"device={name} cannot be used ({cause(error)}). Use cpu or auto."
        ) from None
    if device.type not in ("cpu", "cuda"):
        raise DcapmError(f"device={name} is not supported. Use cpu, cuda, cuda:<number> or auto.")
    return device


def workplace(device: torch.device) -> torch.device:
    """Where our tensors lie for a network on `device`. Apple's GPUs, for one, have no float64."""
    return device if device.type == "cuda" else torch.device("cpu")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    features = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({features}), {torch.get_num_threads()} threads"


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def require_bfloat16(device: torch.device) -> None:
    if not has_bfloat16(device):
        raise DcapmError(
            f"precision=mixed needs native bfloat16, which this {device.type} lacks: emulated, it "
            "is far slower than float32. Use precision=fp32."
        )


def rows_that_fit(device: torch.device | None, shape: tuple[int, ...]) -> int:
    photos = CPU_PHOTOS
    if device and device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        photos = min(memory // GPU_BYTES_PER_PHOTO, GPU_PHOTOS)
    return min(max(photos * PHOTO // math.prod(shape), 1), MOST_ROWS)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, instead of unmapping them and faulting them in each pass.

    For a process that dcapm owns. The Python API leaves its caller's allocator alone.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
