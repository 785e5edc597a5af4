"""Dense SIFT in two launches for a batch of any sizes: pixels to cells, cells to descriptors.

Each program finds its image in a table and works on a block of that image's cells or descriptors.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from gpubof.core.ragged import owners_of, starts_of, upload
from gpubof.ops.common.grids import DensePoints
from gpubof.ops.common.tuning import launch_options, tuned
from gpubof.ops.sift import grid as sift
from gpubof.ops.sift.grid import Grid


class Blocks(NamedTuple):
    cells: int  # of one program
    points: int
    warps: int


TUNINGS = Blocks(128, 32, 4), Blocks(256, 16, 4), Blocks(64, 8, 2), Blocks(256, 64, 8)

_CLIP, _SCALE = tl.constexpr(sift.CLIP), tl.constexpr(sift.SIFT_SCALE)
_GRADIENT_SCALE = tl.constexpr(sift.GRADIENT_SCALE)
_A0, _A1, _A2, _A3, _A4, _A5 = map(tl.constexpr, sift.ARCTANGENT)
# The columns of the table of images.
_PIXEL, _HEIGHT, _WIDTH, _CELL, _CELL_ROW, _CELL_COUNT, _CELL_BLOCK = map(tl.constexpr, range(7))
_POINT, _POINT_ROW, _POINT_COUNT, _POINT_BLOCK, _COLUMNS = map(tl.constexpr, range(7, 12))


@triton.jit(
    do_not_specialize=["step", "taps", "phase_count"], do_not_specialize_on_alignment=["pixels"]
)
def _pool_cells(
    pixels, table, owners, window, phases, cells,
    step: tl.int32, taps: tl.int32, phase_count: tl.int32, BLOCK: tl.constexpr,
):  # fmt: skip
    entry = table + tl.load(owners + tl.program_id(0)) * _COLUMNS
    image = pixels + tl.load(entry + _PIXEL)
    height, width = tl.load(entry + _HEIGHT).to(tl.int32), tl.load(entry + _WIDTH).to(tl.int32)
    per_row, count = tl.load(entry + _CELL_ROW).to(tl.int32), tl.load(entry + _CELL_COUNT)
    block = (tl.program_id(0) - tl.load(entry + _CELL_BLOCK)).to(tl.int32)
    index = block * BLOCK + tl.arange(0, BLOCK)
    v, u = index // per_row, index % per_row
    top = v // phase_count * step + tl.load(phases + v % phase_count) - taps // 2
    left = u // phase_count * step + tl.load(phases + u % phase_count) - taps // 2

    east, south_east = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    south, south_west, west = east, east, east
    north_west, north, north_east = east, east, east
    dy = 0
    while dy < taps:
        y = top + dy
        row_weight = tl.where((y >= 0) & (y < height), tl.load(window + dy), 0.0)
        y = tl.minimum(tl.maximum(y, 0), height - 1)
        row = image + y * width
        above, below = (
            image + tl.maximum(y - 1, 0) * width,
            image + tl.minimum(y + 1, height - 1) * width,
        )
        column = tl.minimum(tl.maximum(left, 0), width - 1)
        before = tl.load(row + tl.minimum(tl.maximum(left - 1, 0), width - 1)).to(tl.int32)
        here = tl.load(row + column).to(tl.int32)
        dx = 0
        while dx < taps:
            x = left + dx
            next_column = tl.minimum(tl.maximum(x + 1, 0), width - 1)
            after = tl.load(row + next_column).to(tl.int32)
            gx = (after - before).to(tl.float32)
            gy = (tl.load(below + column).to(tl.int32) - tl.load(above + column)).to(tl.float32)
            weight = tl.where(x == column, row_weight * tl.load(window + dx), 0.0)
            magnitude = tl.sqrt(gx * gx + gy * gy) * weight
            ax, ay = tl.abs(gx), tl.abs(gy)
            t = tl.where(ax == ay, 1.0, tl.minimum(ax, ay) / tl.maximum(tl.maximum(ax, ay), 1.0))
            s = t * t
            polynomial = ((((s * _A5 + _A4) * s + _A3) * s + _A2) * s + _A1) * s + _A0
            diagonal = magnitude * (t + (t - t * s) * polynomial)
            axis = tl.maximum(magnitude - diagonal, 0.0)
            flat, right, down = ax > ay, gx > 0, gy > 0
            east += tl.where(flat & right, axis, 0.0)
            west += tl.where(flat & ~right, axis, 0.0)
            south += tl.where(~flat & down, axis, 0.0)
            north += tl.where(~flat & ~down, axis, 0.0)
            south_east += tl.where(right & down, diagonal, 0.0)
            south_west += tl.where(~right & down, diagonal, 0.0)
            north_west += tl.where(~right & ~down, diagonal, 0.0)
            north_east += tl.where(right & ~down, diagonal, 0.0)
            before, here, column = here, after, next_column
            dx += 1
        dy += 1

    target, present = cells + tl.load(entry + _CELL) * 8 + index, index < count
    tl.store(target, east, present)
    tl.store(target + count, south_east, present)
    tl.store(target + 2 * count, south, present)
    tl.store(target + 3 * count, south_west, present)
    tl.store(target + 4 * count, west, present)
    tl.store(target + 5 * count, north_west, present)
    tl.store(target + 6 * count, north, present)
    tl.store(target + 7 * count, north_east, present)


@triton.jit(do_not_specialize=["step", "phase_count"])
def _describe(
    cells, table, owners, places, descriptors, positions, strengths,
    centre, step: tl.int32, phase_count: tl.int32, ROOT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    entry = table + tl.load(owners + tl.program_id(0)) * _COLUMNS
    per_row, cells_per_row = tl.load(entry + _POINT_ROW).to(tl.int32), tl.load(entry + _CELL_ROW)
    block = (tl.program_id(0) - tl.load(entry + _POINT_BLOCK)).to(tl.int32)
    index = block * BLOCK + tl.arange(0, BLOCK)
    present = index < tl.load(entry + _POINT_COUNT)
    i, j = index // per_row, index % per_row

    entries = tl.arange(0, 128)
    cy, cx = tl.load(places + entries // 4 % 4), tl.load(places + entries % 4)
    within = entries // 16 * tl.load(entry + _CELL_COUNT) + cy * cells_per_row + cx
    corner = cells + tl.load(entry + _CELL) * 8 + (i * cells_per_row + j) * phase_count
    raw = tl.load(corner[:, None] + within[None, :], present[:, None], other=0.0)

    norm = tl.sqrt(tl.sum(raw * raw, 1))
    clipped = tl.minimum(raw, (norm * _CLIP)[:, None])
    if ROOT:
        mass, mapped = tl.sum(clipped, 1), tl.sqrt(clipped)
    else:
        mass, mapped = tl.sum(clipped * clipped, 1), clipped
    stored = tl.minimum(mapped * (tl.rsqrt(mass + 1e-20) * _SCALE)[:, None] + 0.5, 255.0)

    point = tl.load(entry + _POINT) + index
    tl.store(
        descriptors + point[:, None] * 128 + entries[None, :], stored.to(tl.uint8), present[:, None]
    )
    tl.store(positions + 2 * point, j * step + centre, present)
    tl.store(positions + 2 * point + 1, i * step + centre, present)
    tl.store(strengths + point, norm * _GRADIENT_SCALE, present)


def dense_sift(pixels: torch.Tensor, sizes: np.ndarray, grid: Grid) -> DensePoints:
    device, phases = pixels.device, grid.lattice.phases
    shapes = grid.shapes(sizes)
    point_counts = shapes.prod(1)
    points = DensePoints.empty(int(point_counts.sum()), sift.WIDTH, device)
    if not len(points.strengths):
        return points

    blocks = tuned("sift", device, TUNINGS)
    lattices = (shapes + grid.lattice.shift_of[-1]) * len(phases)
    cell_counts = lattices.prod(1) * (point_counts > 0)
    cell_blocks = starts_of(-(-cell_counts // blocks.cells))
    point_blocks = starts_of(-(-point_counts // blocks.points))
    columns = (
        starts_of(sizes.prod(1))[:-1], sizes[:, 0], sizes[:, 1],
        starts_of(cell_counts)[:-1], lattices[:, 1], cell_counts, cell_blocks[:-1],
        starts_of(point_counts)[:-1], shapes[:, 1], point_counts, point_blocks[:-1],
    )  # fmt: skip
    table = upload(np.stack(columns, 1, dtype=np.int64), device)
    cells = torch.empty(int(cell_counts.sum()) * sift.ANGLES, dtype=torch.float32, device=device)

    def owners(firsts: np.ndarray) -> torch.Tensor:
        return owners_of(upload(firsts, device), int(firsts[-1]))

    with torch.cuda.device_of(pixels):
        _pool_cells[(int(cell_blocks[-1]),)](
            pixels, table, owners(cell_blocks), upload(grid.window, device),
            upload(phases.astype(np.int32), device), cells,
            grid.step, len(grid.window), len(phases), blocks.cells,
            **launch_options(blocks.warps),
        )  # fmt: skip
        _describe[(int(point_blocks[-1]),)](
            cells, table, owners(point_blocks), upload(grid.lattice.places, device),
            *points, grid.first_centre, grid.step, len(phases), grid.root, blocks.points,
            **launch_options(blocks.warps),
        )  # fmt: skip
    return points
