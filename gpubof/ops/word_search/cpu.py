"""Exact nearest words, for 16 descriptors at a time.

Sketches rule out about 97% of a SIFT vocabulary for each descriptor. Neighbouring points of a grid
keep much the same words, so each of those is measured against the whole group of 16 at once. Where
few rows of a group share a word, each pair of a row and a word is measured by itself instead.
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.cpu_products import (
    TILE,
    Block,
    as_table,
    fill_group,
    has_byte_product,
    own_terms,
    products,
    row_products,
)
from gpubof.ops.common.cpu_tiles import aligned_empty, round_up
from gpubof.ops.common.simd import (
    LANES,
    SHORT_LANES,
    inlined,
    kernel,
    load,
    splat,
    store,
    store_totals,
)
from gpubof.ops.common.simd_memory import prefetch
from gpubof.ops.word_search.cpu_lanes import keep_lowest, scores_of, tile_at
from gpubof.ops.word_search.cpu_pruning import (
    PANEL,
    Pruning,
    guess,
    list_guesses,
    list_marked,
    list_pairs,
    mark_candidates,
    sketch_group,
)
from gpubof.ops.word_search.cpu_sketches import Sketches, no_sketches, sketch_words
from gpubof.runtime.threads import slices, thread_map

_BLOCK = 512  # descriptors that meet a panel while it is in the cache, if there are several
_SPARSE = 2 if has_byte_product() else 6  # rows for each word, up to which pairs are the quicker
_FAR = 2**30  # the score of a word that only fills a tile
_THREAD_DISTANCES = 1 << 19  # fewer are not worth handing to another thread
_FEWEST_TO_SKETCH = 1 << 14  # with fewer descriptors, making the words' sketches does not pay
_FEWEST_WORDS = 128  # for each neighbour; with fewer, the sketches rule out too little
_MOST_NEIGHBOURS = 16  # with more, the guesses would be half of the first panel
_WIDEST = 384  # wider words are not sketched, since finding their axes takes cubic time


class Words(NamedTuple):
    table: np.ndarray  # its last row is no word
    norms: np.ndarray  # squared


class Workspace(NamedTuple):
    """One thread's memory for a block of descriptors and a panel of words."""

    terms: np.ndarray  # the part of a squared distance that depends on the descriptor alone
    best: np.ndarray  # (groups, k, 16) keys, lowest first
    listed: np.ndarray  # words
    pairs: np.ndarray  # 16 · word + lane
    sums: np.ndarray

    @classmethod
    def of(cls, rows: int, k: int) -> "Workspace":
        sizes = PANEL + LANES, (PANEL + 1) * LANES, PANEL * LANES
        terms, *lists = (aligned_empty(size, np.int32) for size in (rows, *sizes))
        return cls(terms, aligned_empty(rows * k, np.int64), *lists)


