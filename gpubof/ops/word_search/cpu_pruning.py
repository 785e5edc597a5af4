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

GROUP = 64  # words whose verdicts fill one int64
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


class Room(NamedTuple):
    """Working memory for four rows and one panel."""

    bounds: np.ndarray
    estimates: np.ndarray  # the lowest that each lane has seen
    limits: np.ndarray
    verdicts: np.ndarray  # of the groups that hold a candidate, a bit for each word
    bases: np.ndarray  # their first words
    products: np.ndarray


@inlined
def make_room() -> Room:
    return Room(
        np.empty(ROWS * PANEL, np.int16),
        np.empty(ROWS * SHORT_LANES, np.int16),
        np.empty(ROWS, np.int64),
        np.empty(PANEL // GROUP + 1, np.int64),
        np.empty(PANEL // GROUP + 1, np.int64),
        np.empty(4, np.int32),
    )


@inlined
def _settle(sums: Any, rests: Any, row: int, place: int, room: Room) -> None:
    """Store a tile's bounds. Rests are seldom parallel, so an estimate leaves their product out."""
    store(room.bounds, row * PANEL + place, sums - rests)
    tagged = (sums & ~_TAG) | place // SHORT_LANES
    lowest = minimum(load(room.estimates, row * SHORT_LANES), tagged)
    store(room.estimates, row * SHORT_LANES, lowest)


@inlined
def _bound(
    own: RowSketches, first: int, words: WordSketches, start: int, size: int, room: Room
) -> None:
    at = np.uint64(first), np.uint64(first + 1), np.uint64(first + 2), np.uint64(first + 3)
    for row in range(ROWS):
        store(room.estimates, row * SHORT_LANES, splat(np.int16(_HIGHEST)))
    for place in range(0, size, SHORT_LANES):
        offsets = load(words.offsets, start + place)
        a, b = offsets + own.offsets[at[0]], offsets + own.offsets[at[1]]
        c, d = offsets + own.offsets[at[2]], offsets + own.offsets[at[3]]
        for pair in range(len(words.box) // 2):  # a constant would be unrolled, and spill registers
            columns = load(words.tiles, (start + place) * LANES + pair * SHORT_LANES)
            a = a + byte_dot(own.pairs[np.uint64(first * LANES + pair)], columns)
            b = b + byte_dot(own.pairs[np.uint64((first + 1) * LANES + pair)], columns)
            c = c + byte_dot(own.pairs[np.uint64((first + 2) * LANES + pair)], columns)
            d = d + byte_dot(own.pairs[np.uint64((first + 3) * LANES + pair)], columns)
        rests = load(words.rests, start + place)
        _settle(a, rests * own.rests[at[0]], 0, place, room)
        _settle(b, rests * own.rests[at[1]], 1, place, room)
        _settle(c, rests * own.rests[at[2]], 2, place, room)
        _settle(d, rests * own.rests[at[3]], 3, place, room)


@inlined
def _guess(block: Block, first: int, row: int, words: Words, start: int, room: Room) -> None:
    """Measure the word with the row's lowest estimate, and strike it off."""
    estimates = load(room.estimates, row * SHORT_LANES)
    least = smallest(estimates)
    lane = lane_of(estimates, least)
    place = (least & _TAG) * SHORT_LANES + lane
    room.estimates[np.uint64(row * SHORT_LANES + lane)] = _HIGHEST & ~_TAG
    room.bounds[np.uint64(row * PANEL + place)] = _HIGHEST
    point, word, pairs = first + row, start + place, block.pairs
    dot = product(block.rows, point * pairs, words.pairs, word * pairs, pairs)
    distance = block.norms[np.uint64(point)] + words.norms[np.uint64(word)] - 2 * dot
    offer(block.best, point, word, distance)


@inlined
def _list_candidates(row: int, start: int, size: int, room: Room) -> int:
    """Note and count the words whose bound is under the limit, with no branch on the data."""
    groups = count = 0
    limit = room.limits[row]
    for place in range(0, size, GROUP):
        verdicts = bits(load(room.bounds, row * PANEL + place) < limit)
        upper = bits(load(room.bounds, row * PANEL + place + SHORT_LANES) < limit)
        room.verdicts[np.uint64(groups)] = verdicts = verdicts | (upper << SHORT_LANES)
        room.bases[np.uint64(groups)] = start + place
        groups += verdicts != 0
        count += count_set_bits(verdicts)
    room.verdicts[np.uint64(groups)], room.bases[np.uint64(groups)] = -1, start  # fills a last four
    return count


@inlined
def _next_candidate(group: int, room: Room) -> Any:
    verdicts = room.verdicts[np.uint64(group)]
    word = room.bases[np.uint64(group)] + lowest_set_bit(verdicts)
    room.verdicts[np.uint64(group)] = verdicts = verdicts & (verdicts - 1)
    return word, group + (verdicts == 0)


@inlined
def _measure(block: Block, point: int, words: Words, four: Any, room: Room) -> None:
    pairs = block.pairs
    a = b = c = d = splat(0)
    for pair in range(0, pairs, LANES):
        values = load(block.rows, point * pairs + pair)
        a = a + pair_dot(values, load(words.pairs, four[0] * pairs + pair))
        b = b + pair_dot(values, load(words.pairs, four[1] * pairs + pair))
        c = c + pair_dot(values, load(words.pairs, four[2] * pairs + pair))
        d = d + pair_dot(values, load(words.pairs, four[3] * pairs + pair))
    store_totals(room.products, 0, a, b, c, d)
    norm, worst = block.norms[np.uint64(point)], _worst(block, point)
    for i in range(4):
        distance = norm + words.norms[np.uint64(four[i])] - 2 * room.products[i]
        if distance <= worst:
            offer(block.best, point, four[i], distance)


@inlined
def _worst(block: Block, point: int) -> int:
    return block.best[np.uint64(point), np.uint64(block.best.shape[1] - 1)] >> 32


@inlined
def search_by_sketch(
    block: Block, own: RowSketches, first: int, words: Words, start: int, room: Room
) -> bool:
    """As `search_in_full`, but it gives up, with False, where that would be quicker."""
    size = min(PANEL, len(words.norms) - start)
    _bound(own, first, words.sketches, start, size, room)
    for _ in range(block.best.shape[1]):
        for row in range(ROWS):
            _guess(block, first, row, words, start, room)
    for row in range(ROWS):
        error = own.errors[np.uint64(first + row)]
        room.limits[row] = bound_limit(_worst(block, first + row), words.sketches, error)
    for row in range(ROWS):
        count, group = _list_candidates(row, start, size, room), 0
        if room.limits[row] > _HIGHEST or 2 * count > size:
            return False
        for _ in range(0, count, 4):
            a, group = _next_candidate(group, room)
            b, group = _next_candidate(group, room)
            c, group = _next_candidate(group, room)
            d, group = _next_candidate(group, room)
            _measure(block, first + row, words, (a, b, c, d), room)
    return True
