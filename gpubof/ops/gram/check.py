"""The self-check of the sums behind the SVM's kernels."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.ops.gram import pair_sums
from gpubof.ops.gram.reference import HARMONIC, MINIMUM
from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    within,
)


def _histograms(count: int, length: int) -> torch.Tensor:
    """Rows that sum to about 1, with most entries 0."""
    counts = np.random.default_rng([count, length]).poisson(0.3, (count, length))
    return torch.tensor(counts / (0.3 * length), dtype=torch.float32)


def _cases() -> Iterator[tuple[str, Arguments]]:
    for term in (MINIMUM, HARMONIC, 0.7):
        for rows, columns, length in [(1, 2, 1), (64, 16, 8), (65, 33, 61)]:
            vectors = _histograms(rows, length) + (length == 1), _histograms(columns, length)
            yield f"{rows} × {columns} vectors of {length} entries, term {term}", (*vectors, term)


def _workload(side: int, copies: int) -> Arguments:
    length = side * side // 20
    return (
        _histograms(32, length).repeat(copies, 1),
        _histograms(side * side // 90, length),
        HARMONIC,
    )


CHECK = Check(lambda *arguments: (pair_sums(*arguments),), _cases, _workload, within(1e-4))
