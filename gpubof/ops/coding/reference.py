"""The encoders' arithmetic in torch: the reference, and the form that runs on CUDA.

No sum here uses float atomics, so each is the same on every run.
"""

import torch
from torch.nn.functional import embedding_bag

from gpubof.ops.common.distances import is_compact
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices

CENTRE = 128  # the zero point of projected 8-bit points
LEAST_SUM = 1e-30  # keeps a word without points at zero
FAINTEST = 16.0  # a posterior under e⁻¹⁶ of a point's largest counts as 0
_BLOCK = PerDevice(1 << 19, 1 << 27)  # entries of an intermediate


def blocks(values: torch.Tensor, entries_a_row: int) -> list[slice]:
    """Runs of rows whose intermediates fit a CPU's cache, or fill a GPU."""
    return slices(len(values), _BLOCK.on(values.device) // entries_a_row)


def _sum_by_bin(
    values: torch.Tensor, bins: torch.Tensor, count: int,
    rows: torch.Tensor | None = None, weights: torch.Tensor | None = None,
) -> torch.Tensor:  # fmt: skip
    """(count, d): entry i adds `weights[i] · values[rows[i]]` to the row `bins[i]`, in order."""
    ordered, order = bins.sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(count, device=bins.device))
    return embedding_bag(
        order if rows is None else rows[order], values, starts, mode="sum",
        per_sample_weights=None if weights is None else weights[order],
    )  # fmt: skip


@full_precision()
def project(
    descriptors: torch.Tensor, mean: torch.Tensor, axes: torch.Tensor, floor: float, unit: float,
    appended: torch.Tensor, points: torch.Tensor,
) -> None:  # fmt: skip
    """Fill `points` with unit·y/√(‖y‖² + floor) for y = axes·(x − mean), and then `appended`.

    8-bit descriptors with whole-numbered means and axes give the same points on every device.
    """
    for part in blocks(descriptors, descriptors.shape[1]):
        centred = descriptors[part] - mean
        if centred.is_cuda and is_compact(descriptors):
            turned = torch.mm(centred.half(), axes.half().T, out_dtype=torch.float32)
        else:
            turned = centred @ axes.T
        lengths = turned.double().square_().sum(1, keepdim=True).add_(floor).sqrt_()
        turned *= lengths.reciprocal_().mul_(unit).float()
        joined = torch.cat([turned, appended[part]], 1)
        points[part] = joined.round_().add_(CENTRE) if points.dtype == torch.uint8 else joined


def sum_residuals(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, cells: torch.Tensor,
    cell_count: int,
) -> torch.Tensor:  # fmt: skip
    """(cells, K, d) float32 sums of point − word, in a point's cell, for its (n, k) nearest."""
    sums = points.new_zeros((cell_count * len(words), words.shape[1]), dtype=torch.float32)
    for chosen in nearest.T.contiguous():
        residuals = words.float().neg().index_select(0, chosen).add_(points)
        sums += _sum_by_bin(residuals, torch.add(chosen, cells, alpha=len(words)), len(sums))
    return sums.view(cell_count, *words.shape)


def unit_roots(width: int, sums: torch.Tensor, weight: float, out: torch.Tensor) -> None:
    """Signed square roots of (images, cells, K · width) sums, each word's at length `weight`."""
    residuals = sums.unflatten(-1, (-1, width))
    magnitudes = residuals.abs()
    magnitudes /= magnitudes.sum(-1, keepdim=True).clamp_(min=LEAST_SUM)
    torch.mul(magnitudes.sqrt_().copysign_(residuals).flatten(-2), weight, out=out)


def add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor
) -> None:
    """Add each point's terms, times its softmax of (n, K) logits, to its cell of (cells, K, d)."""
    logits -= logits.amax(1, keepdim=True)  # first, or a huge logit would swallow FAINTEST
    posteriors = logits.masked_fill_(logits <= -FAINTEST, -torch.inf).softmax(1)
    rows, components = posteriors.nonzero().unbind(1)
    first, last = torch.stack(cells.aminmax()).tolist()
    touched = totals[first : last + 1].flatten(0, 1)
    bins = torch.add(components, cells[rows] - first, alpha=logits.shape[1])
    touched += _sum_by_bin(terms, bins, len(touched), rows, posteriors[rows, components])


@full_precision()
def local_codes(
    points: torch.Tensor, words: torch.Tensor, nearest: torch.Tensor, ridge: float
) -> torch.Tensor:
    """(n, k) c ∝ (C + ridge·trace(C)·I)⁻¹·1, summing to 1, for C = Z·Zᵀ and Z = words − point."""
    codes, k = torch.empty_like(nearest, dtype=torch.float32), nearest.shape[1]
    words = words.float()
    for part in blocks(points, k * max(k, points.shape[1])):
        shifted = words[nearest[part]].sub_(points[part, None])
        system = (shifted @ shifted.mT).double()
        diagonal = system.diagonal(dim1=1, dim2=2)
        trace = diagonal.sum(1, keepdim=True)
        diagonal += torch.where(trace > 0, ridge * trace, 1)
        solved = torch.linalg.solve_ex(system, torch.ones_like(system[:, :, :1]))[0][:, :, 0]
        codes[part] = solved / solved.sum(1, keepdim=True)
    return codes
