"""Dense SIFT in one pass over an image's rows.

A row is first split into `step` planes (pixel x goes to plane x mod step), so that the pixels of
neighbouring descriptors are neighbours in memory, and every later step is a contiguous vector
operation on 16 descriptors. Only a few rows of each intermediate exist at a time.
"""

import math
from typing import Any

import numpy as np
import torch

from gpubof.ops.common.grids import SIDE, Band, DensePoints
from gpubof.ops.common.simd import (
    LANES,
    absolute,
    inlined,
    kernel,
    load,
    load_four_bytes,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    to_float,
    transpose_8,
    truncate,
    where,
)
from gpubof.ops.sift.grid import (
    ANGLES,
    ARCTANGENT,
    CLIP,
    GRADIENT_SCALE,
    SIFT_SCALE,
    WIDTH,
    Grid,
)
from gpubof.runtime.threads import thread_map

_TINY = 1e-20
_QUADS = WIDTH // 4  # an angle's four cells along x make one int32 of the output
_MAPPED, _ENERGY, _CELL_PLANES = ANGLES, 2 * ANGLES, 2 * ANGLES + 1


def dense_sift(pixels: torch.Tensor, sizes: np.ndarray, grid: Grid) -> DensePoints:
    points = DensePoints.empty(int(grid.shapes(sizes).prod(1).sum()), WIDTH, pixels.device)
    flat = pixels.numpy()
    quads = points.descriptors.numpy().view(np.int32)
    positions, strengths = points.positions.numpy(), points.strengths.numpy()

    def describe(band: Band) -> None:
        start, (height, width), rows, columns, part = band
        image = flat[start : start + height * width].reshape(height, width)
        _describe_band(
            image, rows.start, rows.stop, columns, grid.step, grid.cell, grid.root, grid.window,
            grid.first_centre, *grid.lattice, quads[part], positions[part], strengths[part],
        )  # fmt: skip

    thread_map(describe, grid.bands(sizes))
    return points


@inlined
def _split_into_planes(
    pixels: Any, margin: int, step: int, line: Any, fours: Any, rows: Any, start: int
) -> None:
    """Split a row of pixels into planes, with its ends repeated into the margins."""
    plane, width = len(fours), min(len(pixels), len(line) - margin)
    for x in range(margin):
        line[x] = pixels[0]
    for x in range(width):
        line[np.uint64(margin + x)] = pixels[x]
    line[margin + width :] = pixels[-1]
    for first in range(0, step, 4):
        for x in range(plane):
            fours[x] = load_four_bytes(line, x * step + first)
        for byte in range(min(4, step - first)):
            for x in range(0, plane, LANES):
                values = to_float((load(fours, x) >> (8 * byte)) & 255)
                store(rows, start + (first + byte) * plane + x, values)


@inlined
def _vote(
    rows: Any, above: int, here: int, below: int, inside: Any, plane: int, votes: Any
) -> None:
    """Share each pixel's gradient between the axis and the diagonal that flank it."""
    size = len(inside)
    for start in range(0, size, plane):
        left = here + (start - plane if start else size - plane - 1)
        right = here + (start + plane if start + plane < size else 1)
        for x in range(0, plane, LANES):
            at = start + x
            gx = load(rows, right + x) - load(rows, left + x)
            gy = load(rows, below + at) - load(rows, above + at)
            magnitude = sqrt(gx * gx + gy * gy) * load(inside, at)
            ax, ay = absolute(gx), absolute(gy)
            t = minimum(ax, ay) / maximum(maximum(ax, ay), 1.0)
            s = t * t
            low = s * ARCTANGENT[1] + ARCTANGENT[0]
            middle = s * ARCTANGENT[3] + ARCTANGENT[2]
            high = s * ARCTANGENT[5] + ARCTANGENT[4]
            diagonal = magnitude * (t + (t - t * s) * (low + s * s * (middle + s * s * high)))
            axis = magnitude - diagonal
            along_x = where(ax > ay, axis, 0.0)
            along_y = axis - along_x
            east, south = gx > 0.0, gy > 0.0
            to_east, to_south = where(east, along_x, 0.0), where(south, along_y, 0.0)
            eastern = where(east, diagonal, 0.0)
            western = diagonal - eastern
            south_east, south_west = where(south, eastern, 0.0), where(south, western, 0.0)
            store(votes, at, to_east)
            store(votes, at + size, south_east)
            store(votes, at + 2 * size, to_south)
            store(votes, at + 3 * size, south_west)
            store(votes, at + 4 * size, along_x - to_east)
            store(votes, at + 5 * size, western - south_west)
            store(votes, at + 6 * size, along_y - to_south)
            store(votes, at + 7 * size, eastern - south_east)


