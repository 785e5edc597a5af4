"""The self-check of Iterative Keypoint Selection."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.ops.iterative_selection import select_batch
from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    extreme_bytes,
)
from gpubof.ops.sift.check import real_descriptors


def _offsets(counts: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(starts_of(counts))


def _cases() -> Iterator[tuple[str, Arguments]]:
    descriptors, counts = real_descriptors(100)[0], np.array([0, 200, 1, 0, 63, 64, 310, 129, 0])
    descriptors, offsets = descriptors[: counts.sum()], _offsets(counts)
    for threshold in (0, 200, 1e9):
        yield f"a ragged batch at the threshold {threshold:g}", (descriptors, offsets, threshold, 5)
    yield "no points", (descriptors[:0], _offsets(np.zeros(2, int)), 200, 0)
    yield "repeated points", (descriptors[:50].repeat(3, 1), _offsets(np.array([150])), 0, 0)
    for width in (3, 64, 250, 256, 300, 384):
        values = extreme_bytes(150, width)
        distances = (values[:, None].double() - values).square().sum(2).sqrt()
        threshold = float(distances.flatten().kthvalue(1000).values)  # some pairs are just on it
        yield f"descriptors of {width} entries", (values, _offsets(np.array([150])), threshold, 1)


def _workload(side: int, copies: int) -> Arguments:
    descriptors, counts = real_descriptors(side)
    return descriptors.repeat(copies, 1), _offsets(np.tile(counts, copies)), 0.6 * 512, 0


CHECK = Check(lambda *arguments: (select_batch(*arguments),), _cases, _workload)
