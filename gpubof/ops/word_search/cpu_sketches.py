"""Short 8-bit sketches of vectors, whose distances bound the true ones from below.

Let A hold the words' 32 leading principal axes, so that it lengthens nothing. Then the map

    x ↦ (A·x, √(‖x‖² − ‖A·x‖²)), the coordinates and the "rest",

lengthens no distance, and nor does clamping the coordinates to a box. A sketch is that, rounded to
whole steps. If e is the length of a sketch's rounding error, the triangle inequality gives

    ‖sketch(x) − sketch(w)‖ ≤ ‖x − w‖ / step + e(x) + e(w).

A "bound" is half the square of the left side, less 2¹⁵, in int16. One that overflows comes out too
low, which can cost time but never a word.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from gpubof.ops.common.cpu_tiles import ROWS, aligned, as_tiles
from gpubof.ops.common.simd import (
    LANES,
    SHORT_LANES,
    float_total,
    inlined,
    load,
    maximum,
    minimum,
    store,
    to_float,
    truncate,
)
from gpubof.ops.word_search.cpu_exhaustive import Block, products_of

AXES = 2 * LANES
_AXIS_SCALE = 2**15 - 1
_REACH = math.sqrt(2 * 2**16)  # the distance, in steps, at which a bound overflows
_HEADROOM = 1.2  # descriptors lie farther apart than words
_FLOAT_ERROR = 2e-3  # of a sketch made in float32, as a part of the vector's length


class WordSketches(NamedTuple):
    """The words' sketches, and how to make a descriptor's. Axes i and 16 + i share an int16."""

    axes: np.ndarray
    step: float
    box: np.ndarray  # half-sides of the clamping box, added to make coordinates unsigned
    tiles: np.ndarray  # negated coordinates, 32 words to a tile
    rests: np.ndarray
    offsets: np.ndarray  # the part of a bound that depends on the word alone
    error: float

    @classmethod
    def of(cls, centred: np.ndarray, count: int, width: int) -> "WordSketches":
        words = torch.from_numpy(centred).double()
        variances, axes = torch.linalg.eigh(words.T @ words)
        order = np.r_[-1 : -LANES - 1 : -1, -AXES:-LANES]  # a wide axis pairs with a narrow one
        # Shrunk by the most that rounding can add, so that they still lengthen nothing.
        axes = (axes[:, order] * (_AXIS_SCALE - math.sqrt(AXES * width) / 2)).round()
        norms = torch.linalg.vecdot(words, words)
        diameter = math.sqrt((norms + norms.max() - 2 * (words @ words[norms.argmax()])).max())
        step = _HEADROOM * max(diameter, 1) / _REACH
        # A pair's products stay within int16 if the squares of its half-sides sum to under 2¹⁴.
        spreads = np.sqrt(variances.numpy()[order].clip(1e-9)).reshape(2, LANES)
        box = (127.9 * spreads / np.hypot(*spreads)).astype(np.int64).ravel()

        coordinates = (words @ axes).numpy() / (_AXIS_SCALE * step)
        rests = np.sqrt((norms.numpy() / step**2 - np.square(coordinates).sum(1)).clip(0))
        exact = np.c_[coordinates.clip(-box, box), rests]
        rounded = np.zeros((count, AXES + 1), np.int64)
        rounded[: len(words)] = np.rint(exact)
        offsets = (np.square(rounded).sum(1) + 1) // 2 + rounded[:, :AXES] @ box - 2**15
        offsets[len(words) :] = 0  # padding words are far, yet cannot overflow
        pairs = -rounded[:, :AXES].reshape(-1, SHORT_LANES, 2, LANES).transpose(0, 3, 1, 2)
        return cls(
            as_tiles(axes.T.numpy(), AXES, width),
            step,
            box.astype(np.float32),
            aligned(pairs.astype(np.int8)).view(np.int16),
            aligned(rounded[:, AXES].astype(np.int16)),
            aligned(offsets.astype(np.int16)),
            float(np.linalg.norm(exact - rounded[: len(words)], axis=1).max()),
        )


class RowSketches(NamedTuple):
    pairs: np.ndarray  # each pair of bytes twice in an int32
    rests: np.ndarray
    offsets: np.ndarray
    errors: np.ndarray


@inlined
def blank_sketches(rows: int) -> RowSketches:
    pairs = np.empty(rows * LANES, np.int32)
    return RowSketches(pairs, np.empty(rows, np.int16), np.empty(rows, np.int16), np.empty(rows))


@inlined
def _round(coordinates: Any, box: Any) -> Any:
    """Raised whole coordinates, and the squares of the rounded ones and of their errors."""
    raised = minimum(maximum(coordinates + box, 0), box + box)
    whole = truncate(raised + 0.5)
    rounded, error = to_float(whole) - box, to_float(whole) - raised
    return whole, rounded * rounded, error * error


@inlined
def sketch(block: Block, first: int, words: WordSketches, own: RowSketches) -> None:
    """Sketch the four rows from `first` on."""
    wide, narrow = (
        products_of(block, first, words.axes, 0),
        products_of(block, first, words.axes, 1),
    )
    scale = 1 / (words.step * _AXIS_SCALE)
    for i in range(ROWS):
        row, a, b = np.uint64(first + i), to_float(wide[i]) * scale, to_float(narrow[i]) * scale
        low, low_squares, low_errors = _round(a, load(words.box, 0))
        high, high_squares, high_errors = _round(b, load(words.box, LANES))
        pair = low | (high << 8)
        store(own.pairs, (first + i) * LANES, pair | (pair << 16))
        norm = block.norms[row] * (scale * _AXIS_SCALE) ** 2
        rest = math.sqrt(max(norm - float_total(a * a + b * b), 0.0))
        own.rests[row] = whole_rest = np.int64(rest + 0.5)
        own.offsets[row] = (np.int64(float_total(low_squares + high_squares)) + whole_rest**2) >> 1
        error = math.sqrt(float_total(low_errors + high_errors) + (rest - whole_rest) ** 2)
        own.errors[row] = error + _FLOAT_ERROR * (math.sqrt(norm) + 1)


@inlined
def bound_limit(distance: int, words: WordSketches, row_error: float) -> int:
    """Every word within this squared distance has a bound below the result."""
    reach = math.sqrt(distance) / words.step + row_error + words.error
    return int(min(reach, _REACH) ** 2 / 2) + 2 - 2**15
