"""The mixture's moments in torch."""

import torch

from gpubof.ops.common.segments import sum_by_bin

FAINTEST = 16.0  # a posterior under e⁻¹⁶ of a point's largest counts as 0


def add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor
) -> None:
    logits -= logits.amax(1, keepdim=True)  # first, or a huge logit would swallow FAINTEST
    posteriors = logits.masked_fill_(logits <= -FAINTEST, -torch.inf).softmax(1)
    rows, components = posteriors.nonzero().unbind(1)
    first, last = torch.stack(cells.aminmax()).tolist()
    touched = totals[first : last + 1].flatten(0, 1)
    bins = torch.add(components, cells[rows] - first, alpha=logits.shape[1])
    touched += sum_by_bin(terms, bins, len(touched), rows, posteriors[rows, components])
