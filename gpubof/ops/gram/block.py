"""A block of vectors, in whichever layout its kernels work on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
import torch

from gpubof.ops.gram.csr import CSR
from gpubof.ops.gram.reference import Term

TABLE_COLUMNS = 32  # tables are padded to a multiple of this, so that kernels load whole registers


def padded_table(columns: torch.Tensor) -> torch.Tensor:
    """A contiguous copy with zero columns added, which any block can multiply by."""
    count, width = columns.shape
    table = columns.new_zeros((count, width + -width % TABLE_COLUMNS))
    table[:, :width] = columns
    return table


class Block(ABC):
    """n float32 vectors of D entries: the rows of a matrix X."""

    single_threaded: ClassVar[bool]  # if so, callers gain by working on several blocks at once

    @classmethod
    @abstractmethod
    def normalised(cls, vectors: torch.Tensor, norm: int = 0, power: float = 1.0) -> Self:
        """A copy of (n, D) vectors, normalised as `reference.normalise` says."""

    @classmethod
    @abstractmethod
    def restored(cls, matrix: torch.Tensor | CSR, device: torch.device) -> Self:
        """From what any kind of block has exported. It may share the matrix's memory."""

    @staticmethod
    @abstractmethod
    def export(blocks: list["Block"], keep: np.ndarray) -> torch.Tensor | CSR:
        """The blocks' vectors that a mask keeps, as one matrix that depends on no kernel's layout.

        The list is emptied on the way, so that the vectors are not held twice.
        """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def entries(self) -> int:
        """How many values are stored."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def dense(self) -> torch.Tensor:
        """X, which may share the block's memory."""

    @abstractmethod
    def to_arrays(self) -> tuple[Sequence[np.ndarray], Callable[[Sequence[np.ndarray]], Self]]:
        """Host arrays for a scratch file, and a function that makes the block from them again."""

    @abstractmethod
    def own_sums(self, term: Term) -> torch.Tensor:
        """(n,) sums of a term between each vector and itself."""

    @abstractmethod
    def pair_sums(self, other: Self, term: Term, backend: str) -> torch.Tensor:
        """(n, len(other)) sums of a term. Quickest with the smaller block as `other`."""

    @abstractmethod
    def times(self, table: torch.Tensor, columns: int) -> torch.Tensor:
        """X times the first `columns` of a padded table of D rows."""

    @abstractmethod
    def add_weighted(self, weights: torch.Tensor, table: torch.Tensor) -> None:
        """table += Xᵀ·weights, for padded tables of n rows (the weights) and of D rows."""
