"""The nearest words of a panel, measuring only those that their sketches do not rule out.

The bounds of all words give a guess, the guess's true distance gives a limit, and a word whose
bound reaches the limit cannot beat the guess. That leaves about 3% of a SIFT vocabulary.
"""

from typing import Any, NamedTuple

import numpy as np

from gpubof.ops.common.cpu_tiles import ROWS, aligned, as_pairs, product
from gpubof.ops.common.simd import (
    LANES,
    SHORT_LANES,
    bits,
    byte_dot,
    count_set_bits,
    inlined,
    load,
    lowest_set_bit,
    minimum,
    pair_dot,
    smallest,
    splat,
    store,
    store_totals,
)
from gpubof.ops.word_search.cpu_exhaustive import PANEL, Block, lane_of, offer
from gpubof.ops.word_search.cpu_sketches import RowSketches, WordSketches, bound_limit

GROUP = 64  # words whose candidate bits fill one int64
_HIGHEST = 2**15 - 1
_TAG = PANEL // SHORT_LANES - 1  # the low bits of an estimate, which name its tile
_FAR = 2**30  # the norm of a word that only fills a group


class Words(NamedTuple):
    pairs: np.ndarray
    norms: np.ndarray
    sketches: WordSketches

    @classmethod
    def of(cls, centred: np.ndarray, norms: np.ndarray, count: int, width: int) -> "Words":
        return cls(
            aligned(as_pairs(centred, count, width)),
            np.pad(norms, (0, count - len(norms)), constant_values=_FAR),
            WordSketches.of(centred, count, width),
        )


class Workspace(NamedTuple):
    """Working memory for four rows and one panel."""

    bounds: np.ndarray
    estimates: np.ndarray  # the lowest that each lane has seen
    limits: np.ndarray
    masks: np.ndarray  # for each group that holds a candidate, one bit a word
    bases: np.ndarray  # the first word of each of those groups
    products: np.ndarray


