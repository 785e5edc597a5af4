"""Blocks that are plain matrices, on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from gpubof.core.ragged import upload
from gpubof.ops.gram import pair_sums, reference
from gpubof.ops.gram.block import Block
from gpubof.ops.gram.csr import CSR
from gpubof.ops.gram.reference import Term
from gpubof.runtime.devices import large_matrix
from gpubof.runtime.precision import full_precision


@dataclass(frozen=True, eq=False)
class Dense(Block):
    values: torch.Tensor

    single_threaded = False

    @classmethod
    def normalised(cls, vectors: torch.Tensor, norm: int = 0, power: float = 1.0) -> Self:
        return cls(reference.normalise(vectors, norm, power))

    @classmethod
    def restored(cls, matrix: torch.Tensor | CSR, device: torch.device) -> Self:
        values = torch.from_numpy(matrix.dense()) if isinstance(matrix, CSR) else matrix
        return cls(values.to(device))

    @staticmethod
    def export(blocks: list[Block], keep: np.ndarray) -> torch.Tensor:
        device = blocks[0].dense().device
        matrix, filled = large_matrix(int(keep.sum()), blocks[0].shape[1], device), 0
        while blocks:
            values = blocks.pop(0).dense()
            rows, keep = upload(np.flatnonzero(keep[: len(values)]), device), keep[len(values) :]
            torch.index_select(values, 0, rows, out=matrix[filled : filled + len(rows)])
            filled += len(rows)
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    @property
    def entries(self) -> int:
        return self.values.numel()

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def dense(self) -> torch.Tensor:
        return self.values

    def to_arrays(self) -> tuple[Sequence[np.ndarray], Callable[[Sequence[np.ndarray]], Self]]:
        cls, device = type(self), self.values.device
        array = self.values.contiguous().cpu().numpy()
        return [array], lambda arrays: cls(torch.from_numpy(arrays[0]).to(device))

    def own_sums(self, term: Term) -> torch.Tensor:
        return reference.own_sums(self.values, term)

    def pair_sums(self, other: Self, term: Term, backend: str) -> torch.Tensor:
        return pair_sums(self.values, other.values, term, backend)

    @full_precision()
    def times(self, table: torch.Tensor, columns: int) -> torch.Tensor:
        if 2 * columns > table.shape[1] and reference.suits_onednn(self.values, table.T):
            return reference.products(self.values, table.T)[:, :columns]
        return self.values @ table[:, :columns]

    @full_precision()
    def add_weighted(self, weights: torch.Tensor, table: torch.Tensor) -> None:
        table.addmm_(self.values.T, weights)
