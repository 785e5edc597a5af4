"""The self-check of the search for nearest words."""

from collections.abc import Iterator

import numpy as np
import torch

from gpubof.ops.self_check.check import (
    Arguments,
    Check,
    Outputs,
    extreme_bytes,
)
from gpubof.ops.sift.check import real_descriptors
from gpubof.ops.word_search import word_search


def _run(descriptors: torch.Tensor, words: torch.Tensor, k: int, backend: str) -> Outputs:
    return word_search(words, backend)(descriptors, k)


def _cases() -> Iterator[tuple[str, Arguments]]:
    sift = real_descriptors(140)[0]
    sizes = (
        (0, 5, 1),
        (1, 1, 1),
        (127, 63, 1),
        (128, 64, 5),
        (129, 257, 3),
        (30, 5, 5),
        (70, 1025, 2),
    )
    for count, words, k in sizes:
        yield f"{count} descriptors and {k} of {words} words", (sift[:count], sift[-words:], k)
    for k in (1, 4):
        yield f"ties among {k} nearest words", (sift[:200], sift[:190].repeat(3, 1), k)
    for width in (2, 66, 250, 256, 300, 384):
        for k in (1, 2):
            values = extreme_bytes(130, width), extreme_bytes(70, width, seed=1)
            yield f"{k} nearest words of {width} entries", (*values, k)
    yield "the farthest words", (*_far_apart(), 3)


def _far_apart() -> tuple[torch.Tensor, torch.Tensor]:
    """Distances above 2²⁴ that differ by 1, which float32 would round to ties."""
    words = torch.full((40, 384), 255, dtype=torch.uint8)
    words[:, :40] = torch.ones(40, 40).triu()
    return torch.zeros_like(words[:1]), words


def _workload(side: int, copies: int) -> Arguments:
    descriptors = real_descriptors(side)[0]
    first, second = np.random.default_rng(0).integers(len(descriptors), size=(2, 1024))
    words = (3 * descriptors[first].short() + descriptors[second]) // 4
    return descriptors.repeat(copies, 1), words.byte(), 1


CHECK = Check(_run, _cases, _workload)
