"""Compressed sparse rows: how sparse vectors are stored, whichever kernel works on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpubof.core.ragged import starts_of


@dataclass(frozen=True, eq=False)
class CSR:
    """A float32 matrix, under SciPy's names.

    Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the rising columns that the same span
    of `indices` gives.
    """

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    columns: int

    @classmethod
    def empty(cls, counts: np.ndarray, columns: int) -> Self:
        """Room for rows with these numbers of non-zero entries."""
        indptr = starts_of(counts)
        indices = np.empty(indptr[-1], _index_dtype(columns))
        return cls(indptr, indices, np.empty(indptr[-1], np.float32), columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.columns

    def __getitem__(self, rows: slice) -> Self:
        """Consecutive rows, which share this matrix's entries."""
        start, stop, _ = rows.indices(self.shape[0])
        indptr = self.indptr[start : stop + 1]
        span = slice(indptr[0], indptr[-1])
        return type(self)(indptr - indptr[0], self.indices[span], self.data[span], self.columns)

    def dense(self) -> np.ndarray:
        matrix = np.zeros(self.shape, np.float32)
        matrix[np.arange(len(matrix)).repeat(np.diff(self.indptr)), self.indices] = self.data
        return matrix

    def is_valid(self) -> bool:
        """Whether arrays from a file form a matrix. Kernels check no index, so they rely on it."""
        indptr, indices, data = arrays = self.indptr, self.indices, self.data
        if not (
            all(isinstance(array, np.ndarray) and array.ndim == 1 for array in arrays)
            and [a.dtype for a in arrays] == [np.int64, _index_dtype(self.columns), np.float32]
            and len(indptr)
            and indptr[0] == 0
            and indptr[-1] == len(indices) == len(data)
            and (indptr[:-1] <= indptr[1:]).all()
        ):
            return False
        restarts = np.flatnonzero(indices[1:] <= indices[:-1]) + 1
        return bool(
            np.isin(restarts, indptr).all()
            and indices.min(initial=0) >= 0
            and indices.max(initial=0) < self.columns
        )


def _index_dtype(columns: int) -> type:
    """Indices of two bytes make most models a quarter smaller."""
    return np.uint16 if columns <= 1 << 16 else np.int32
