"""Which kernel of an operation runs: its reference, or its fused one for a CPU or for CUDA.

An operation's typed function imports the chosen kernel in the branches of an `if`. Numba and Triton
are then loaded only when they run, and mypy checks that all the kernels have one signature.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Literal, NamedTuple

import torch

from gpubof.core import checks
from gpubof.core.errors import UserError

BACKENDS = ("auto", "fused", "library")
Kernel = Literal["reference", "cpu", "cuda"]
_IN_TRITON = ("sift", "iterative_selection", "word_search", "resize", "gram")


class Backend(NamedTuple):
    """What a `backend` setting comes to on one device."""

    name: str  # "fused" or "library"
    fallbacks: Mapping[str, str] = {}  # the operations that failed their self-check, and why

    @property
    def setting(self) -> str:
        """What to pass on to operations. Only `auto` lets some of them fall back."""
        return "auto" if self.fallbacks else self.name


def resolve_backend(backend: str, device: torch.device) -> Backend:
    checks.choice("backend", backend, BACKENDS)
    if backend == "library" or (backend == "auto" and device.type != "cpu"):
        return Backend("library")
    if device.type != "cpu" and (
        torch.cuda.get_device_capability(device) < (8, 0) or not find_spec("triton")
    ):
        raise UserError(f"backend=fused on {device} needs Triton and compute capability 8.0")
    return Backend("fused")


def choose_kernel(operation: str, device: torch.device, backend: str) -> Kernel:
    """The kernel that runs an operation, which is named by its folder in `ops`."""
    if resolve_backend(backend, device).name == "library":
        return "reference"
    return "cpu" if device.type == "cpu" else "cuda" if operation in _IN_TRITON else "reference"
