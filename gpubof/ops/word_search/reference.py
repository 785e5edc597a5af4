"""Nearest words by exhaustive search: FAISS on a CPU, a matrix product elsewhere."""

import torch

from gpubof.core.errors import UserError
from gpubof.ops.common.distances import prepared, scores
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_BLOCK = PerDevice(1 << 20, 1 << 27)  # distances held at once


class WordSearch:
    def __init__(self, words: torch.Tensor) -> None:
        # Float words are centred, or a common offset would swamp float32's digits.
        self._mean = None if words.dtype == torch.uint8 else words.mean(0)
        self._words, self._norms = self._prepare(words)

    def _prepare(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        centred = vectors if self._mean is None else vectors - self._mean
        return prepared(centred, torch.promote_types(centred.dtype, torch.float32))

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        use_faiss = descriptors.is_cpu and k == 1 and self._words.dtype == torch.float32
        search = self._with_faiss if use_faiss else self._with_torch
        rows = 1 << 14 if use_faiss else _BLOCK.on(descriptors.device) // len(self._words)
        indices = torch.empty((len(descriptors), k), dtype=torch.int64, device=descriptors.device)
        distances = torch.empty_like(indices, dtype=torch.float32)
        for part in slices(len(descriptors), rows):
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
        return torch.from_numpy(indices), torch.from_numpy(distances)

    def _with_torch(
        self, values: torch.Tensor, norms: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        table = scores(values[None], self._words[None], self._norms[None])[0]
        found = []
        for _ in range(k):  # unlike topk, min gives a tie to the lowest index
            found.append(table.min(1, keepdim=True))
            table.scatter_(1, found[-1].indices, torch.inf)
        lowest, indices = (torch.cat(column, 1) for column in zip(*found, strict=True))
        return indices, (lowest + norms[:, None]).clamp_(min=0)
