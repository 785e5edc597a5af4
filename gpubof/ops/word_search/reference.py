"""Nearest words by exhaustive search: FAISS on a CPU, and otherwise a matrix product."""

import torch

from gpubof.core.errors import UserError
from gpubof.ops.common.distances import FLOAT_EXACT, norm_shift, prepared, scores_against
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_ENTRIES = PerDevice(1 << 21, 1 << 28)  # of the descriptors that are converted together
_DISTANCES = PerDevice(1 << 20, 1 << 28)  # in one table


class WordSearch:
    """Finds the nearest of fixed words of any dtype."""

    def __init__(self, words: torch.Tensor) -> None:
        # Float words are centred, or a common offset would swamp float32's digits.
        self._mean = None if words.dtype == torch.uint8 else words.mean(0)
        self._shift = norm_shift(words)
        self._words, norms = self._prepare(words)
        self._scores = scores_against(self._words[None], norms[None])

    def _prepare(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        centred = vectors if self._mean is None else vectors - self._mean
        return prepared(centred, torch.promote_types(centred.dtype, torch.float32))

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        (count, width), device = descriptors.shape, descriptors.device
        use_faiss = descriptors.is_cpu and k == 1 and self._words.dtype == torch.float32
        search = self._with_faiss if use_faiss else self._with_torch
        indices = torch.empty((count, k), dtype=torch.int64, device=device)
        distances = torch.empty_like(indices, dtype=torch.float32)
        for part in slices(count, _ENTRIES.on(device) // width):
            indices[part], distances[part] = search(*self._prepare(descriptors[part]), k)
        return indices, distances

    def _with_faiss(
        self, values: torch.Tensor, norms: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        import faiss  # it brings an OpenMP runtime of its own, so only where it is used

        faiss.omp_set_num_threads(torch.get_num_threads())
        distances, indices = faiss.knn(values.numpy(), self._words.numpy(), k)
        if (indices < 0).any():  # its mark for a distance that is no number
            raise UserError("some descriptors or words contain NaN, infinity or huge numbers")
        if self._shift and distances.max() >= FLOAT_EXACT:  # FAISS may have rounded two to a tie
            return self._with_torch(values, norms, k)
        return torch.from_numpy(indices), torch.from_numpy(distances)

    def _with_torch(
        self, values: torch.Tensor, norms: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        indices = norms.new_empty((k, len(values)), dtype=torch.int64)
        lowest = norms.new_empty((k, len(values)))
        for part in slices(len(values), _DISTANCES.on(values.device) // len(self._words)):
            table = self._scores(values[None, part])[0]
            for place in range(k):  # unlike topk, min gives a tie to the lowest index
                if place:
                    table.scatter_(1, indices[place - 1, part, None], torch.inf)
                torch.min(table, 1, out=(lowest[place, part], indices[place, part]))
        if self._shift:
            norms = norms + 2 * self._shift
        return indices.T, lowest.add_(norms).clamp_(min=0).T
