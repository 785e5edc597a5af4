"""Approximate nearest words for large vocabularies, by a search in two levels.

The words are grouped into cells around a few centres. A descriptor is compared with the centres,
and then only with the words of the nearest cells. Both steps are exact for uint8 descriptors, so
every device finds the same words.
"""

import math
from dataclasses import replace

import torch

from gpubof.core.ragged import offsets_of, ranks_of
from gpubof.ops.cell_search import cell_search
from gpubof.ops.word_search import word_search
from gpubof.runtime.context import Context
from gpubof.runtime.progress import no_progress
from gpubof.runtime.threads import using_threads
from gpubof.vocabulary.kmeans import Vocabulary

_SAMPLES_A_CELL, _ROUNDS = 50, 10


def learn_cells(descriptors: torch.Tensor, words: int, context: Context) -> torch.Tensor:
    """The centres of the cells for that many words, whose number balances the two levels' work."""
    count = 2 * math.isqrt(words)
    sample = descriptors[:: max(1, len(descriptors) // (count * _SAMPLES_A_CELL))]
    context = replace(context, allow_spare_words=True, progress=no_progress)
    return Vocabulary(count, iterations=_ROUNDS).fit(sample, context).words_


class TwoLevelSearch:
    """Gives (n, d) descriptors their (n, k) nearest words among those of `probes` cells."""

    # The work is small. A stage prepares this under a lock, for which the other threads may wait.
    @using_threads(1)
    def __init__(self, words: torch.Tensor, centres: torch.Tensor, probes: int, backend: str):
        used, cells = word_search(centres, backend)(words, 1)[0][:, 0].unique(return_inverse=True)
        cells, order = cells.sort(stable=True)
        counts = torch.bincount(cells)
        members = cells.new_full((len(used), int(counts.max())), -1)
        members[cells, ranks_of(offsets_of(counts), cells)] = order
        self._probes = min(probes, len(used))
        self._nearest_cells = word_search(centres[used], backend)
        self._nearest_words = cell_search(words, members, backend)

    def __call__(self, descriptors: torch.Tensor, k: int) -> torch.Tensor:
        cells = self._nearest_cells(descriptors, self._probes)[0]
        return self._nearest_words(descriptors, cells, k)
