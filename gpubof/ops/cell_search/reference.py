"""Visits are sorted by cell and cut into groups, and each group is one of a batch of products."""

import torch

from gpubof.core.ragged import offsets_of
from gpubof.ops.common.distances import prepared, scores_against
from gpubof.ops.common.ranking import in_order
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_GROUP = 128  # visits to one cell that share a product
_DISTANCES = PerDevice(1 << 23, 1 << 29)  # in one table
_NO_KEY = 2**63 - 1


class CellSearch:
    """Finds the nearest of fixed words of any dtype."""

    def __init__(self, words: torch.Tensor, members: torch.Tensor) -> None:
        values, norms = prepared(words, torch.float32)
        self._members, self._words, self._norms = members, values[members], norms[members]

    def __call__(self, descriptors: torch.Tensor, cells: torch.Tensor, k: int) -> torch.Tensor:
        nearest = cells.new_empty((len(cells), k))
        rows = _DISTANCES.on(cells.device) // (cells.shape[1] * self._members.shape[1])
        for part in slices(len(cells), rows):
            nearest[part] = self._search(descriptors[part], cells[part], k)
        return nearest

    def _search(self, descriptors: torch.Tensor, cells: torch.Tensor, k: int) -> torch.Tensor:
        values = prepared(descriptors, torch.float32)[0]
        slots, group_cells = _grouped(cells.flatten(), len(self._members))
        visitors = slots.new_zeros(len(group_cells) * _GROUP)
        visitors[slots] = torch.arange(len(slots), device=slots.device) // cells.shape[1]
        visitors, members = visitors.view(-1, _GROUP), self._members[group_cells]
        table = scores_against(self._words[group_cells], self._norms[group_cells])(values[visitors])
        table.masked_fill_(members[:, None] < 0, torch.inf)
        keys = []
        for _ in range(k):  # unlike topk, min gives a tie to the lowest index
            scores, places = table.min(2)
            table.scatter_(2, places[..., None], torch.inf)
            key = in_order(scores.float()) << 32 | members.gather(1, places)
            key = torch.where(scores.isinf(), _NO_KEY, key)
            keys.append(key.flatten()[slots].view(cells.shape))
        best = torch.cat(keys, 1).topk(k, largest=False).values
        return torch.where(best == _NO_KEY, best[:, :1], best) & 0xFFFFFFFF


def _grouped(visited: torch.Tensor, cell_count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each visit's place in a row of groups, and each group's cell. Spare groups end the row."""
    device = visited.device
    ordered, order = visited.sort(stable=True)
    starts = torch.searchsorted(ordered, torch.arange(cell_count + 1, device=device))
    firsts = offsets_of(-(-starts.diff() // _GROUP))
    slots = torch.empty_like(order)
    slots[order] = (firsts * _GROUP - starts)[ordered] + torch.arange(len(order), device=device)
    groups = torch.arange(len(order) // _GROUP + min(cell_count, len(order)), device=device)
    return slots, torch.searchsorted(firsts[1:], groups, right=True).clamp(max=cell_count - 1)
