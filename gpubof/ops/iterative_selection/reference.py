"""Iterative Keypoint Selection as batched pairwise-distance masks.

Each round takes the first block of every image's remaining points, settles that block from its own
mask, and drops every later point that a new representative covers.
"""

import torch

from gpubof.core.ragged import upload
from gpubof.ops.common.distances import is_compact, norm_shift, prepared, scores_against
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK = 128
_POINTS = PerDevice(1 << 14, 1 << 21)  # padded points in one group of images
_MOST_PADDING = PerDevice(2, 1 << 30)  # of an image, as a factor; a GPU prefers few groups
_FLOAT_ROUNDING = 1e-14  # what float64 may make of the distance between equal vectors


def iks(
    descriptors: torch.Tensor, offsets: torch.Tensor, order: torch.Tensor, limit: float
) -> torch.Tensor:
    device = descriptors.device
    kept = torch.zeros(len(descriptors) + 1, dtype=torch.bool, device=device)  # and a spare entry
    counts = offsets.diff().cpu().numpy()
    room = _POINTS.on(device)
    by_size = (-counts).argsort()[: (counts > 0).sum()]
    while len(by_size):
        longest = int(counts[by_size[0]])
        alike = _MOST_PADDING.on(device) * counts[by_size] > longest
        size = max(1, min(room // longest, int(alike.sum())))
        images, by_size = upload(by_size[:size], device), by_size[size:]
        places = offsets[images, None] + torch.arange(longest, device=device)
        alive = places < offsets[images + 1, None]
        _select(descriptors, order[places * alive], alive, limit, kept, room)
    return kept[:-1]


def _select(
    descriptors: torch.Tensor,
    points: torch.Tensor,
    alive: torch.Tensor,
    limit: float,
    kept: torch.Tensor,
    room: int,
) -> None:
    """`points` is (images, n) in visiting order, and `alive` tells them from padding."""
    tolerance = 0.0 if is_compact(descriptors) else _FLOAT_ROUNDING
    limit -= 2 * norm_shift(descriptors)

    def covers(head: torch.Tensor, head_norms: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        values, norms = prepared(descriptors[others], torch.float64)
        reach = limit - head_norms * (1 - tolerance)
        return scores_against(values, norms)(head) <= reach[..., None]

    while points.shape[1]:
        head, points = points[:, :_BLOCK], points[:, _BLOCK:]
        candidates, alive = alive[:, :_BLOCK], alive[:, _BLOCK:]
        values, norms = prepared(descriptors[head], torch.float64)
        chosen = settle(covers(values, norms, head).triu(1), candidates)
        kept.index_fill_(0, head.where(chosen, len(descriptors)).flatten(), True)
        for part in slices(points.shape[1], room):
            alive[:, part] &= ~(covers(values, norms, points[:, part]) & chosen[..., None]).any(1)
        survivors_first = (~alive).byte().argsort(dim=1, stable=True)[:, : int(alive.sum(1).max())]
        points, alive = points.gather(1, survivors_first), alive.gather(1, survivors_first)


def settle(covers_later: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    """The one set in which a candidate is chosen unless an earlier chosen one covers it.

    Each pass is right about at least one more candidate, and usually about most of them.
    """
    chosen = candidates
    while True:
        revised = candidates & ~(covers_later & chosen[..., None]).any(1)
        if torch.equal(revised, chosen):
            return chosen
        chosen = revised
