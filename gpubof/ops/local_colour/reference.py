"""Local colour statistics in torch. The batch stays ragged, so mixed sizes cost no launches."""

import numpy as np
import torch
from torch.nn.functional import pad

from gpubof.core.ragged import owners_of, ranks_of, starts_of, upload
from gpubof.ops.common.grids import CellGrid, DensePoints
from gpubof.ops.local_colour.layout import VARIANCE_STEPS, WIDTH


def describe(planes: torch.Tensor, sizes: np.ndarray, grid: CellGrid) -> DensePoints:
    device, shapes, lattice = planes.device, grid.shapes(sizes), grid.lattice
    phase_count = len(lattice.phases)
    lattices = lattice.cells(shapes) * shapes.all(1, keepdims=True)
    owners, rows, columns = _entries(lattices, device)
    phases = upload(lattice.phases, device)
    tops, lefts = (
        at // phase_count * grid.step + phases[at % phase_count] for at in (rows, columns)
    )
    starts, widths = (upload(v, device)[owners] for v in (starts_of(sizes.prod(1)), sizes[:, 1]))
    corners = starts + tops * widths + lefts
    means, deviations = zip(
        *(_stored(plane, corners, widths, grid.cell) for plane in planes), strict=True
    )
    cells = torch.stack([*means, *deviations], 1)
    del tops, lefts, starts, widths, corners

    owners, rows, columns = _entries(shapes, device)
    firsts, strides = (
        upload(v, device)[owners] for v in (starts_of(lattices.prod(1)), lattices[:, 1])
    )
    corners = (firsts + (rows * strides + columns) * phase_count)[:, None]
    places = upload(lattice.places, device)
    descriptors = torch.cat(
        [cells[corners + strides[:, None] * down + places] for down in lattice.places.tolist()], 1
    )
    positions = (torch.stack([columns, rows], 1) * grid.step).float().add_(grid.first_centre)
    strengths = descriptors[..., 3:].sum((1, 2), dtype=torch.int16).float()
    return DensePoints(descriptors.view(-1, WIDTH), positions, strengths)


def _entries(shapes: np.ndarray, device: torch.device) -> tuple[torch.Tensor, ...]:
    """The image, row and column of each entry of tables of (n, 2) shapes that lie end to end."""
    starts = starts_of(shapes.prod(1))
    offsets = upload(starts, device)
    owners = owners_of(offsets, int(starts[-1]))
    ranks, widths = ranks_of(offsets, owners), upload(shapes[:, 1], device)[owners]
    return owners, ranks // widths, ranks % widths


def _stored(
    plane: torch.Tensor, corners: torch.Tensor, widths: torch.Tensor, cell: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The stored mean and deviation of the cells whose first pixels are at `corners`."""
    values, area = pad(plane, (1, 0)).int(), cell * cell
    squares = _cell_sums(values * values, corners, widths, cell)
    sums = _cell_sums(values, corners, widths, cell)
    variances = VARIANCE_STEPS * (area * squares - sums * sums) // (area * area)
    quarters = (variances.float() + 0.5).sqrt_().int()
    return ((2 * sums + area) // (2 * area)).byte(), ((quarters + 1) >> 1).byte()


def _cell_sums(
    values: torch.Tensor, corners: torch.Tensor, widths: torch.Tensor, cell: int
) -> torch.Tensor:
    """`values` are int32 with a 0 in front, and are overwritten."""
    running = values.cumsum_(0)  # it wraps round, which leaves differences exact
    along_rows = running[cell:] - running[:-cell]
    sums = along_rows[corners]
    for row in range(1, cell):
        sums += along_rows[corners.add(widths, alpha=row)]
    return sums.long()
