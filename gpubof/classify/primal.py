"""The linear SVM for more vectors than a Gram matrix can serve.

Each class minimises ½‖w‖² + C·Σ max(0, 1 − y·(w·x + b))², which is liblinear's squared hinge with a
free bias. Sparse vectors on a CPU are solved by coordinate descent, whose time grows with C. L-BFGS
solves all other problems, and finishes any for which coordinate descent proves too slow.
"""

import numpy as np
import torch

from gpubof.classify import lbfgs
from gpubof.classify.calibration import HeldOut
from gpubof.classify.costs import COSTS, USUAL_COST, best_cost, merit
from gpubof.classify.design import DesignMatrix
from gpubof.classify.folds import ENOUGH, FOLDS, calibration_folds, folds_of
from gpubof.classify.scratch import Scratch
from gpubof.classify.sweeps import Sweeps
from gpubof.core.ragged import upload

TOLERANCE = 1e-3  # the share of a class's objective that may be left to gain
_ROUGH_TOLERANCE = 0.1  # which is close enough for a temperature
# L-BFGS ends well within its bound, so sweeps need a lower one to end as near the minimum.
_SWEEPS_TOLERANCE, _ROUGH_SWEEPS_TOLERANCE = 2e-5, 0.05
_MOST_SWEEPS = 800
_LEAST_SWEPT, _MOST_SWEPT = 1e-9, 1e4  # values of C, beyond which sweeps overflow or crawl
_NO_POINTS = np.arange(0)


def memory_needed(count: int, length: int, classes: int) -> int:
    """The bytes that the solver needs beside the training vectors."""
    return 4 * classes * (8 * count + (2 * lbfgs.HISTORY + 12) * length)


class PrimalSolver:
    """The SVMs of all classes. Each call of `solve` starts from the last solution.

    So points must be held out before they are learnt from, and never afterwards.
    """

    def __init__(
        self,
        scratch: Scratch,
        length: int,
        targets: torch.Tensor,
        classes: int,
        balanced: bool,
        seed: int,
    ) -> None:
        """`targets` are label indices or a label matrix."""
        self._matrix, self._targets = DesignMatrix(scratch, length), targets
        self._balanced, self._seed = balanced, seed
        self._weights = targets.new_zeros((classes, length + 1), dtype=torch.float32)
        self._sweeps = Sweeps(self._matrix, classes, seed) if scratch.sparse else None
        self._too_slow = _MOST_SWEPT  # the least C at which coordinate descent has given up

    def solution(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(classes, length) weights, and the biases."""
        return self._matrix.unscaled(self._weights)

    def choose_cost(self, max_steps: int) -> tuple[float, HeldOut | None]:
        """The C that does best on a held-out fifth, and its scores there, if any can be spared.

        Higher ones are tried while they gain.
        """
        truth = self._targets.cpu().numpy()
        held_out, merits = np.flatnonzero(folds_of(truth, self._seed) == 0), {}
        if not len(held_out):
            return USUAL_COST, None
        for C in COSTS:
            self.solve(C, max_steps, held_out)
            scores = self.scored(held_out).scores
            merits[C] = merit(truth[held_out], scores)
            if (best := best_cost(merits)) == C:
                start, best_scores = self._weights.clone(), scores
            if C >= USUAL_COST and best != C:
                break
        self._weights = start
        if self._sweeps and best != C:
            self._sweeps.restart()
        sample = np.random.default_rng(self._seed).permutation(len(held_out))[:ENOUGH]
        return best, HeldOut(held_out[sample], best_scores[sample])

    def held_out(self, C: float, max_steps: int) -> HeldOut | None:
        """The scores of one fold, if any can be spared, from rough SVMs that `solve` finishes."""
        if not (folds := calibration_folds(self._targets.cpu().numpy(), self._seed, FOLDS)):
            return None
        self.solve(C, max_steps, folds[0], rough=True)
        return self.scored(folds[0])

    def scored(self, points: np.ndarray) -> HeldOut:
        """The present solution's scores of some training points."""
        with self._matrix.between_passes():
            scores = self._matrix.scores(self._weights)
        return HeldOut(points, scores.T[upload(points, scores.device)].cpu().numpy())

    def solve(
        self,
        C: float,
        max_steps: int,
        held_out: np.ndarray = _NO_POINTS,
        rough: bool = False,
    ) -> int:
        """Learn from all points but those held out. Returns how many classes did not converge."""
        signs = self._signs(held_out)
        if self._sweeps and _LEAST_SWEPT <= C < self._too_slow:
            sweeps = min(max_steps, _MOST_SWEEPS)
            tolerance = _ROUGH_SWEEPS_TOLERANCE if rough else _SWEEPS_TOLERANCE
            converged = self._sweeps.solve(signs.numpy(), C, sweeps, tolerance)
            self._weights = self._matrix.centred(*map(torch.from_numpy, self._sweeps.solution()))
            if converged:
                return 0
            self._too_slow = C
        tolerance = _ROUGH_TOLERANCE if rough else TOLERANCE
        with self._matrix.between_passes():
            return lbfgs.minimise(self._matrix, self._weights, signs, C, max_steps, tolerance)

    def _signs(self, held_out: np.ndarray) -> torch.Tensor:
        """(classes, n) values of y·√weight, since a point's hinge is squared, or 0 if held out."""
        targets, device = self._targets, self._targets.device
        learnt = upload(np.isin(np.arange(len(targets)), held_out, invert=True), device)
        classes = torch.arange(len(self._weights), device=device)
        positive = targets.T.contiguous() if targets.ndim == 2 else classes[:, None] == targets
        if not self._balanced:
            return positive.float().mul_(2).sub_(1).mul_(learnt)
        count, members = learnt.sum(), (positive & learnt).sum(1, keepdim=True)
        above, below = ((count.float() / (2 * size)).sqrt() for size in (members, count - members))
        return torch.where(positive, above, -below).mul_(learnt)
