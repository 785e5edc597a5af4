"""The self-check of VLAD's sums."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.ops.residuals import sum_residuals
from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    extreme_bytes,
)


def _arguments(
    count: int, width: int, words: int, k: int, cells: int, copies: int = 1
) -> Arguments:
    generator = np.random.default_rng(count)
    nearest = (generator.integers(words, size=(count, 1)) + np.arange(k)) % words
    owners = np.sort(generator.integers(cells, size=count)) + cells * np.arange(copies)[:, None]
    return (
        extreme_bytes(count, width).repeat(copies, 1),
        extreme_bytes(words, width, seed=1),
        torch.from_numpy(nearest).repeat(copies, 1),
        torch.from_numpy(owners).flatten(),
        cells * copies,
    )


def _cases() -> Iterator[tuple[str, Arguments]]:
    yield "no points", _arguments(0, 66, 5, 1, 2)
    yield "all points in one word", _arguments(700, 33, 1, 1, 1)
    for count, width, k in [(1, 1, 1), (127, 66, 4), (129, 83, 2), (64, 256, 1), (40, 300, 3)]:
        yield f"{count} points of {width} entries", _arguments(count, width, 7, k, 9)


def _workload(side: int, copies: int) -> Arguments:
    return _arguments(side * side // 4, 83, 512, 2, 4, copies)


CHECK = Check(lambda *arguments: (sum_residuals(*arguments),), _cases, _workload)
