"""The linear SVM in the primal, for more vectors than a Gram matrix can serve.

Each class minimises ½‖w‖² + C·Σ max(0, 1 − y·(w·x + b))², as liblinear's primal solver does, by
its own L-BFGS; all classes share the two passes over the vectors that a step takes. The scores of
all points are kept, so the line search is exact and reads nothing. The bias is free, so it can be
measured from the mean vector, which rids the problem of its one very steep direction.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from gpubof.classify.blocks import weighted_sums
from gpubof.classify.calibration import HeldOut
from gpubof.classify.costs import COSTS, USUAL_COST, best_cost, merit
from gpubof.classify.folds import ENOUGH, FOLDS, calibration_folds, folds_of
from gpubof.classify.scratch import Scratch
from gpubof.core.ragged import indices_of, upload
from gpubof.ops.gram.block import padded_table
from gpubof.ops.gram.reference import PRODUCT
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices, thread_imap, using_threads

Result = TypeVar("Result")

# A class is solved when ½‖gradient‖², which bounds what is left to gain, is under this share of its
# objective.
TOLERANCE = 1e-3
_ROUGH_TOLERANCE = 0.1  # which is close enough for a temperature
_HISTORY = 8  # steps that L-BFGS remembers
_GROUPS = 32  # blocks are summed in fixed groups, so that results do not depend on the threads
_LENGTH_A_BLOCK = 1 << 13  # each group fills a table, so longer vectors get larger groups
_BIAS_ENTRY = 0.1  # the constant entry that carries the bias, beside vectors of unit length
_NEWTON_STEPS = 20
_NO_POINTS = np.arange(0)


def memory_needed(count: int, length: int, classes: int) -> int:
    """The bytes that the solver needs beside the training vectors."""
    return 4 * classes * (8 * count + (2 * _HISTORY + 12) * length)


class _Update(NamedTuple):
    """One step of L-BFGS's history, with a row for each class."""

    step: torch.Tensor  # s, the change in the weights
    gradient_change: torch.Tensor  # y
    curvature: torch.Tensor  # s·y
    rho: torch.Tensor  # 1 / s·y


def _dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum(1, keepdim=True)


