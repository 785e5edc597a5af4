"""Which words of a panel could be nearest to 32 descriptors, judging by their sketches.

The sketches give each descriptor a guess, the guess's true distance gives a limit, and a word whose
bound reaches the limit cannot beat the guess.
"""

from typing import Any, NamedTuple

import numpy as np

from gpubof.ops.common.cpu_products import TILE, Block, products
from gpubof.ops.common.cpu_tiles import aligned, aligned_empty
from gpubof.ops.common.simd import (
    LANES,
    SHORT_LANES,
    bits,
    count_set_bits,
    inlined,
    load,
    lowest_set_bit,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    to_float,
    truncate,
    where,
)
from gpubof.ops.common.simd_lists import append_places
from gpubof.ops.word_search.cpu_lanes import add_halves, as_shorts, high_product
from gpubof.ops.word_search.cpu_sketches import (
    BOX,
    LONGEST_REST,
    REST_UNIT,
    SHIFT,
    SLACK,
    Sketches,
)

PANEL = 1024  # words searched at once
_SAMPLE = 16  # words whose marks stand for all
_HIGHEST = 2**15 - 1
_FLOAT_ERROR = 3e-3  # of a rest made in float32, as a part of the vector's length


class Pruning(NamedTuple):
    """One thread's memory: a block of rows' sketches, and then what 32 rows know of a panel."""

    coordinates: np.ndarray  # groups
    rests: np.ndarray
    biases: np.ndarray  # the part of a bound that depends on the row alone
    errors: np.ndarray
    estimates: np.ndarray  # (words, 32)
    lowest: np.ndarray  # the lowest estimates so far, and then the rows' biases
    guesses: np.ndarray  # (parts, 32) places in the panel
    reaches: np.ndarray  # the squared distance of each row's kth word so far
    limits: np.ndarray
    marks: np.ndarray  # for each word, a bit for each row. Without sketches, all stay set

    @classmethod
    def of(cls, words: Sketches, rows: int, k: int) -> "Pruning":
        return cls(
            coordinates=aligned_empty(rows * words.coordinates.shape[1] // 4, np.int32),
            rests=np.empty(rows, np.int32),
            biases=np.empty(rows, np.int32),
            errors=np.empty(rows, np.float32),
            estimates=aligned_empty(PANEL * SHORT_LANES, np.int16),
            lowest=aligned_empty(2 * SHORT_LANES, np.int16),
            guesses=aligned_empty(2 * k * SHORT_LANES, np.int16),
            reaches=np.empty(SHORT_LANES, np.int32),
            limits=np.empty(SHORT_LANES, np.int32),
            marks=aligned(np.full(PANEL, -1, np.int32)),
        )


@inlined
def sketch_group(
    block: Block, first: int, terms: Any, words: Sketches, own: Pruning, scratch: Any
) -> None:
    """Sketch the group at row `first`, whose `own_terms` are given."""
    size, groups, start, depth = len(words.axes) - 1, block.groups, first * block.pitch, block.depth
    for a in range(0, size, TILE):
        rows = a, a + 1, a + 2, a + 3, a + 4, a + 5, a + 6, a + 7
        sums = products(groups, (start,), words.axes, rows, depth)
        for i in range(TILE):
            store(scratch, (a + i) * LANES, sums[i])
    held = squares = errors = splat(0.0)
    pack = splat(0)
    for axis in range(size):
        exact = to_float(load(scratch, axis * LANES) - words.origin[axis]) * words.scale
        clamped = minimum(maximum(exact, -BOX), BOX)
        raised = truncate(clamped + (BOX + 0.5))
        whole = to_float(raised - BOX)
        held, squares = held + exact * exact, squares + whole * whole
        errors = errors + (whole - clamped) * (whole - clamped)
        pack = pack >> 8 & 0xFFFFFF | raised << 24
        store(own.coordinates, first * (size >> 2) + (axis >> 2) * LANES, pack)
    with_mean = products(groups, (start,), words.axes, (size,), depth)[0]
    norms = to_float(terms + words.origin[size] - with_mean * 2) * (1 / (words.step * words.step))
    rests = truncate(minimum(sqrt(maximum(norms - held, 0)), LONGEST_REST) * REST_UNIT)
    store(own.rests, first, rests)
    squares = squares + to_float(rests * rests) * (1 / REST_UNIT**2)
    store(own.biases, first, truncate(squares * (0.5 / 2**SHIFT)))
    store(own.errors, first, sqrt(errors + norms * _FLOAT_ERROR**2) + (words.error + 0.05))


@inlined
def guess(first: int, words: Sketches, panel: int, size: int, k: int, own: Pruning) -> int:
    """Estimate a panel's words for the rows from `first` on, and give the number of guesses.

    An estimate is a bound without the product of the rests, which are seldom parallel. Each part
    of the panel gives each row a guess, and the first panel must give it at least k.
    """
    depth = words.coordinates.shape[1] >> 2
    biases = as_shorts(load(own.biases, first), load(own.biases, first + LANES))
    store(own.lowest, SHORT_LANES, biases)
    starts, guessed = (first * depth, (first + LANES) * depth), 0
    part = size if panel else -(-size // (8 * k - 4)) * 4
    for start in range(0, size, part):
        store(own.lowest, 0, splat(np.int16(_HIGHEST)))
        store(own.guesses, guessed, splat(np.int16(start)))
        for place in range(start, min(start + part, size), 4):
            word = panel + place
            rows = word, word + 1, word + 2, word + 3
            sums = products(own.coordinates, starts, words.coordinates, rows, depth)
            # What outlasts a tile stays in memory, to leave the registers to the products.
            least, biases = splat(np.int16(_HIGHEST)), load(own.lowest, SHORT_LANES)
            for i in range(4):
                low, high = sums[2 * i], sums[2 * i + 1]
                values = as_shorts(low >> SHIFT, high >> SHIFT) if SHIFT else add_halves(low, high)
                values = values + biases + words.biases[np.uint64(word + i)]
                store(own.estimates, (place + i) * SHORT_LANES, values)
                least = minimum(least, values & ~3 | i)  # the low bits say which of the four
            lowest = load(own.lowest, 0)
            store(own.lowest, 0, minimum(lowest, least))
            places = where(least < lowest, splat(np.int16(place)), load(own.guesses, guessed))
            store(own.guesses, guessed, places)
        store(own.guesses, guessed, load(own.guesses, guessed) | load(own.lowest, 0) & 3)
        guessed += SHORT_LANES
    return guessed


@inlined
def list_guesses(half: int, panel: int, guessed: int, own: Pruning, listed: Any) -> int:
    """List the different guesses of one of the two groups, and give their number."""
    count = 0
    for start in range(half * LANES, guessed, SHORT_LANES):
        guesses = load(own.guesses, start - half * LANES)
        for lane in range(LANES):
            place = own.guesses[np.uint64(start + lane)]
            listed[np.uint64(count)] = panel + place
            # A guess counts only in the first lane that has it.
            others = bits(guesses < place) | bits(guesses > place)
            count += lowest_set_bit(~others >> half * LANES) == lane
    return count


@inlined
def mark_candidates(
    first: int, words: Sketches, panel: int, size: int, guessed: int, own: Pruning
) -> None:
    """Mark each word for the rows whose reach it may be within, unless their group guessed it."""
    for half in range(0, SHORT_LANES, LANES):
        reach = sqrt(to_float(load(own.reaches, half))) * (1 / words.step)
        reach = reach + load(own.errors, first + half)
        limit = reach * reach * (0.5 / 2**SHIFT) + (SLACK + 3 - 2**15)
        store(own.limits, half, truncate(minimum(limit, _HIGHEST)))
    limits = as_shorts(load(own.limits, 0), load(own.limits, LANES))
    rests = as_shorts(load(own.rests, first), load(own.rests, first + LANES))
    for place in range(size):
        shared = high_product(rests, words.rests[np.uint64(panel + place)])
        own.marks[place] = ~bits(load(own.estimates, place * SHORT_LANES) - shared > limits)
    for at in range(guessed):
        own.marks[np.uint64(own.guesses[at])] &= ~(0xFFFF << (at & LANES))


@inlined
def list_marked(half: int, panel: int, size: int, own: Pruning, listed: Any) -> int:
    """List the words that are marked for any row of one of the two groups."""
    count = 0
    for place in range(0, size, LANES):
        marked = load(own.marks, place) >> half * LANES & 0xFFFF > 0
        count = append_places(listed, count, bits(marked), panel + place)
    return count


@inlined
def list_pairs(
    half: int, panel: int, listed: Any, found: int, most: int, own: Pruning, pairs: Any
) -> int:
    """List 16 · word + lane for each mark of the listed words, unless they average over `most`."""
    count = 0
    for at in range(min(found, _SAMPLE)):
        count += count_set_bits(own.marks[np.uint64(listed[at] - panel)] >> half * LANES & 0xFFFF)
    found, count = found if count <= most * min(found, _SAMPLE) else 0, 0
    for at in range(found):
        marks = own.marks[np.uint64(listed[at] - panel)] >> half * LANES
        count = append_places(pairs, count, marks, listed[at] * LANES)
    return count