@inlined
def make_workspace() -> Workspace:
    return Workspace(
        np.empty(ROWS * PANEL, np.int16),
        np.empty(ROWS * SHORT_LANES, np.int16),
        np.empty(ROWS, np.int64),
        np.empty(PANEL // GROUP + 1, np.int64),
        np.empty(PANEL // GROUP + 1, np.int64),
        np.empty(4, np.int32),
    )


@inlined
def _store_bounds(sums: Any, rests: Any, row: int, place: int, work: Workspace) -> None:
    """Store a tile's bounds. Estimates omit the rests' product, as rests are seldom parallel."""
    store(work.bounds, row * PANEL + place, sums - rests)
    tagged = (sums & ~_TAG) | place // SHORT_LANES
    lowest = minimum(load(work.estimates, row * SHORT_LANES), tagged)
    store(work.estimates, row * SHORT_LANES, lowest)


@inlined
def _bound(
    own: RowSketches, first: int, words: WordSketches, start: int, size: int, work: Workspace
) -> None:
    at = np.uint64(first), np.uint64(first + 1), np.uint64(first + 2), np.uint64(first + 3)
    for row in range(ROWS):
        store(work.estimates, row * SHORT_LANES, splat(np.int16(_HIGHEST)))
    for place in range(0, size, SHORT_LANES):
        offsets = load(words.offsets, start + place)
        a, b = offsets + own.offsets[at[0]], offsets + own.offsets[at[1]]
        c, d = offsets + own.offsets[at[2]], offsets + own.offsets[at[3]]
        for pair in range(len(words.box) // 2):  # a constant count would unroll and spill
            columns = load(words.tiles, (start + place) * LANES + pair * SHORT_LANES)
            a = a + byte_dot(own.pairs[np.uint64(first * LANES + pair)], columns)
            b = b + byte_dot(own.pairs[np.uint64((first + 1) * LANES + pair)], columns)
            c = c + byte_dot(own.pairs[np.uint64((first + 2) * LANES + pair)], columns)
            d = d + byte_dot(own.pairs[np.uint64((first + 3) * LANES + pair)], columns)
        rests = load(words.rests, start + place)
        _store_bounds(a, rests * own.rests[at[0]], 0, place, work)
        _store_bounds(b, rests * own.rests[at[1]], 1, place, work)
        _store_bounds(c, rests * own.rests[at[2]], 2, place, work)
        _store_bounds(d, rests * own.rests[at[3]], 3, place, work)


@inlined
def _measure_best_guess(
    block: Block, first: int, row: int, words: Words, start: int, work: Workspace
) -> None:
    """Measure the word with the row's lowest estimate, and strike it off."""
    estimates = load(work.estimates, row * SHORT_LANES)
    least = smallest(estimates)
    lane = lane_of(estimates, least)
    place = (least & _TAG) * SHORT_LANES + lane
    work.estimates[np.uint64(row * SHORT_LANES + lane)] = _HIGHEST & ~_TAG
    work.bounds[np.uint64(row * PANEL + place)] = _HIGHEST
    point, word, pairs = first + row, start + place, block.pairs
    dot = product(block.rows, point * pairs, words.pairs, word * pairs, pairs)
    distance = block.norms[np.uint64(point)] + words.norms[np.uint64(word)] - 2 * dot
    offer(block.best, point, word, distance)


@inlined
def _list_candidates(row: int, start: int, size: int, work: Workspace) -> int:
    """Note and count the words whose bound is under the limit, with no branch on the data."""
    groups = count = 0
    limit = work.limits[row]
    for place in range(0, size, GROUP):
        masks = bits(load(work.bounds, row * PANEL + place) < limit)
        upper = bits(load(work.bounds, row * PANEL + place + SHORT_LANES) < limit)
        work.masks[np.uint64(groups)] = masks = masks | (upper << SHORT_LANES)
        work.bases[np.uint64(groups)] = start + place
        groups += masks != 0
        count += count_set_bits(masks)
    # Candidates are measured four at a time, so a dummy group completes the last four.
    work.masks[np.uint64(groups)], work.bases[np.uint64(groups)] = -1, start
    return count


@inlined
def _next_candidate(group: int, work: Workspace) -> Any:
    masks = work.masks[np.uint64(group)]
    word = work.bases[np.uint64(group)] + lowest_set_bit(masks)
    work.masks[np.uint64(group)] = masks = masks & (masks - 1)
    return word, group + (masks == 0)


@inlined
def _measure(block: Block, point: int, words: Words, four: Any, work: Workspace) -> None:
    pairs = block.pairs
    a = b = c = d = splat(0)
    for pair in range(0, pairs, LANES):
        values = load(block.rows, point * pairs + pair)
        a = a + pair_dot(values, load(words.pairs, four[0] * pairs + pair))
        b = b + pair_dot(values, load(words.pairs, four[1] * pairs + pair))
        c = c + pair_dot(values, load(words.pairs, four[2] * pairs + pair))
        d = d + pair_dot(values, load(words.pairs, four[3] * pairs + pair))
    store_totals(work.products, 0, a, b, c, d)
    norm, worst = block.norms[np.uint64(point)], _kth_distance(block, point)
    for i in range(4):
        distance = norm + words.norms[np.uint64(four[i])] - 2 * work.products[i]
        if distance <= worst:
            offer(block.best, point, four[i], distance)


@inlined
def _kth_distance(block: Block, point: int) -> int:
    return block.best[np.uint64(point), np.uint64(block.best.shape[1] - 1)] >> 32


@inlined
def search_by_sketch(
    block: Block, own: RowSketches, first: int, words: Words, start: int, work: Workspace
) -> bool:
    """As `search_in_full`, but it gives up, with False, where that would be quicker."""
    size = min(PANEL, len(words.norms) - start)
    _bound(own, first, words.sketches, start, size, work)
    for _ in range(block.best.shape[1]):
        for row in range(ROWS):
            _measure_best_guess(block, first, row, words, start, work)
    for row in range(ROWS):
        error = own.errors[np.uint64(first + row)]
        work.limits[row] = bound_limit(_kth_distance(block, first + row), words.sketches, error)
    for row in range(ROWS):
        count, group = _list_candidates(row, start, size, work), 0
        if work.limits[row] > _HIGHEST or 2 * count > size:
            return False
        for _ in range(0, count, 4):
            a, group = _next_candidate(group, work)
            b, group = _next_candidate(group, work)
            c, group = _next_candidate(group, work)
            d, group = _next_candidate(group, work)
            _measure(block, first + row, words, (a, b, c, d), work)
    return True
