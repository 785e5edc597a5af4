"""Every distance from four descriptors to a panel of words, and the keys of the nearest.

A key holds a squared distance above a word's index, so the lowest key is the nearest word, and a
tie goes to the lowest index. Descriptors and words have had the words' mean taken off.
"""

from typing import Any, NamedTuple

import numpy as np

from gpubof.ops.common.cpu_tiles import ROWS, aligned, as_tiles, tile_products
from gpubof.ops.common.simd import (
    LANES,
    bits,
    inlined,
    load,
    lowest_set_bit,
    minimum,
    smallest,
    splat,
    store,
)

PANEL = 1024  # words searched at once
NO_KEY = 2**63 - 1
_TILES = PANEL // LANES
_NEVER = 2**31 - 1


class Block(NamedTuple):
    """The descriptors being searched for, as rows of int16 pairs."""

    rows: np.ndarray
    pairs: int  # in a row
    norms: np.ndarray  # squared
    best: np.ndarray  # (rows, k) keys, lowest first


class Scoring(NamedTuple):
    """A word's score is 64·(‖w‖² − 2·x·w) plus the number of its tile within the panel."""

    tiles: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, words: np.ndarray, norms: np.ndarray, count: int, width: int) -> "Scoring":
        offsets = np.full(count, _NEVER, np.int32)
        offsets[: len(words)] = norms * _TILES + np.arange(len(words)) // LANES % _TILES
        return cls(as_tiles(words, count, width), aligned(offsets))


@inlined
def offer(best: Any, row: int, word: int, distance: int) -> None:
    """Keep a row's lowest keys sorted and distinct, with no branch that the data decide."""
    key: Any = (np.int64(distance) << 32) | word
    last = np.uint64(best.shape[1] - 1)
    for place in range(last):
        held = best[np.uint64(row), place]
        best[np.uint64(row), place] = min(held, key)
        key = NO_KEY if held == key else max(held, key)
    best[np.uint64(row), last] = min(best[np.uint64(row), last], key)


@inlined
def lane_of(values: Any, least: int) -> int:
    """The first lane that holds the least of the values."""
    return lowest_set_bit(~bits(values > least))


@inlined
def products_of(block: Block, first: int, tiles: Any, tile: int) -> Any:
    start, pairs = first * block.pairs, block.pairs
    starts = start, start + pairs, start + 2 * pairs, start + 3 * pairs
    return tile_products(block.rows, starts, tiles, tile, pairs)


@inlined
def search_in_full(block: Block, first: int, words: Scoring, start: int, scores: Any) -> None:
    """Offer the nearest words of the panel at `start` to the four rows from `first` on."""
    size = min(PANEL, len(words.offsets) - start)
    for word in range(0, size, LANES):
        products = products_of(block, first, words.tiles, (start + word) // LANES)
        offsets = load(words.offsets, start + word)
        for row in range(ROWS):
            store(scores, row * PANEL + word, offsets - products[row] * (2 * _TILES))
    for row in range(ROWS):
        norm = block.norms[np.uint64(first + row)]
        for _ in range(block.best.shape[1]):
            lowest = splat(_NEVER)
            for word in range(0, size, LANES):
                lowest = minimum(lowest, load(scores, row * PANEL + word))
            score = smallest(lowest)
            if score == _NEVER:
                break
            word = (score & (_TILES - 1)) * LANES + lane_of(lowest, score)
            offer(block.best, first + row, start + word, norm + score // _TILES)
            scores[np.uint64(row * PANEL + word)] = _NEVER
