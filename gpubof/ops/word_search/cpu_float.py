"""Nearest words of float descriptors, by way of the exact search on whole numbers.

Words and descriptors are rounded to a fine grid, which moves no distance by more than the lengths
of two rounding errors. The search there gives a short list, which is measured in float. The rare
descriptor for which a word off the list could still be nearer goes to the reference.
"""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import kernel
from gpubof.ops.word_search import cpu as exact
from gpubof.ops.word_search import reference
from gpubof.runtime.threads import slices, thread_map

_WORD_LENGTH, _LONGEST = 2048, 7000  # in steps of the grid, so that scores fit in int32
_SPARE = 2  # words on the short list beyond those asked for
_PART = 1 << 12  # descriptors that stay in the cache between the steps

# Sums may be reordered, so that they vectorise.
_kernel: Any = partial(kernel, fastmath={"reassoc", "contract"})


class WordSearch:
    def __init__(self, words: torch.Tensor) -> None:
        self._words = as_array(words)
        self._mean = self._words.mean(0)
        longest = np.linalg.norm((self._words - self._mean).astype(np.float64), axis=1).max()
        self._scale = _WORD_LENGTH / max(longest, 1e-30)
        rounded, errors = _round(self._words, self._mean, self._scale)
        self._error = errors.max()
        self._on_grid = exact.WordSearch(torch.from_numpy(rounded))

    @cached_property
    def _reference(self) -> reference.WordSearch:
        return reference.WordSearch(torch.from_numpy(self._words))

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        values, count = as_array(descriptors), len(descriptors)
        indices, distances = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
        short = min(k + _SPARE, len(self._words))

        def search(at: slice) -> None:
            rounded, errors = _round(values[at], self._mean, self._scale)
            listed, rough = self._on_grid(torch.from_numpy(rounded), short)
            _measure(values[at], self._words, listed.numpy(), indices[at], distances[at])
            others = (np.sqrt(rough.numpy()[:, -1]) - errors - self._error) / self._scale
            doubtful = at.start + np.flatnonzero(~(others > np.sqrt(distances[at, -1])))
            if len(doubtful):
                again = self._reference(torch.from_numpy(values[doubtful]), k)
                indices[doubtful], distances[doubtful] = (part.numpy() for part in again)

        thread_map(search, slices(count, _PART))
        return torch.from_numpy(indices), torch.from_numpy(distances)


@_kernel
def _round(values: Any, mean: Any, scale: float) -> Any:
    """Vectors on the grid, and how far they moved: infinitely, if they are too long or NaN."""
    rounded, errors = np.empty(values.shape, np.int16), np.empty(len(values))
    for row in range(len(values)):
        norm = error = np.float32(0)
        for i in range(values.shape[1]):
            scaled = (values[row, i] - mean[i]) * np.float32(scale)
            whole = np.rint(scaled)
            rounded[row, i] = np.int32(whole)
            norm += whole * whole
            error += (scaled - whole) * (scaled - whole)
        errors[row] = math.sqrt(error) + 0.05  # and what float32 may have lost
        if not norm < _LONGEST**2:
            rounded[row, :], errors[row] = 0, np.inf
    return rounded, errors


@_kernel
def _measure(values: Any, words: Any, listed: Any, indices: Any, distances: Any) -> None:
    """The nearest of each row's listed words. A tie goes to the lowest index."""
    keys = np.empty(indices.shape[1], np.int64)
    for row in range(len(values)):
        for rank in range(len(keys)):
            keys[rank] = 2**63 - 1
        for place in range(listed.shape[1]):
            word, distance = np.uint64(listed[row, place]), np.float32(0)
            for i in range(values.shape[1]):
                gap = values[row, i] - words[word, i]
                distance += gap * gap
            # Floats of one sign are in the order of their bits.
            key = np.int64(np.float32(distance).view(np.int32)) << 32 | listed[row, place]
            for rank in range(len(keys)):
                keys[rank], key = min(keys[rank], key), max(keys[rank], key)
        for place in range(indices.shape[1]):
            indices[row, place] = keys[place] & 0xFFFFFFFF
            distances[row, place] = np.int32(keys[place] >> 32).view(np.float32)
