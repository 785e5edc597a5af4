"""Exact nearest words: pruned by sketches where they rule out enough, and otherwise in full."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_tiles import ROWS, product, round_up
from gpubof.ops.common.simd import LANES, inlined, kernel
from gpubof.ops.word_search.cpu_exhaustive import NO_KEY, PANEL, Block, Scoring, search_in_full
from gpubof.ops.word_search.cpu_pruning import GROUP, Words, make_workspace, search_by_sketch
from gpubof.ops.word_search.cpu_sketches import AXES, blank_sketches, sketch
from gpubof.runtime.threads import slices, thread_map, using_threads

_BLOCK = 64  # descriptors that meet a panel while it is in the cache
_THREAD_DISTANCES = 1 << 17  # fewer are not worth handing to another thread
_FEWEST_TO_SKETCH = 1 << 11  # with fewer descriptors, making the words' sketches does not pay
_WIDEST = 256  # wider words are not sketched, since finding their axes takes cubic time
_PAYOFF = 4  # a pruned search saves this many times what a failed one wastes
_LONGEST_BACKOFF = 32  # blocks searched in full before sketches are tried again


class WordSearch:
    """Finds the nearest of fixed words: uint8, or int16 with no distance above 9,100."""

    def __init__(self, words: torch.Tensor) -> None:
        self._count, width = round_up(len(words), GROUP), round_up(words.shape[1], 2 * LANES)
        self._mean = (words.numpy().mean(0).round()).astype(np.int16)
        centred = words.numpy() - self._mean
        self._centred = (
            centred,
            np.einsum("ij,ij->i", centred, centred, dtype=np.int32),
            self._count,
            width,
        )
        self._scoring = Scoring.of(*self._centred)
        self._prunable = self._count > 2 * GROUP and AXES < width <= _WIDEST
        self._searched = 0

    @cached_property
    @using_threads(1)  # the work is small, and a team of threads stalls when cores are shared
    def _words(self) -> Words:
        return Words.of(*self._centred)

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        values, count = as_array(descriptors), len(descriptors)
        self._searched += count
        prune = self._prunable and self._searched >= _FEWEST_TO_SKETCH
        tables = self._mean, self._scoring, self._words if prune else _unused_words(), prune
        indices, distances = np.empty((count, k), np.int64), np.empty((count, k), np.float32)

        def search(at: slice) -> None:
            _search(values[at], *tables, indices[at], distances[at])

        threads = max(1, min(torch.get_num_threads(), count * self._count // _THREAD_DISTANCES))
        thread_map(search, slices(count, -(-count // threads)))
        return torch.from_numpy(indices), torch.from_numpy(distances)


@cache
def _unused_words() -> Words:
    """Something of the right type, so that one compiled kernel serves with and without pruning."""
    return Words.of(np.zeros((1, AXES), np.int16), np.zeros(1, np.int32), GROUP, AXES)


@inlined
def _fill(block: Block, descriptors: Any, mean: Any) -> int:
    """Copy centred descriptors into the block. The last repeats to fill a group of four."""
    count, entries, pairs = len(descriptors), block.rows.view(np.int16), block.pairs
    rows = -(-count // ROWS) * ROWS
    for row in range(rows):
        source = np.uint64(min(row, count - 1))
        for i in range(descriptors.shape[1]):
            entries[np.uint64(2 * pairs * row + i)] = np.int16(descriptors[source, i]) - mean[i]
    for row in range(rows):
        block.norms[row] = product(block.rows, row * pairs, block.rows, row * pairs, pairs)
        for place in range(block.best.shape[1]):
            block.best[row, place] = NO_KEY
    return rows


@kernel
def _search(
    descriptors: Any, mean: Any, scoring: Scoring, words: Words, prune: bool,
    indices: Any, distances: Any,
) -> None:  # fmt: skip
    pairs, k = len(scoring.tiles) // len(scoring.offsets), indices.shape[1]
    best = np.empty((_BLOCK, k), np.int64)
    block = Block(np.zeros(_BLOCK * pairs, np.int32), pairs, np.empty(_BLOCK, np.int64), best)
    own, work, scores = blank_sketches(_BLOCK), make_workspace(), np.empty(ROWS * PANEL, np.int32)
    waiting, backoff = 0 if prune else len(descriptors), 1
    for done in range(0, len(descriptors), _BLOCK):
        rows = _fill(block, descriptors[done : done + _BLOCK], mean)
        if not waiting:
            for first in range(0, rows, ROWS):
                sketch(block, first, words.sketches, own)
        gain = 0
        for start in range(0, len(scoring.offsets), PANEL):
            for first in range(0, rows, ROWS):
                if not waiting and search_by_sketch(block, own, first, words, start, work):
                    gain += _PAYOFF
                else:
                    search_in_full(block, first, scoring, start, scores)
                    gain -= 1
        if waiting:
            waiting -= 1
        elif gain < 0:  # pruning has not paid, as on noise, so the next blocks go without it
            waiting, backoff = backoff, min(2 * backoff, _LONGEST_BACKOFF)
        else:
            backoff = 1
        for row in range(min(_BLOCK, len(descriptors) - done)):
            for place in range(k):
                indices[done + row, place] = best[row, place] & 0xFFFFFFFF
                distances[done + row, place] = best[row, place] >> 32
