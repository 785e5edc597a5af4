"""Every meeting of a term and an entry of its list is one element, in blocks of bounded size."""

import torch

from gpubof.core.ragged import offsets_of, owners_of
from gpubof.ops.common.bits import set_bits
from gpubof.ops.inverted_file.lists import MOST_PICTURES, Lists, Terms
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_MEETINGS = PerDevice(1 << 17, 1 << 25)


def vote(terms: Terms, lists: Lists, table: torch.Tensor) -> torch.Tensor:
    device, queries = table.device, len(terms.offsets) - 1
    firsts = lists.starts[terms.words].long()
    before = offsets_of(lists.starts[terms.words + 1] - firsts)
    bases = owners_of(terms.offsets, len(terms.words)) * lists.pictures
    scores = table.new_zeros(queries * lists.pictures)
    for block in slices(int(before[-1]), _MEETINGS.on(device)):
        meetings = torch.arange(block.start, block.stop, device=device)
        term = torch.searchsorted(before[1:], meetings, right=True)
        entry = meetings + (firsts - before[:-1])[term]
        differing = set_bits(terms.signatures[term] ^ lists.signatures[entry]).sum(1)
        rows = (lists.rows[entry] & MOST_PICTURES - 1).clamp(max=lists.pictures - 1)
        scores.index_add_(0, bases[term] + rows, terms.weights[term] * table[differing])
    return scores.view(queries, lists.pictures)