@inlined
def _pool(
    source: Any, taps: Any, first_tap: int, source_stride: int, window: Any,
    target: Any, start: int, target_stride: int, length: int,
) -> None:  # fmt: skip
    """For each angle, `length` sums of the window's weights times the source at its taps."""
    for angle in range(0, ANGLES, 4):
        for x in range(0, length, LANES):
            a = b = c = d = splat(0.0)
            for k in range(len(window)):
                at = taps[np.uint64(first_tap + k)] + angle * source_stride + x
                weight = window[k]
                a = a + load(source, at) * weight
                b = b + load(source, at + source_stride) * weight
                c = c + load(source, at + 2 * source_stride) * weight
                d = d + load(source, at + 3 * source_stride) * weight
            at = start + angle * target_stride + x
            store(target, at, a)
            store(target, at + target_stride, b)
            store(target, at + 2 * target_stride, c)
            store(target, at + 3 * target_stride, d)


@inlined
def _finish_cells(cells: Any, start: int, stride: int, root: bool) -> None:
    """√(min(v, c)) = min(√v, √c), so roots are taken once a cell and not once a descriptor."""
    for at in range(start, start + stride, LANES):
        energy = splat(0.0)
        for angle in range(ANGLES):
            value = load(cells, at + angle * stride)
            energy = energy + value * value
            store(cells, at + (_MAPPED + angle) * stride, sqrt(value) if root else value)
        store(cells, at + _ENERGY * stride, energy)


@inlined
def _normalise(cells: Any, places: Any, x: int, stride: int, root: bool, tile: Any) -> Any:
    """Write 16 descriptors into the columns of `tile`, and return their strengths."""
    energy = splat(0.0)
    for cell in range(SIDE * SIDE):
        energy = energy + load(cells, places[cell] + x + _ENERGY * stride)
    norm = sqrt(energy)
    ceiling = norm * CLIP
    mass = splat(_TINY)
    for cell in range(SIDE * SIDE):
        part = splat(0.0)
        for angle in range(ANGLES):
            clipped = minimum(load(cells, places[cell] + x + angle * stride), ceiling)
            part = part + (clipped if root else clipped * clipped)
        mass = mass + part
    gain = splat(SIFT_SCALE) / sqrt(mass)
    top = minimum((sqrt(ceiling) if root else ceiling) * gain + 0.5, 255.0)
    for row in range(SIDE):
        for angle in range(ANGLES):
            quad = splat(0)
            for column in range(SIDE):
                value = load(cells, places[SIDE * row + column] + x + (_MAPPED + angle) * stride)
                quad = quad | (truncate(minimum(value * gain + 0.5, top)) << (8 * column))
            store(tile, (SIDE * angle + row) * LANES, quad)
    return norm * GRADIENT_SCALE


