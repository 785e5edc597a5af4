"""Which of its block sizes each Triton kernel uses on each device."""

from collections.abc import Sequence
from typing import TypeVar

import torch

from gpubof.ops import self_check

Blocks = TypeVar("Blocks")


def tuned(operation: str, device: torch.device, tunings: Sequence[Blocks]) -> Blocks:
    """The block sizes that the self-check found quickest, or else the first."""
    verdict = self_check.known.get((operation, device))
    return tunings[verdict.tuning if verdict else 0]


def launch_options(warps: int) -> dict[str, int | bool]:
    """Triton's default for fusing multiplications with additions differs between its releases."""
    return {"num_warps": warps, "enable_fp_fusion": True}
