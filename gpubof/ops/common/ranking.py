"""Ranking the points of every image at once. A tie goes to the earlier point."""

import torch


def in_order(scores: torch.Tensor) -> torch.Tensor:
    """Integers of 32 bits, as int64, that sort as the float32 scores do."""
    bits = (scores + 0).view(torch.int32).long()  # adding 0 turns −0 into 0
    return torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def best_first(scores: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
    """The indices of float32 scores, image by image and from the highest down, in one sort."""
    return ((owners << 32) - in_order(scores)).argsort(stable=True)


def best_of_each(
    scores: torch.Tensor, owners: torch.Tensor, most: torch.Tensor | int | None
) -> torch.Tensor:
    """As `best_first`, but only each image's first `most`, which is one number or (n,) counts."""
    order = best_first(scores, owners)
    if most is None:
        return order
    owners = owners[order]
    ranks = torch.arange(len(owners), device=owners.device) - torch.searchsorted(owners, owners)
    return order[ranks < (most[owners] if torch.is_tensor(most) else min(most, len(order)))]