class WordSearch:
    """Finds the nearest of fixed words: uint8, or int16 with no distance above 9,100."""

    def __init__(self, words: torch.Tensor) -> None:
        self._values = values = as_array(words)
        self._centre = 128 if values.dtype == np.uint8 and has_byte_product() else 0
        count, dtype = round_up(len(values) + 1, LANES), np.int8 if self._centre else np.int16
        norms = np.full(count, _FAR, np.int32)
        norms[: len(values)] = np.einsum("ij,ij->i", values, values, dtype=np.int32)
        self._words = Words(as_table(values - np.int16(self._centre), count, dtype), norms)
        self._no_sketches, self._searched = no_sketches(dtype), 0

    @cached_property
    def _sketches(self) -> Sketches:
        table = self._words.table
        return sketch_words(self._values, len(table), table.dtype, self._centre)

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        values, count, (size, width) = as_array(descriptors), len(descriptors), self._values.shape
        self._searched += count
        few = k <= _MOST_NEIGHBOURS and k * _FEWEST_WORDS < size
        prune = few and width <= _WIDEST and self._searched >= _FEWEST_TO_SKETCH
        sketches = self._sketches if prune else self._no_sketches
        indices, distances = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
        rows = _BLOCK if size > PANEL else SHORT_LANES

        def search(at: slice) -> None:
            memory = (
                Block.of(rows, width, self._words.table),
                Pruning.of(sketches, rows, k),
                Workspace.of(rows, k),
            )
            _search(values[at], self._words, size, sketches, *memory, indices[at], distances[at])

        threads = max(1, min(torch.get_num_threads(), count * size // _THREAD_DISTANCES))
        thread_map(search, slices(count, -(-count // threads)))
        return torch.from_numpy(indices), torch.from_numpy(distances)


@inlined
def _measure_pairs(
    block: Block, first: int, k: int, words: Words, count: int, work: Workspace
) -> None:
    """Measure each of `count` pairs of a word and a row of the group at `first`."""
    pairs, best = work.pairs, work.best
    store(pairs, count, splat(0))
    for at in range(0, count, 4):
        a, b, c, d = tile_at(pairs, at)[:4]
        rows = first + (a & 15), first + (b & 15), first + (c & 15), first + (d & 15)
        sums = row_products(
            block.rows, rows, words.table, (a >> 4, b >> 4, c >> 4, d >> 4), block.pitch
        )
        store_totals(work.sums, at, sums[0], sums[1], sums[2], sums[3])
    for at in range(count):
        word, start = pairs[at] >> 4, first * k + (pairs[at] & 15)
        key = words.norms[np.uint64(word)] - 2 * work.sums[at] << 32 | word
        if key < best[np.uint64(start + (k - 1) * LANES)]:
            for rank in range(k):
                place = np.uint64(start + rank * LANES)
                best[place], key = min(best[place], key), max(best[place], key)


@partial(kernel, _nrt=False)  # it allocates nothing, and so need not count references
def _search(
    descriptors: Any, words: Words, size: int, sketches: Sketches, block: Block, pruning: Pruning,
    work: Workspace, indices: Any, distances: Any,
) -> None:  # fmt: skip
    k, depth = indices.shape[1], block.depth
    pitch, listed, prune = block.pitch, work.listed, len(sketches.rests) > 0
    for done in range(0, len(descriptors), len(work.terms)):
        present = min(len(work.terms), len(descriptors) - done)
        rows = present + -present % SHORT_LANES
        for first in range(0, rows, LANES):
            fill_group(block, first, descriptors, done + first)
            terms = own_terms(block.groups, first * pitch, words.table, depth)
            store(work.terms, first, terms)
            if prune:
                sketch_group(block, first, terms, sketches, pruning, work.sums)
        for place in range(rows * k):
            work.best[place] = _FAR << 32
        for panel in range(0, size, PANEL):
            count = min(PANEL, size - panel + LANES - 1 & -LANES)
            for first in range(0, rows, SHORT_LANES):
                guessed = guess(first, sketches, panel, count, k, pruning) if prune else 0
                # Both groups measure their guesses, and then the words that these do not rule out.
                for turn in range(0 if prune else 2, 4):
                    row = first + (turn & 1) * LANES
                    if turn == 3 and not panel:  # the next block's descriptors
                        ahead = (done + first + len(work.terms)) * descriptors.shape[1]
                        for at in range(0, SHORT_LANES * descriptors.shape[1], 64):
                            prefetch(descriptors, ahead + at)
                    if prune and turn == 2:
                        mark_candidates(first, sketches, panel, count, guessed, pruning)
                    if turn < 2:
                        found = list_guesses(turn, panel, guessed, pruning, listed)
                    else:
                        found = list_marked(turn & 1, panel, count, pruning, listed)
                    if prune and turn >= 2:
                        paired = list_pairs(
                            turn & 1, panel, listed, found, _SPARSE, pruning, work.pairs
                        )
                        if paired:
                            _measure_pairs(block, row, k, words, paired, work)
                            found = 0
                    store(listed, found, splat(len(words.norms) - 1))
                    for at in range(0, found, TILE):
                        tile = tile_at(listed, at)
                        sums = products(block.groups, (row * pitch,), words.table, tile, depth)
                        keep_lowest(work.best, row * k, k, words.norms, tile, sums)
                    kth = scores_of(load(work.best, row * k + (k - 1) * LANES))
                    store(pruning.reaches, row - first, kth + load(work.terms, row))
        for row in range(present):
            lane, point = row & LANES - 1, np.uint64(done + row)
            for place in range(k):
                key = work.best[np.uint64((row - lane) * k + place * LANES + lane)]
                indices[point, place] = key & 0xFFFFFFFF
                distances[point, place] = (key >> 32) + work.terms[row]
