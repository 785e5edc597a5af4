"""What each step of the primal solver's line search needs of all the training points."""

import torch


def sums(
    losses: torch.Tensor, changes: torch.Tensor, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's Σ h·change and Σ change², over the points where h = loss − length·change > 0.

    The first two are (rows, points), and `lengths` and the results (rows, 1).
    """
    hinges = torch.addcmul(losses, changes, lengths, value=-1).clamp_(min=0)
    falls = (hinges * changes).sum(1, keepdim=True)
    return falls, hinges.sign_().mul_(changes).square_().sum(1, keepdim=True)
