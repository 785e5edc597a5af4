"""Which form of the hot operations runs: `library`, or `fused` for a CPU or for CUDA."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from gpubof.ops.dispatch import choose_kernel

_FARTHEST = 2.0**14  # above every distance between compact descriptors

# (descriptors, k) -> the k nearest words' indices and squared distances, each (n, k)
Search = Callable[[torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def uses_numba(device: torch.device, backend: str) -> bool:
    return choose_kernel("", device, backend) == "cpu"


def form_of(operation: str, device: torch.device, backend: str, fusable: bool = True) -> Any:
    kernel = choose_kernel(operation, device, backend) if fusable else "reference"
    return import_module(f"gpubof.ops.{operation}.{kernel}")
