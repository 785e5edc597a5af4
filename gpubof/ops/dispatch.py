"""Which kernel of an operation runs: its reference, or its fused one for a CPU or for CUDA.

An operation's typed function imports the chosen kernel in the branches of an `if`. Numba and Triton
are then loaded only when they run, and mypy checks that all the kernels have one signature.
"""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch

from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.ops import self_check
from gpubof.runtime.gpus import say_once, triton_obstacle

BACKENDS = ("auto", "fused", "library")
Kernel = Literal["reference", "cpu", "cuda"]


class Backend(NamedTuple):
    """What a `backend` setting comes to on one device."""

    name: str  # "fused" or "library"
    fallbacks: Mapping[str, str] = {}  # the operations that failed their self-check, and why

    @property
    def setting(self) -> str:
        """What to pass on to operations. Only `auto` lets some of them fall back."""
        return "auto" if self.fallbacks else self.name


def is_interpreted(device: torch.device) -> bool:
    """Whether a developer has asked this CPU to run the GPU's kernels, in Triton's interpreter."""
    return device.type == "cpu" and os.environ.get("GPUBOF_INTERPRET") == "1"


def resolve_backend(backend: str, device: torch.device) -> Backend:
    """Decide what a setting means on a device. On a GPU's first use, this runs the self-check.

    Parameters
    ----------
    backend : {"auto", "fused", "library"}
        `auto` takes each fused kernel that works, and says which do not. `fused` needs them all.
    device : torch.device

    Examples
    --------
    >>> resolve_backend("auto", torch.device("cpu")).name
    'fused'
    """
    checks.choice("backend", backend, BACKENDS)
    if backend == "library":
        return Backend("library")
    if device.type == "cpu" and not is_interpreted(device):
        return Backend("fused")
    if device.type != "cpu" and (obstacle := triton_obstacle(device)):
        if backend == "fused":
            raise UserError(f"backend=fused cannot run on {device}: {obstacle}. Use backend=auto.")
        say_once(f"backend=auto takes library on {device}, which is slower, since {obstacle}.")
        return Backend("library")
    verdicts = self_check.verdicts(device)
    fallbacks = {name: verdict.failure for name, verdict in verdicts.items() if verdict.failure}
    for name, failure in fallbacks.items():
        problem = f"the fused {name} failed its self-check on {device}: {failure}"
        if wrong := verdicts[name].reference_failure:
            raise UserError(f"{problem}. So did its reference: {wrong}. Use device=cpu.")
        if backend == "fused":
            raise UserError(f"{problem}. Use backend=auto, and see `gpubof doctor`.")
        say_once(f"{name} runs as library, since it failed its self-check on {device}: {failure}.")
    return Backend("fused", fallbacks)


def choose_kernel(operation: str, device: torch.device, backend: str) -> Kernel:
    """The kernel that runs an operation.

    Parameters
    ----------
    operation : str
        The name of its folder in `gpubof.ops`.
    device : torch.device
        Where its tensors are.
    backend : {"auto", "fused", "library"}

    Examples
    --------
    >>> choose_kernel("sift", torch.device("cpu"), "auto")
    'cpu'
    """
    name, fallbacks = resolve_backend(backend, device)
    if name == "library" or operation in fallbacks:
        return "reference"
    if device.type == "cpu" and not is_interpreted(device):
        return "cpu"
    return "cuda" if operation in self_check.operations_with("cuda") else "reference"
