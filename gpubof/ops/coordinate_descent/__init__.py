"""The linear SVM with a squared hinge on sparse vectors, by coordinate descent in the dual.

This is liblinear's method (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008), with three changes.
Sixteen classes share each visit to a vector, one to a lane. Every step goes past the minimum along
its coordinate, which saves about a quarter of the sweeps. The bias is free: it is penalised only
for moving within a sweep, which is the method of multipliers for the constraint Σ α·y = 0. A free
bias also lets the vectors be centred, and that is done without touching their zeros.

Each step depends on the last and is too small for a GPU, so there is only a CPU kernel. Other
devices use L-BFGS on matrix products.
"""

from typing import NamedTuple

import numpy as np
import torch

from gpubof.ops.gram.csr import CSR

MOST_CLASSES = 16


class Rows(NamedTuple):
    """Some of the training vectors x, and what the steps need to know of them and their mean μ."""

    matrix: CSR
    points: np.ndarray  # each row's index in the training set
    products: np.ndarray  # float32 of shape (rows, 2): x·μ and ‖x − μ‖²


def products_with(matrix: CSR, mean: np.ndarray) -> np.ndarray:
    """The `products` of `Rows`, for a float32 mean."""
    from gpubof.ops.coordinate_descent.cpu import products_with

    return products_with(matrix.indptr, matrix.indices, matrix.data, mean)


class Machines:
    """Up to 16 binary SVMs, which each minimise ½‖w‖² + C·Σ max(0, |y| − y·(w·x + b))².

    Parameters
    ----------
    classes, count : int
        The numbers of SVMs and of training vectors.
    mean : numpy.ndarray
        The mean training vector, as float32. The vectors should have lengths near 1.

    Attributes
    ----------
    signs : numpy.ndarray
        (count, classes) values of y, for the caller to fill in: ± the root of a point's weight, or
        0 to leave it out. Once a point has been learnt from, it must keep its sign.

    Examples
    --------
    >>> matrix = CSR(np.arange(3), np.arange(2, dtype=np.uint16), np.ones(2, np.float32), 2)
    >>> mean, both = np.full(2, 0.5, np.float32), np.arange(2)
    >>> rows, machines = Rows(matrix, both, products_with(matrix, mean)), Machines(1, 2, mean)
    >>> machines.signs[:, 0] = 1, -1
    >>> for _ in range(50):
    ...     gaps, objectives, _ = machines.sweep(rows, both, C=0.5)
    >>> machines.solution()[0].round(3).tolist(), round(float(objectives[0]), 3)
    ([[0.5, -0.5]], 0.5)
    """

    def __init__(self, classes: int, count: int, mean: np.ndarray) -> None:
        self._classes, self._mean = classes, mean
        self._mean_square = float(np.square(mean, dtype=np.float64).sum())
        # torch starts an array on a cache line, so that the lanes of a row fill exactly one.
        self._points, self._table, self._sums = (
            torch.zeros((*shape, MOST_CLASSES), dtype=torch.float32, device="cpu").numpy()
            for shape in ((count, 2), (len(mean),), (4,))
        )
        self.signs = self._points[:, 1, :classes]

    def sweep(
        self, rows: Rows, order: np.ndarray, C: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Take a step for each of these rows in turn, in all the SVMs.

        Returns
        -------
        gaps, objectives : numpy.ndarray
            (classes,) parts that these rows have in the duality gap, which bounds what is left to
            gain, and in the objective.
        near : numpy.ndarray
            Those of the rows that are within, or near, some SVM's margin.
        """
        from gpubof.ops.coordinate_descent.cpu import sweep

        matrix, near = rows.matrix, np.empty(len(order), bool)
        sweep(
            matrix.indptr, matrix.indices, matrix.data, rows.points, rows.products, order,
            self._mean_square, float(C), self._points, self._table, self._sums, near,
        )  # fmt: skip
        gaps, objectives = self._sums[2:, : self._classes].copy()
        return gaps, objectives, order[near]

    def solution(self) -> tuple[np.ndarray, np.ndarray]:
        """(classes, D) weights, and the biases."""
        totals, offsets = self._sums[:2, : self._classes]
        weights = self._table[:, : self._classes].T - totals[:, None] * self._mean
        return weights, offsets + totals * np.float32(self._mean_square)
