"""The self-check of dense SIFT."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    Outputs,
    flat_batch,
    photo_like,
    photos,
    within,
)
from gpubof.ops.sift import describe_batch
from gpubof.ops.sift.grid import Grid

_MOST_DIFFERING = 0.005  # of the entries, each by one level, since floats round differently


def _agree(found: Outputs, expected: Outputs) -> bool:
    gaps = (found[0].short() - expected[0]).abs()
    return (
        not (gaps > 1).any()
        and int(gaps.sum()) <= 1 + _MOST_DIFFERING * gaps.numel()
        and torch.equal(found[1], expected[1])
        and within(1e-3)(found[2:], expected[2:])
    )


def _cases() -> Iterator[tuple[str, Arguments]]:
    mixed = [(1, 1), (40, 70), (23, 90), (24, 24), (75, 60), (24, 155), (90, 25), (5, 5)]
    yield "a batch of mixed sizes", (*flat_batch([photo_like(*size) for size in mixed]), Grid())
    yield "images without points", (*flat_batch([photo_like(23, 500)]), Grid())
    y, x = np.mgrid[:50, :90]
    edges = torch.tensor(255 * ((x > 70) | (x + y < 20) | (y > 42)), dtype=torch.uint8)
    yield "hard edges and flat regions", (*flat_batch([edges]), Grid())
    grids = Grid(1, 1), Grid(3, 5), Grid(7, 2), Grid(8, 4), Grid(50, 3)
    for grid in (*grids, Grid(3, 4, overlap=True), Grid(3, 3, overlap=True, root=False)):
        yield str(grid), (*flat_batch([photo_like(19, 23), photo_like(33, 28)]), grid)


def workload(side: int, copies: int) -> Arguments:
    return *flat_batch(photos(side, copies)), Grid()


def real_descriptors(side: int) -> tuple[torch.Tensor, np.ndarray]:
    """Dense SIFT of the workload's images, and each image's number of points, for other checks."""
    pixels, sizes, grid = workload(side, 1)
    return describe_batch(pixels, sizes, grid, "library").descriptors, grid.shapes(sizes).prod(1)


CHECK = Check(describe_batch, _cases, workload, _agree)
