"""One-vs-all SVMs in the dual, on one Gram matrix. C is relative to its mean diagonal."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpubof.classify.calibration import HeldOut
from gpubof.classify.costs import COSTS, best_cost, merit
from gpubof.classify.folds import calibration_folds, folds_of
from gpubof.classify.labels import membership
from gpubof.ops.smo import TOLERANCE, optimise_dual
from gpubof.runtime.threads import thread_map

_WORK_PER_CALL = 1 << 26  # steps × points; Ctrl-C is noticed only between a kernel's calls
ROUGH_TOLERANCE = 0.05  # of a margin of 1, which is close enough for a temperature


class BinarySVM:
    """One class against the rest. A point with the sign 0 is held out: scored, but not learnt."""

    def __init__(
        self, gram: np.ndarray, signs: np.ndarray, balanced: bool, tolerance: float
    ) -> None:
        self._gram, self._tolerance = gram, tolerance
        self._signs = self._weighted_signs = signs.astype(np.float64)
        if balanced:
            positive, negative = (signs > 0).sum(), (signs < 0).sum()
            sizes = np.where(signs > 0, positive, negative)
            self._weighted_signs = signs * (positive + negative) / (2 * sizes)
        self._gradient = signs.astype(np.float32)
        self.coefficients = np.zeros(len(signs))
        self.bias = 0.0
        self.converged = False

    def solve(self, cost: float, max_steps: int) -> None:
        """Optimise from the present solution, whose cost must have been no higher."""
        bounds = self._weighted_signs * cost
        self.converged, self.bias = optimise_dual(
            self._gram, bounds, self.coefficients, self._gradient, max_steps, self._tolerance
        )

    def scores(self, points: np.ndarray) -> np.ndarray:
        """The decision values of these points of the Gram matrix."""
        return self._signs[points] - self._gradient[points] + self.bias


class DualSolver:
    """The SVMs of all classes, for label indices or a label matrix."""

    def __init__(
        self, gram: np.ndarray, targets: np.ndarray, classes: int, balanced: bool, max_steps: int
    ) -> None:
        self._gram, self._targets = gram, targets
        self._balanced, self._max_steps = balanced, max_steps
        self._signs = np.where(membership(targets, classes).T, np.int8(1), np.int8(-1))

    def train(self, C: float) -> list[BinarySVM]:
        """An SVM for each class."""
        return self._solve(self._machines(np.arange(0)), C)

    def choose_cost(self, seed: int) -> float:
        """The C whose SVMs do best on held-out points."""
        folds = folds_of(self._targets, seed)
        scores, scored = self.out_of_fold(folds, COSTS), folds >= 0
        return best_cost({C: merit(self._targets[scored], scores[C][scored]) for C in COSTS})

    def out_of_fold(
        self, folds: np.ndarray, costs: Sequence[float], tolerance: float = TOLERANCE
    ) -> dict[float, np.ndarray]:
        """For each C, (n, classes) scores from SVMs that have not learnt from the point's fold.

        A point whose fold is −1 is always learnt from, and has scores of 0.
        """
        scores = {C: np.zeros(self._signs.T.shape) for C in costs}
        for fold in np.unique(folds[folds >= 0]):
            points = np.flatnonzero(folds == fold)
            svms = self._machines(points, tolerance)
            for C in sorted(costs):  # each starts from the solution for the last
                scores[C][points] = _scores(self._solve(svms, C), points)
        return scores

    def held_out(self, C: float, trained: Sequence[BinarySVM], seed: int) -> HeldOut:
        """Out-of-fold scores. Where no point can be spared, those of the `trained` SVMs serve."""
        if not (folds := calibration_folds(self._targets, seed)):
            return HeldOut(points := np.arange(len(self._gram)), _scores(trained, points))
        machines = [self._machines(points, ROUGH_TOLERANCE) for points in folds]
        self._solve([svm for svms in machines for svm in svms], C)
        return HeldOut(np.concatenate(folds), np.concatenate([*map(_scores, machines, folds)]))

    def _machines(self, held_out: np.ndarray, tolerance: float = TOLERANCE) -> list[BinarySVM]:
        signs = self._signs.copy()
        signs[:, held_out] = 0
        return [BinarySVM(self._gram, row, self._balanced, tolerance) for row in signs]

    def _solve(self, svms: list[BinarySVM], C: float) -> list[BinarySVM]:
        cost = C / (float(self._gram.diagonal().mean()) or 1.0)
        unsolved, steps_left = svms, self._max_steps
        while unsolved and steps_left:
            steps = min(steps_left, max(1, _WORK_PER_CALL // len(self._gram)))
            thread_map(partial(BinarySVM.solve, cost=cost, max_steps=steps), unsolved)
            unsolved = [svm for svm in unsolved if not svm.converged]
            steps_left -= steps
        return svms


def _scores(svms: Sequence[BinarySVM], points: np.ndarray) -> np.ndarray:
    return np.stack([svm.scores(points) for svm in svms], 1)
