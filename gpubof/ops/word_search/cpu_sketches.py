"""Short 8-bit sketches of vectors, whose distances bound the true ones from below.

Let the rows of A span the words' leading principal axes, and lengthen nothing. With the words' mean
taken off x, the map

    x ↦ (A·x, √(‖x‖² − ‖A·x‖²)), the coordinates and the "rest",

lengthens no distance, and nor does clamping to a box. A sketch is that, measured in steps, with the
coordinates rounded. If e is the length of a sketch's rounding error, the triangle inequality gives

    ‖sketch(x) − sketch(w)‖ ≤ ‖x − w‖ / step + e(x) + e(w).

A "bound" is half the square of the left side, over 2^SHIFT and less 2¹⁵, in int16. One that
overflows comes out too low, which can cost time but never a word.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from gpubof.ops.common.cpu_products import TILE, as_table, has_byte_product
from gpubof.runtime.threads import using_threads

# Coordinates lie within ±BOX. Without VNNI, bytes are multiplied into sums of 16 bits, which needs
# a smaller box and longer steps.
BOX, SHIFT = (127, 4) if has_byte_product() else (90, 0)
_REACH = math.sqrt(2 ** (17 + SHIFT))  # the distance, in steps, at which a bound overflows
_HEADROOM = 1.35  # descriptors lie farther apart than words
_RADIUS = 450  # of the words, in steps; with finer steps the box would clamp too much
REST_UNIT = 2 ** (8 - SHIFT // 2)  # in a step, so that the top half of a product is over 2^SHIFT
LONGEST_REST = (2**15 - 1) // REST_UNIT
SLACK = 6  # keeps a bound above −2¹⁵ although its four terms are rounded
MOST_AXES = 80
_SAMPLE = 4096  # words that decide the axes
_SHARE = 0.91  # of the words' variance, which the axes must hold


class Sketches(NamedTuple):
    """The words' sketches, and how to make a descriptor's."""

    axes: np.ndarray  # a table, whose last row is the mean
    origin: np.ndarray  # the axes' products with the mean, and last the mean's squared norm
    scale: float  # from products with the axes to steps
    step: float
    coordinates: np.ndarray  # a table, negated. A descriptor's are raised by BOX, to be unsigned
    biases: np.ndarray  # the part of a bound that depends on the word alone
    rests: np.ndarray
    error: float  # the largest of the words'


def no_sketches(dtype: Any) -> Sketches:
    """Sketches of the right type but with no axes, so that one compiled kernel always serves."""
    axes, coordinates = np.zeros((1, 0), dtype), np.zeros((1, 0), np.int8)
    shorts = np.zeros(0, np.int16)
    return Sketches(axes, np.zeros(1, np.int32), 0.0, 0.0, coordinates, shorts, shorts, 0.0)


@cache
def _rotation(size: int) -> torch.Tensor:
    """Turns the axes at random within their span, so that all coordinates use the box alike."""
    normal = np.random.default_rng(0).standard_normal((size, size))
    return torch.linalg.qr(torch.from_numpy(normal))[0]


@using_threads(1)  # the work is small, and a team of threads stalls when cores are shared
def sketch_words(words: np.ndarray, count: int, dtype: Any, centre: int) -> Sketches:
    """Sketches for a table of `count` rows, or none if they would be too long to pay."""
    mean = words.mean(0).round()
    centred = torch.from_numpy(words - mean)
    sample = centred[:: -(-len(words) // _SAMPLE)]
    variances, vectors = (x.flip(-1) for x in torch.linalg.eigh(sample.T @ sample))
    needed = 1 + int((variances.cumsum(0) < _SHARE * variances.sum()).sum())
    size = max(2 * TILE, needed + -needed % TILE)
    if size > min(MOST_AXES, 0.6 * words.shape[1]):
        return no_sketches(dtype)

    axes = _rotation(size) @ vectors[:, :size].T
    axes = (axes * (127 if dtype == np.int8 else 2**12) / axes.abs().max()).round()
    stretch = math.sqrt(torch.linalg.eigvalsh(axes @ axes.T)[-1])
    norms = torch.linalg.vecdot(centred, centred).numpy()
    across = (norms + norms.max() - 2 * (centred @ centred[norms.argmax()]).numpy()).max()
    step = max(math.sqrt(max(norms.max(), 1)) / _RADIUS, _HEADROOM * math.sqrt(across) / _REACH)
    exact = (centred @ axes.T).numpy() / (stretch * step)
    rests = np.sqrt((norms / step**2 - np.square(exact).sum(1)).clip(0, LONGEST_REST**2))
    whole, rests = np.rint(exact.clip(-BOX, BOX, out=exact)), np.rint(rests * REST_UNIT)
    halves = (np.square(whole).sum(1) + np.square(rests / REST_UNIT)) / 2
    biases = ((halves + BOX * whole.sum(1)).astype(np.int64) >> SHIFT) + SLACK - 2**15
    spare = 0, count - len(words)
    return Sketches(
        as_table(np.vstack([axes.numpy(), mean - centre]), size + 1, dtype),
        np.append(axes.numpy() @ mean, mean @ mean).astype(np.int32),
        1 / (stretch * step),
        step,
        np.pad(-whole.astype(np.int8), (spare, (0, 0))),
        np.pad(biases, spare).astype(np.int16),
        np.pad(rests, spare).astype(np.int16),
        float(np.linalg.norm(exact - whole, axis=1).max()) + 1 / REST_UNIT,
    )
