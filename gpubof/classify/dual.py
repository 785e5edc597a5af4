"""One-vs-all SVMs in the dual, on one Gram matrix. C is relative to its mean diagonal."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpubof.classify.costs import COSTS, FOLDS, best_cost, folds_of, mean_class_accuracy
from gpubof.ops.smo import optimise_dual
from gpubof.runtime.threads import thread_map

_WORK_PER_CALL = 1 << 26  # steps × points; Ctrl-C is noticed only between a kernel's calls


class BinarySVM:
    """One class against the rest. A point with the sign 0 is held out: scored, but not learnt."""

    def __init__(self, gram: np.ndarray, signs: np.ndarray) -> None:
        self._gram = gram
        self._signs = signs.astype(np.float64)
        self._gradient = signs.astype(np.float32)
        self.coefficients = np.zeros(len(signs))
        self.bias = 0.0
        self.converged = False

    def solve(self, cost: float, max_steps: int) -> None:
        """Optimise from the present solution, whose cost must have been no higher."""
        self.converged, self.bias = optimise_dual(
            self._gram, self._signs * cost, self.coefficients, self._gradient, max_steps
        )

    def scores(self) -> np.ndarray:
        """The decision value of every point of the Gram matrix."""
        return self._signs - self._gradient + self.bias


def train(gram: np.ndarray, label_indices: np.ndarray, C: float, max_steps: int) -> list[BinarySVM]:
    """An SVM for each class."""
    svms = _one_vs_all(gram, label_indices, np.zeros(len(label_indices), bool))
    _solve(svms, gram, C, max_steps)
    return svms


def cross_validate(gram: np.ndarray, label_indices: np.ndarray, max_steps: int, seed: int) -> float:
    """The C whose SVMs classify held-out points best."""
    folds = folds_of(label_indices, seed)
    predicted = {C: np.empty_like(label_indices) for C in COSTS}
    for fold in range(FOLDS):
        held_out = folds == fold
        svms = _one_vs_all(gram, label_indices, held_out)
        for C in COSTS if held_out.any() else ():
            _solve(svms, gram, C, max_steps)
            predicted[C][held_out] = np.argmax([svm.scores()[held_out] for svm in svms], 0)
    scored = folds >= 0
    truth = label_indices[scored]
    return best_cost({C: mean_class_accuracy(truth, predicted[C][scored]) for C in COSTS})


def _one_vs_all(
    gram: np.ndarray, label_indices: np.ndarray, held_out: np.ndarray
) -> list[BinarySVM]:
    classes = range(label_indices.max() + 1)
    return [BinarySVM(gram, np.where(label_indices == k, 1, -1) * ~held_out) for k in classes]


def _solve(svms: Sequence[BinarySVM], gram: np.ndarray, C: float, max_steps: int) -> None:
    cost = C / (float(gram.diagonal().mean()) or 1.0)
    while svms and max_steps:
        steps = min(max_steps, max(1, _WORK_PER_CALL // len(gram)))
        thread_map(partial(BinarySVM.solve, cost=cost, max_steps=steps), svms)
        svms = [svm for svm in svms if not svm.converged]
        max_steps -= steps
