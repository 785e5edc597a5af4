"""Local colour statistics, 16 rows of cells at a time.

Their sums down the image are transposed, so that the sums across it are vector operations too. A
cell is then one 64-bit word: its six entries, and the sum of its deviations in the top 16 bits.
"""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.grids import SIDE, Band, CellGrid, DensePoints
from gpubof.ops.common.simd import (
    LANES,
    inlined,
    kernel,
    load,
    splat,
    sqrt,
    store,
    to_float,
    truncate,
)
from gpubof.ops.common.simd_pixels import (
    load_bytes,
    multiply_add,
    quotient,
    transpose,
    whole_vectors,
)
from gpubof.ops.local_colour.layout import VARIANCE_STEPS, WIDTH
from gpubof.runtime.threads import thread_map


def describe(planes: torch.Tensor, sizes: np.ndarray, grid: CellGrid) -> DensePoints:
    count = int(grid.shapes(sizes).prod(1).sum())
    descriptors = np.empty((count, WIDTH), np.uint8)
    positions, strengths = np.empty((count, 2), np.float32), np.empty(count, np.float32)
    pixels, outputs = as_array(planes), (descriptors.view(np.uint64), positions, strengths)
    places = tuple(grid.lattice.places.tolist())  # as a tuple, they stay in registers
    geometry = grid.step, grid.cell, grid.lattice.phases, places, grid.first_centre

    def describe_band(band: Band) -> None:
        start, (_, width), rows, columns, part = band
        _describe_band(
            pixels, start, width, rows.start, rows.stop, columns, *geometry, part.start, *outputs
        )

    thread_map(describe_band, grid.bands(sizes))
    return DensePoints(*map(torch.from_numpy, (descriptors, positions, strengths)))


@inlined
def _corners(first: int, last: int, step: int, phases: Any, places: Any) -> Any:
    """Along one axis, the first pixel of each cell of the descriptors from `first` to `last`."""
    corners = np.empty((last - first - 1) * len(phases) + places[SIDE - 1] + 1, np.int64)
    for at in range(len(corners)):
        corners[at] = (first + at // len(phases)) * step + phases[at % len(phases)]
    return corners


@inlined
def _stored(sums: Any, squares: Any, area: int) -> tuple[Any, Any]:
    """The stored mean and deviation of 16 cells."""
    spread = multiply_add(sums, sums * -1, multiply_add(squares, area, 0))
    variance = quotient(spread, area * area / VARIANCE_STEPS)
    quarters = truncate(sqrt(to_float(variance) + 0.5))
    return quotient(sums * 2 + area, 2 * area), (quarters + 1) >> 1


@inlined
def _cells(planes: Any, start: int, width: int, tops: Any, lefts: Any, cell: int) -> Any:
    """The word of the cell at each of the rows `tops` and the columns `lefts`."""
    pitch, across = whole_vectors(width), whole_vectors(len(lefts))
    lines = np.zeros((2, LANES * pitch), np.int32)
    turned = np.empty((2, pitch * LANES), np.int32)
    sum_lines, square_lines, sum_columns, square_columns = lines[0], lines[1], turned[0], turned[1]
    halves = np.empty(2 * across * LANES, np.int32)  # of each cell's word
    cells = np.empty((whole_vectors(len(tops)), 2 * across), np.int32)
    for top in range(0, len(tops), LANES):
        halves[:] = 0
        for plane in range(3):
            for y in range(min(LANES, len(tops) - top)):
                at = plane * planes.shape[1] + start + tops[top + y] * width
                for x in range(0, width, LANES):
                    sums = squares = splat(0)
                    for row in range(cell):
                        values = load_bytes(planes, at + row * width + x)
                        sums, squares = sums + values, squares + values * values
                    store(sum_lines, y * pitch + x, sums)
                    store(square_lines, y * pitch + x, squares)
            transpose(sum_lines, LANES, pitch, sum_columns)
            transpose(square_lines, LANES, pitch, square_columns)
            for x in range(len(lefts)):
                sums = squares = splat(0)
                for column in range(lefts[x], lefts[x] + cell):
                    sums = sums + load(sum_columns, column * LANES)
                    squares = squares + load(square_columns, column * LANES)
                mean, deviation = _stored(sums, squares, cell * cell)
                low, high = 2 * x * LANES, (2 * x + 1) * LANES
                store(halves, low, load(halves, low) | (mean << 8 * plane))
                if plane:
                    store(halves, high, load(halves, high) + (deviation << 8 * (plane - 1)))
                else:
                    store(halves, low, load(halves, low) | (deviation << 24))
                store(halves, high, load(halves, high) + (deviation << 16))
        transpose(halves, 2 * across, LANES, cells[top:])
    return cells.view(np.uint64)


@inlined
def _pack(cells: Any, top: int, left: int, places: Any, words: Any, point: Any) -> Any:
    """Write one descriptor, in which four cells make three words, and return its strength."""
    entries, total = np.uint64((1 << 48) - 1), np.uint64(0)
    by_16, by_32, by_48 = np.uint64(16), np.uint64(32), np.uint64(48)
    x0, x1 = np.uint64(left + places[0]), np.uint64(left + places[1])
    x2, x3 = np.uint64(left + places[2]), np.uint64(left + places[3])
    for row in range(SIDE):
        y = np.uint64(top + places[row])
        a, b, c, d = cells[y, x0], cells[y, x1], cells[y, x2], cells[y, x3]
        words[point, 3 * row] = a & entries | b << by_48
        words[point, 3 * row + 1] = (b & entries) >> by_16 | c << by_32
        words[point, 3 * row + 2] = (c & entries) >> by_32 | d << by_16
        total += (a >> by_48) + (b >> by_48) + (c >> by_48) + (d >> by_48)
    return np.int32(total)


@kernel
def _describe_band(
    planes: Any, start: int, width: int, first: int, last: int, columns: int, step: int, cell: int,
    phases: Any, places: Any, centre: float, point: int, words: Any, positions: Any, strengths: Any,
) -> None:  # fmt: skip
    tops = _corners(first, last, step, phases, places)
    cells = _cells(planes, start, width, tops, _corners(0, columns, step, phases, places), cell)
    for i in range(last - first):
        for j in range(columns):
            at = np.uint64(point + i * columns + j)
            strengths[at] = _pack(cells, i * len(phases), j * len(phases), places, words, at)
            positions[at, 0], positions[at, 1] = j * step + centre, (first + i) * step + centre
