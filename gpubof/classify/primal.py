"""The linear SVM in the primal, for more vectors than a Gram matrix can serve.

Each class minimises ½‖w‖² + C·Σ max(0, 1 − y·(w·x + b))², as liblinear's primal solver does, by
its own L-BFGS; all classes share the two passes over the vectors that a step takes. The scores of
all points are kept, so the line search is exact and reads nothing. The bias is free, so it can be
measured from the mean vector, which rids the problem of its one very steep direction.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch

from gpubof.classify.blocks import weighted_sums, widened
from gpubof.classify.costs import COSTS, USUAL_COST, best_cost, folds_of, mean_class_accuracy
from gpubof.classify.scratch import Scratch
from gpubof.ops.backends import form_of
from gpubof.ops.gram.reference import PRODUCT
from gpubof.runtime.devices import require_memory
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices, thread_imap

Result = TypeVar("Result")

TOLERANCE = 1e-3  # of ½‖gradient‖², which bounds the way left to the minimum, over the objective
_HISTORY = 8
_GROUPS = 32  # of blocks; fixed, so that sums do not depend on the number of threads
_LENGTH_A_BLOCK = 1 << 13  # each group fills a table of its own, and a long one needs more blocks
_BIAS_ENTRY = 0.1  # the constant entry that carries the bias, beside vectors of unit length
_NEWTON_STEPS = 20


def _dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum(1, keepdim=True)


class _Vectors:
    """The matrix X: centred training vectors, at a mean length of 1, and the bias's entry."""

    def __init__(self, scratch: Scratch, length: int) -> None:
        self._scratch, self._length = scratch, length
        self.count = scratch.spans[-1].stop
        blocks, fewest = len(scratch.spans), min(1 + length // _LENGTH_A_BLOCK, 4)
        self._groups = slices(blocks, max(fewest, blocks // _GROUPS))
        shares = torch.ones((1, self.count), dtype=torch.float32, device=scratch.device)
        self._mean = self._weighted_sums(shares)[0] / self.count
        squares = self._each(lambda indices: [scratch[i].own_sums(PRODUCT) for i in indices])
        mean_square = float(torch.cat([part for parts in squares for part in parts]).mean())
        self._scale = (mean_square or 1.0) ** -0.5

    @full_precision()
    def plain(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights and biases that give the same scores to vectors as they are stored."""
        plain = weights[:, :-1] * self._scale
        return plain, weights[:, -1] * _BIAS_ENTRY - plain @ self._mean

    def scores(self, weights: torch.Tensor) -> torch.Tensor:
        """weights·Xᵀ."""
        plain, biases = self.plain(weights)
        table, scores = widened(plain.T), weights.new_empty((len(weights), self.count))

        def fill(indices: range) -> None:
            for index in indices:
                products = self._scratch[index].times(table, len(weights))
                scores[:, self._scratch.spans[index]] = products.T

        deque(self._each(fill), 0)
        return scores.add_(biases[:, None])

    def combine(self, shares: torch.Tensor) -> torch.Tensor:
        """shares·X."""
        totals = shares.sum(1, keepdim=True)
        centred = (self._weighted_sums(shares) - totals * self._mean) * self._scale
        return torch.cat([centred, totals * _BIAS_ENTRY], 1)

    def _weighted_sums(self, shares: torch.Tensor) -> torch.Tensor:
        def add_up(indices: range) -> torch.Tensor:
            first, last = (self._scratch.spans[index] for index in (indices[0], indices[-1]))
            blocks = (self._scratch[index] for index in indices)
            return weighted_sums(blocks, shares.T[first.start : last.stop], self._length)

        tables = self._each(add_up)
        total = next(tables)
        for table in tables:
            total += table
        return total.T[: len(shares)].contiguous()

    def _each(self, work: Callable[[range], Result]) -> Iterator[Result]:
        groups = [range(group.start, group.stop) for group in self._groups]
        return (thread_imap if self._scratch.device.type == "cpu" else map)(work, groups)


class Primal:
    """All classes' machines. Each call of `solve` starts from the last solution."""

    def __init__(self, scratch: Scratch, length: int, numbers: torch.Tensor, backend: str) -> None:
        classes = int(numbers.max()) + 1
        size = 4 * classes * (8 * len(numbers) + (2 * _HISTORY + 12) * length)
        what = f"An SVM on {len(numbers):,} images of {classes:,} classes"
        require_memory(what, size, numbers.device, "Use fewer images, classes or words.")
        self._vectors, self._numbers, self._backend = _Vectors(scratch, length), numbers, backend
        self._weights = numbers.new_zeros((classes, length + 1), dtype=torch.float32)
        self._scores = self._weights.new_zeros((classes, len(numbers)))
        self.unconverged = classes

    def solution(self) -> tuple[torch.Tensor, torch.Tensor]:
        """(classes, length) weights, and the biases."""
        return self._vectors.plain(self._weights)

    def hold_out(self, most_steps: int, seed: int) -> float:
        """The C that does best on a fifth of the points. Higher ones are tried while they gain."""
        numbers = self._numbers.cpu().numpy()
        held, accuracies = folds_of(numbers, seed) == 0, {}
        for C in COSTS:
            self.solve(C, most_steps, held)
            predicted = self._scores.argmax(0).cpu().numpy()
            accuracies[C] = mean_class_accuracy(numbers[held], predicted[held])
            if (best := best_cost(accuracies)) == C:
                start = self._weights.clone(), self._scores.clone()
            if C >= USUAL_COST and best != C:
                break
        self._weights, self._scores = start
        return best

    def solve(self, C: float, most_steps: int, held: np.ndarray | None = None) -> None:
        live = torch.arange(len(self._weights), device=self._weights.device)
        signs = (live[:, None] == self._numbers).float().mul_(2).sub_(1)
        weights, losses = self._weights.clone(), 1 - signs * self._scores  # before the hinge
        if held is not None:
            losses[:, torch.from_numpy(held).to(live.device)] = -torch.inf
        history: deque[tuple[torch.Tensor, torch.Tensor]] = deque(maxlen=_HISTORY)
        gradient = move = weights
        for step in range(most_steps + 1):
            hinges, before = losses.clamp(min=0), gradient
            gradient = self._vectors.combine(hinges * signs).mul_(-2 * C)
            gradient[:, :-1] += weights[:, :-1]
            if step:
                history.append((move, gradient - before))
            objectives = _dots(weights[:, :-1], weights[:, :-1]) / 2 + C * _dots(hinges, hinges)
            going = (_dots(gradient, gradient) / 2 > TOLERANCE * objectives)[:, 0]
            self.unconverged = int(going.sum())
            if not self.unconverged or step == most_steps:
                break
            if self.unconverged < len(live):
                live, signs, weights, losses, gradient = (
                    rows[going] for rows in (live, signs, weights, losses, gradient)
                )
                for _ in range(len(history)):
                    moved, turned = history.popleft()
                    history.append((moved[going], turned[going]))
            direction = _direction(gradient, history)
            changes = self._vectors.scores(direction).mul_(signs)
            lengths = _line_search(
                weights[:, :-1], direction[:, :-1], losses, changes, C, self._backend
            )
            move = direction.mul_(lengths)
            self._weights[live] = weights.add_(move)
            losses.addcmul_(changes, lengths, value=-1)
        self._scores = self._vectors.scores(self._weights)


def _direction(
    gradient: torch.Tensor, history: deque[tuple[torch.Tensor, torch.Tensor]]
) -> torch.Tensor:
    """L-BFGS's two loops (Nocedal and Wright, algorithm 7.4), for every row at once."""
    direction, shares = -gradient, []
    for moved, turned in reversed(history):
        inverse = _ratio(1.0, _dots(moved, turned))
        shares.append((inverse, inverse * _dots(moved, direction)))
        direction.addcmul_(turned, shares[-1][1], value=-1)
    if history:
        moved, turned = history[-1]
        scale = _ratio(_dots(moved, turned), _dots(turned, turned))
        direction *= torch.where(scale > 0, scale, 1)
    for (moved, turned), (inverse, share) in zip(history, reversed(shares), strict=True):
        direction.addcmul_(moved, share - inverse * _dots(turned, direction))
    return direction


def _ratio(top: torch.Tensor | float, bottom: torch.Tensor) -> torch.Tensor:
    return torch.where(bottom > 1e-30, top / bottom, 0)


def _line_search(
    weights: torch.Tensor,
    direction: torch.Tensor,
    losses: torch.Tensor,
    changes: torch.Tensor,
    C: float,
    backend: str,
) -> torch.Tensor:
    """Each row's best step. The slope rises in straight pieces: Newton's method, in a bracket."""
    first_slope, first_bend = _dots(weights, direction), _dots(direction, direction)
    lengths, sums = torch.ones_like(first_slope), form_of("hinge_sums", losses.device, backend).sums
    low, high = torch.zeros_like(lengths), torch.full_like(lengths, torch.inf)
    for _ in range(_NEWTON_STEPS):
        fall, bend = sums(losses, changes, lengths)
        slope = first_slope + lengths * first_bend - 2 * C * fall
        newton = lengths - _ratio(slope, first_bend + 2 * C * bend)
        low, high = torch.where(slope < 0, lengths, low), torch.where(slope > 0, lengths, high)
        before = lengths
        lengths = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if ((lengths - before).abs() <= 0.01 * lengths).all():
            break
    return lengths
