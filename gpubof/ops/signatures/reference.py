"""Whole numbers add exactly in any order, so a scatter gives the same signs on every run."""

import torch

from gpubof.core.ragged import owners_of


def residual_signs(
    points: torch.Tensor, centres: torch.Tensor, rows: torch.Tensor, words: torch.Tensor,
    offsets: torch.Tensor,
) -> torch.Tensor:  # fmt: skip
    groups, counts = owners_of(offsets, len(rows)), offsets.diff().int()[:, None]
    places = torch.arange(32, dtype=torch.int32, device=points.device)
    columns = []
    for some_points, some_centres in zip(points.split(32, 1), centres.split(32, 1), strict=True):
        sums = (some_centres[words] * -counts).index_add_(0, groups, some_points[rows])
        columns.append(((sums > 0).int() << places).sum(1, dtype=torch.int32))
    return torch.stack(columns, 1)