@kernel
def _describe_band(
    image: Any, first: int, last: int, columns: int, step: int, cell: int, root: bool, window: Any,
    centre: float, phases: Any, phase_of: Any, shift_of: Any,
    quads: Any, positions: Any, strengths: Any,
) -> None:  # fmt: skip
    height, width = image.shape
    taps, before = len(window), len(window) // 2
    span = -(-(columns + shift_of[SIDE - 1]) // LANES) * LANES  # cells of one phase
    stride = span * len(phases)
    reach = (phases[len(phases) - 1] + taps) // step + 2  # one spare column on each side
    plane = -(-(columns + shift_of[SIDE - 1] + reach) // LANES) * LANES
    size = plane * step

    line, fours = np.empty(size + 3, np.uint8), np.empty(plane, np.int32)
    inside = np.empty(size, np.float32)
    for r in range(step):
        for q in range(plane):
            inside[r * plane + q] = 0 <= (q - 1) * step + r - before < width
    across = np.empty(len(phases) * taps, np.int64)
    for tap in range(len(across)):
        x = phases[tap // taps] + tap % taps
        across[tap] = x % step * plane + x // step + 1
    down = np.empty(2 * taps, np.int64)  # twice round the ring of pooled rows
    for tap in range(2 * taps):
        down[tap] = tap % taps * ANGLES * stride

    pitch = math.gcd(step, cell)
    ring = (SIDE - 1) * cell // pitch + 1
    rows = np.zeros(3 * size + 2, np.float32)
    votes = np.zeros(ANGLES * size + reach + LANES, np.float32)
    pooled = np.zeros(taps * ANGLES * stride, np.float32)
    cells = np.zeros(ring * _CELL_PLANES * stride + LANES, np.float32)
    places = np.empty(SIDE * SIDE, np.int64)
    tile, turned = np.empty(_QUADS * LANES, np.int32), np.empty(LANES * _QUADS, np.int32)
    norms = np.empty(LANES, np.float32)

    top = first * step - before
    dealt = max(top - 1, 0)
    for y in range(top, (last - 1) * step + (SIDE - 1) * cell - before + taps):
        slot = (y - top) % taps
        if 0 <= y < height:
            while dealt <= min(y + 1, height - 1):
                _split_into_planes(
                    image[dealt], step + before, step, line, fours, rows, 1 + dealt % 3 * size
                )
                dealt += 1
            above, below = max(y - 1, 0) % 3, min(y + 1, height - 1) % 3
            _vote(rows, 1 + above * size, 1 + y % 3 * size, 1 + below * size, inside, plane, votes)
            for phase in range(len(phases)):
                target = down[slot] + phase * span
                _pool(votes, across, phase * taps, size, window, pooled, target, stride, span)
        else:
            for at in range(0, ANGLES * stride, LANES):
                store(pooled, down[slot] + at, splat(0.0))

        position = y - taps + 1 + before  # of the row of cells that this row of pixels completes
        needed = False
        for offset in phases:
            needed |= position >= first * step and position % step == offset
        if not needed:
            continue
        target = position // pitch % ring * _CELL_PLANES * stride
        _pool(pooled, down, slot + 1, stride, window, cells, target, stride, stride)
        _finish_cells(cells, target, stride, root)

        origin = position - (SIDE - 1) * cell
        if origin < first * step or origin % step:
            continue
        for cy in range(SIDE):
            target = (origin + cy * cell) // pitch % ring * _CELL_PLANES * stride
            for cx in range(SIDE):
                places[SIDE * cy + cx] = target + phase_of[cx] * span + shift_of[cx]
        for x in range(0, columns, LANES):
            store(norms, 0, _normalise(cells, places, x, stride, root, tile))
            for quad in range(0, _QUADS, 8):
                for lane in range(0, LANES, 8):
                    at = quad * LANES + lane
                    transpose_8(tile, at, LANES, turned, lane * _QUADS + quad, _QUADS)
            done = (origin // step - first) * columns + x
            for lane in range(min(LANES, columns - x)):
                point = np.uint64(done + lane)
                for quad in range(0, _QUADS, LANES):
                    store(quads, (done + lane) * _QUADS + quad, load(turned, lane * _QUADS + quad))
                positions[point, 0] = (x + lane) * step + centre
                positions[point, 1] = origin + centre
                strengths[point] = norms[lane]
