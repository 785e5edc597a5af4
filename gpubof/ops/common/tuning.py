"""Which of its block sizes each Triton kernel uses on each device."""

from collections.abc import Sequence
from typing import TypeVar

import torch

Blocks = TypeVar("Blocks")

# The self-check fills this in: (operation, device) to an index into the kernel's TUNINGS.
chosen: dict[tuple[str, torch.device], int] = {}


def tuned(operation: str, device: torch.device, tunings: Sequence[Blocks]) -> Blocks:
    """The block sizes that the self-check found quickest, or else the first."""
    return tunings[chosen.get((operation, device), 0)]


def launch_options(warps: int) -> dict[str, int | bool]:
    """Triton's default for fusing multiplications with additions differs between its releases."""
    return {"num_warps": warps, "enable_fp_fusion": True}
