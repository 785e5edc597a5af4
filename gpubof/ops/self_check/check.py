"""What an operation gives the self-check, and the verdict that it gets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.nn.functional import interpolate

Arguments = tuple[Any, ...]
Outputs = tuple[torch.Tensor, ...]


def identical(found: Outputs, expected: Outputs) -> bool:
    return all(map(torch.equal, found, expected))


def within(share: float) -> Callable[[Outputs, Outputs], bool]:
    """A comparison that lets each entry differ by a share of its output's largest entry."""

    def agree(found: Outputs, expected: Outputs) -> bool:
        return all(
            not other.numel() or bool((own - other).abs().max() <= share * other.abs().max())
            for own, other in zip(found, expected, strict=True)
        )

    return agree


@dataclass(frozen=True)
class Check:
    """How to compare an operation's kernels. An operation's `check.py` names one `CHECK`.

    Parameters
    ----------
    run : callable
        `run(*arguments, backend)` calls the typed function and returns a tuple of tensors.
    cases : callable
        Yields a description and the arguments of each awkward case, with tensors on the CPU.
    workload : callable
        `workload(side, copies)` gives arguments like those of a real job on a few images of about
        `side` pixels, repeated `copies` times. Each output must repeat along its first axis too.
    agree : callable
        Compares outputs of equal shapes and dtypes with the reference's.
    """

    run: Callable[..., Outputs]
    cases: Callable[[], Iterable[tuple[str, Arguments]]]
    workload: Callable[[int, int], Arguments]
    agree: Callable[[Outputs, Outputs], bool] = identical


class Verdict(NamedTuple):
    """How one operation's fused kernel did. An `unchecked` one is tried again by the next job."""

    status: Literal["passed", "wrong", "crashed", "hung", "unchecked"]
    failure: str = ""  # empty if it passed
    tuning: int = 0  # the index of the quickest of the kernel's TUNINGS
    seconds: float = 0.0  # for the workload
    reference_seconds: float = 0.0
    reference_failure: str = ""  # of the reference on this device, beside the reference on the CPU


def photo_like(height: int, width: int) -> torch.Tensor:
    """(H, W) uint8 with detail at several scales, the same on every call."""
    generator, image = np.random.default_rng([height, width]), torch.zeros(height, width)
    for scale in (1, 3, 9, 27):
        noise = generator.normal(size=(1, 1, height // scale + 2, width // scale + 2))
        smooth = interpolate(torch.tensor(noise), (height, width), mode="bilinear")
        image += smooth[0, 0] * scale**0.5
    return (128 + 12 * image).clamp(0, 255).byte()


def photos(side: int, copies: int = 1) -> list[torch.Tensor]:
    """Four images of different sizes whose long side is `side`, `copies` times over."""
    shapes = [(side, side), (side * 2 // 3, side), (side, side * 3 // 4), (side * 4 // 5, side)]
    return [photo_like(*shape) for shape in shapes] * copies


def flat_batch(images: list[torch.Tensor]) -> tuple[torch.Tensor, np.ndarray]:
    """The pixels end to end, and the (n, 2) sizes."""
    return torch.cat([image.flatten() for image in images]), np.array([i.shape for i in images])


def extreme_bytes(count: int, width: int, seed: int = 0) -> torch.Tensor:
    """(count, width) uint8 from both ends of the range, with many ties and the largest distance."""
    values = np.random.default_rng([count, width, seed]).choice([0, 1, 128, 255], (count, width))
    values[:1], values[1:2] = 0, 255
    return torch.tensor(values, dtype=torch.uint8)