class _DesignMatrix:
    """The matrix X: centred training vectors, at a mean length of 1, and the bias's entry."""

    def __init__(self, scratch: Scratch, length: int) -> None:
        self._scratch, self._length = scratch, length
        self.count = scratch.spans[-1].stop
        blocks, fewest = len(scratch.spans), min(1 + length // _LENGTH_A_BLOCK, 4)
        self._groups = slices(blocks, max(fewest, blocks // _GROUPS))
        self._threads = torch.get_num_threads()
        factors = torch.ones((1, self.count), dtype=torch.float32, device=scratch.device)
        self._mean = self._stored_sum(factors)[0] / self.count
        squares = self._each(lambda indices: [scratch[i].own_sums(PRODUCT) for i in indices])
        mean_square = float(torch.cat([part for parts in squares for part in parts]).mean())
        self._scale = (mean_square or 1.0) ** -0.5

    @full_precision()
    def unscaled(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights and biases that give the same scores to vectors as they are stored."""
        unscaled = weights[:, :-1] * self._scale
        return unscaled, weights[:, -1] * _BIAS_ENTRY - unscaled @ self._mean

    def scores(self, weights: torch.Tensor) -> torch.Tensor:
        """weights·Xᵀ."""
        unscaled, biases = self.unscaled(weights)
        table, scores = padded_table(unscaled.T), weights.new_empty((len(weights), self.count))

        def fill(indices: range) -> None:
            for index in indices:
                products = self._scratch[index].times(table, len(weights))
                scores[:, self._scratch.spans[index]] = products.T

        deque(self._each(fill), 0)
        return scores.add_(biases[:, None])

    def weighted_sum(self, factors: torch.Tensor) -> torch.Tensor:
        """factors·X."""
        totals = factors.sum(1, keepdim=True)
        centred = (self._stored_sum(factors) - totals * self._mean) * self._scale
        return torch.cat([centred, totals * _BIAS_ENTRY], 1)

    def _stored_sum(self, factors: torch.Tensor) -> torch.Tensor:
        """As `weighted_sum`, of the vectors as they are stored."""

        def add_up(indices: range) -> torch.Tensor:
            first, last = (self._scratch.spans[index] for index in (indices[0], indices[-1]))
            blocks = (self._scratch[index] for index in indices)
            return weighted_sums(blocks, factors.T[first.start : last.stop], self._length)

        tables = self._each(add_up)
        total = next(tables)
        for table in tables:
            total += table
        return total.T[: len(factors)].contiguous()

    def _each(self, work: Callable[[range], Result]) -> Iterator[Result]:
        groups = [range(group.start, group.stop) for group in self._groups]
        if not self._threaded:
            yield from map(work, groups)
            return
        with using_threads(self._threads):
            yield from thread_imap(work, groups)

    @property
    def _threaded(self) -> bool:
        return self._scratch.device.type == "cpu" and len(self._groups) > 1

    def between_passes(self) -> AbstractContextManager[object]:
        """Give torch one thread, since its idle ones would spin on the cores that a pass needs."""
        return using_threads(1) if self._threaded else nullcontext()


class PrimalSolver:
    """The SVMs of all classes. Each call of `solve` starts from the last solution."""

    def __init__(
        self, scratch: Scratch, length: int, targets: torch.Tensor, classes: int, balanced: bool
    ) -> None:
        """`targets` are label indices or a label matrix."""
        self._matrix, self._targets = _DesignMatrix(scratch, length), targets
        self._balanced = balanced
        self._weights = targets.new_zeros((classes, length + 1), dtype=torch.float32)
        self._scores = self._weights.new_zeros((classes, len(targets)))
        self.unconverged, self._steps = classes, 0

    def solution(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(classes, length) weights, and the biases."""
        return self._matrix.unscaled(self._weights)

    def choose_cost(self, max_steps: int, seed: int) -> tuple[float, HeldOut]:
        """The C that does best on a held-out fifth, and its scores there.

        Higher ones are tried while they gain.
        """
        truth = self._targets.cpu().numpy()
        held_out, merits = np.flatnonzero(folds_of(truth, seed) == 0), {}
        for C in COSTS:
            self.solve(C, max_steps, held_out)
            merits[C] = merit(truth[held_out], self._scores_of(held_out))
            if (best := best_cost(merits)) == C:
                start = self._weights.clone(), self._scores.clone()
            if C >= USUAL_COST and best != C:
                break
        self._weights, self._scores = start
        return best, self._scored(np.random.default_rng(seed).permutation(held_out)[:ENOUGH])

    def held_out(self, C: float, seed: int) -> HeldOut:
        """The scores of one fold, from rough SVMs that replace the solution."""
        folds = calibration_folds(self._targets.cpu().numpy(), seed, FOLDS)
        if not folds:
            return self._scored(_NO_POINTS)
        # The solution has learnt from these points, and a rough search would not forget them.
        self._weights.zero_()
        self._scores.zero_()
        self.solve(C, max(1, self._steps * 2 // 3), folds[0], _ROUGH_TOLERANCE)
        return self._scored(folds[0])

    def solve(
        self,
        C: float,
        max_steps: int,
        held_out: np.ndarray = _NO_POINTS,
        tolerance: float = TOLERANCE,
    ) -> None:
        """Minimise every class's objective, over all points but those held out."""
        with self._matrix.between_passes():
            self._descend(C, max_steps, held_out, tolerance)
            self._scores = self._matrix.scores(self._weights)

    def _scores_of(self, points: np.ndarray) -> np.ndarray:
        return self._scores.T[upload(points, self._scores.device)].cpu().numpy()

    def _scored(self, held_out: np.ndarray) -> HeldOut:
        """Where no point could be spared, the training points' own scores serve."""
        points = held_out if len(held_out) else np.arange(self._matrix.count)
        return HeldOut(points, self._scores_of(points))

    def _signs(self, held_out: torch.Tensor) -> torch.Tensor:
        """(classes, n) values of y·√weight, since a point's hinge is squared."""
        targets, classes = self._targets, torch.arange(len(self._weights), device=held_out.device)
        positive = targets.T.contiguous() if targets.ndim == 2 else classes[:, None] == targets
        if not self._balanced:
            return positive.float().mul_(2).sub_(1)
        count, members = (~held_out).sum(), (positive & ~held_out).sum(1, keepdim=True)
        above, below = ((count.float() / (2 * size)).sqrt() for size in (members, count - members))
        return torch.where(positive, above, -below)

    def _descend(self, C: float, max_steps: int, held_out: np.ndarray, tolerance: float) -> None:
        active = torch.arange(len(self._weights), device=self._weights.device)
        mask = np.isin(np.arange(self._matrix.count), held_out)
        signs = self._signs(left_out := upload(mask, active.device))
        weights, slacks = self._weights.clone(), signs.abs().sub_(signs * self._scores)
        slacks.masked_fill_(left_out, -torch.inf)
        history: deque[_Update] = deque(maxlen=_HISTORY)
        gradient = step = weights
        for done in range(max_steps + 1):
            hinges, previous = slacks.clamp(min=0), gradient
            gradient = self._matrix.weighted_sum(hinges * signs).mul_(-2 * C)
            gradient[:, :-1] += weights[:, :-1]
            if done:
                change = gradient - previous
                curvature = _dots(step, change)
                history.append(_Update(step, change, curvature, _ratio(1.0, curvature)))
            objectives = _dots(weights[:, :-1], weights[:, :-1]) / 2 + C * _dots(hinges, hinges)
            unsolved = indices_of((_dots(gradient, gradient) / 2 > tolerance * objectives)[:, 0])
            self.unconverged, self._steps = len(unsolved), done
            if not self.unconverged or done == max_steps:
                break
            if self.unconverged < len(active):
                active, signs, weights, slacks, gradient = (
                    rows[unsolved] for rows in (active, signs, weights, slacks, gradient)
                )
                for _ in range(len(history)):  # one at a time, so that memory does not double
                    history.append(_Update(*(rows[unsolved] for rows in history.popleft())))
            direction = _direction(gradient, history)
            changes = self._matrix.scores(direction).mul_(signs)
            step_sizes = _line_search(weights[:, :-1], direction[:, :-1], slacks, changes, C)
            step = direction.mul_(step_sizes)
            self._weights[active] = weights.add_(step)
            slacks.addcmul_(changes, step_sizes, value=-1)


def _direction(gradient: torch.Tensor, history: deque[_Update]) -> torch.Tensor:
    """L-BFGS's two loops (Nocedal and Wright, algorithm 7.4), for every row at once."""
    direction, alphas = -gradient, []
    for update in reversed(history):
        alphas.append(update.rho * _dots(update.step, direction))
        direction.addcmul_(update.gradient_change, alphas[-1], value=-1)
    if history:
        last = history[-1]
        scale = _ratio(last.curvature, _dots(last.gradient_change, last.gradient_change))
        direction *= torch.where(scale > 0, scale, 1)
    for update, alpha in zip(history, reversed(alphas), strict=True):
        beta = update.rho * _dots(update.gradient_change, direction)
        direction.addcmul_(update.step, alpha - beta)
    return direction


def _ratio(numerator: torch.Tensor | float, denominator: torch.Tensor) -> torch.Tensor:
    return torch.where(denominator > 1e-30, numerator / denominator, 0)


def _line_search(
    weights: torch.Tensor,
    direction: torch.Tensor,
    slacks: torch.Tensor,
    changes: torch.Tensor,
    C: float,
) -> torch.Tensor:
    """Each row's best step size, by Newton's method within a bracket.

    A step of size t lowers each point's slack by t times its change, so the objective's slope is
    piecewise linear in t.
    """
    penalty_slope, penalty_curvature = _dots(weights, direction), _dots(direction, direction)
    sizes, hinges, squares = torch.ones_like(penalty_slope), torch.empty_like(slacks), changes**2
    low, high = torch.zeros_like(sizes), torch.full_like(sizes, torch.inf)
    for _ in range(_NEWTON_STEPS):
        torch.addcmul(slacks, changes, sizes, value=-1, out=hinges).clamp_(min=0)
        slope = penalty_slope + sizes * penalty_curvature - 2 * C * _dots(hinges, changes)
        curvature = penalty_curvature + 2 * C * hinges.sign_().mul_(squares).sum(1, keepdim=True)
        newton = sizes - _ratio(slope, curvature)
        low, high = torch.where(slope < 0, sizes, low), torch.where(slope > 0, sizes, high)
        previous = sizes
        sizes = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if ((sizes - previous).abs() <= 0.01 * sizes).all():
            break
    return sizes
