"""The box filters, sampling patterns and formulas of SURF, which both its kernels share.

Conventions: pixel centres are integers, x runs right and y down. The image is extended by
repeating its edge, and entry (y + MARGIN, x + MARGIN) of the integral image sums all that lies
above and left of pixel (y, x). It is int32 and may wrap round: no box sums to 2³¹, so differences
are exact however large the image. Entry `sum·regions + region` of a descriptor is one sum of one
region, and regions run along rows.

The functions here use only indexing and arithmetic, so torch runs them on tensors of all points,
and Numba on one point.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

OCTAVES, LAYERS = 4, 4
# A filter is three lobes wide: 9, 15, 21, 27 pixels, then 15, 27, 39, 51, and so on.
LOBES = (np.arange(1, LAYERS + 1) << np.arange(1, OCTAVES + 1)[:, None]) + 1
MARGIN = 3 * int(LOBES.max()) // 2 + 1
SMALLEST_SIDE = 3 * int(LOBES[0, 1])  # a point's filter must be no larger than the image
SIGMA_PER_LOBE = 1.2 / 3
CROSS_WEIGHT = 0.9**2
THRESHOLD = 0.1  # of the determinant, for grey values of 0..255
RADIUS = 10.0  # half the side of the square described, in units of the scale s
DIRECTIONS, SECTOR = 72, 12  # the sector of π/3 slides in steps of 5°
DIMENSIONS = (64, 128, 256)
UNIT, ZERO = 127.0, 128  # an entry x in −1..1 is stored as 128 + round(127·x)


class Pattern(NamedTuple):
    """Where wavelets are taken around a point, in units of its scale, and their weights."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray


@cache
def descriptor_pattern(dimensions: int) -> Pattern:
    """Each array is (samples of a region, regions)."""
    regions, samples = (8, 3) if dimensions == 256 else (4, 5)
    side = regions * samples
    y, x = (np.mgrid[:side, :side] + 0.5) * 2 * RADIUS / side - RADIUS
    planes = np.stack([x, y, np.exp(-(x * x + y * y) / (2 * 3.3**2))])
    planes = planes.reshape(3, regions, samples, regions, samples).transpose(0, 2, 4, 1, 3)
    return Pattern(*planes.reshape(3, samples**2, regions**2).astype(np.float32, order="C"))


def _orientation_pattern() -> Pattern:
    """Integer weights make the sums exact in any order. Three zeros fill the last vector."""
    y, x = np.mgrid[-6:7, -6:7]
    disc = x * x + y * y < 36
    planes = np.stack([x, y, np.round(4096 * np.exp(-(x * x + y * y) / (2 * 2.0**2)))])
    return Pattern(*np.pad(planes[:, disc], ((0, 0), (0, 3))).astype(np.float32, order="C"))


ORIENTATION_PATTERN = _orientation_pattern()


def haar(integral: Any, centre: Any, across: Any, down: Any) -> tuple[Any, Any]:
    """Right half less left, and lower half less upper, of a square in a flat integral image.

    `across` and `down` are the index steps from its centre to its sides.
    """
    above, below = centre - down, centre + down
    upper_left, upper_right = integral[above - across], integral[above + across]
    lower_left, lower_right = integral[below - across], integral[below + across]
    left, right = integral[centre - across], integral[centre + across]
    upper, lower = upper_left + upper_right, lower_left + lower_right
    return (
        lower - upper - 2 * (integral[below] - integral[above]),
        lower_right - lower_left + upper_right - upper_left - 2 * (right - left),
    )


def interpolate_peak(cube: Any) -> tuple[Any, Any, Any]:
    """The x, y and layer offsets of the top of the quadratic through cube[y, layer, x]."""
    twice = 2 * cube[1, 1, 1]
    x, xx = (cube[1, 1, 2] - cube[1, 1, 0]) / 2, cube[1, 1, 2] + cube[1, 1, 0] - twice
    y, yy = (cube[2, 1, 1] - cube[0, 1, 1]) / 2, cube[2, 1, 1] + cube[0, 1, 1] - twice
    s, ss = (cube[1, 2, 1] - cube[1, 0, 1]) / 2, cube[1, 2, 1] + cube[1, 0, 1] - twice
    xy = (cube[2, 1, 2] - cube[2, 1, 0] - cube[0, 1, 2] + cube[0, 1, 0]) / 4
    xs = (cube[1, 2, 2] - cube[1, 2, 0] - cube[1, 0, 2] + cube[1, 0, 0]) / 4
    ys = (cube[2, 2, 1] - cube[2, 0, 1] - cube[0, 2, 1] + cube[0, 0, 1]) / 4
    a, b, c = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy  # the cofactors
    d, e, f = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
    divisor = -(xx * a + xy * b + xs * c)
    return (
        (a * x + b * y + c * s) / divisor,
        (b * x + d * y + e * s) / divisor,
        (c * x + e * y + f * s) / divisor,
    )
