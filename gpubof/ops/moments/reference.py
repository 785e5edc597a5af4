"""The mixture's moments in torch."""

import torch

from gpubof.ops.common.segments import row_blocks, sum_by_bin
from gpubof.runtime.precision import full_precision

FAINTEST = 16.0  # a posterior under e⁻¹⁶ of a point's largest counts as 0


def powers_of(points: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
    """(N, 1 + 2d) values of 1, x and x² for the standardised points."""
    x = (points - centre).div_(spread)
    return torch.cat([torch.ones_like(x[:, :1]), x, x.square()], 1)


@full_precision()
def sum_moments(
    points: torch.Tensor, centre: torch.Tensor, spread: torch.Tensor, factors: torch.Tensor,
    cells: torch.Tensor, cell_count: int,
) -> torch.Tensor:  # fmt: skip
    totals = factors.new_zeros((cell_count, *factors.shape))
    for part in row_blocks(points, sum(factors.shape)):
        terms = powers_of(points[part], centre, spread)
        _add_moments(totals, terms, terms @ factors.T, cells[part])
    return totals


def _add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor
) -> None:
    logits -= logits.amax(1, keepdim=True)  # first, or a huge logit would swallow FAINTEST
    posteriors = logits.masked_fill_(logits <= -FAINTEST, -torch.inf).softmax(1)
    rows, components = posteriors.nonzero().unbind(1)
    first, last = torch.stack(cells.aminmax()).tolist()
    touched = totals[first : last + 1].flatten(0, 1)
    bins = torch.add(components, cells[rows] - first, alpha=logits.shape[1])
    touched += sum_by_bin(terms, bins, len(touched), rows, posteriors[rows, components])
