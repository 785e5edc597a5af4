"""The squared hinge by L-BFGS, on any device.

Each class has its own history, but all share the two passes over the vectors that a step takes. The
scores of all points are kept, so the line search is exact and reads nothing.
"""

from collections import deque
from typing import NamedTuple

import torch

from gpubof.classify.design import DesignMatrix
from gpubof.core.ragged import indices_of

HISTORY = 8  # steps that L-BFGS remembers
_NEWTON_STEPS = 20


class _Update(NamedTuple):
    """One step of L-BFGS's history, with a row for each class."""

    step: torch.Tensor  # s, the change in the weights
    gradient_change: torch.Tensor  # y
    curvature: torch.Tensor  # s·y
    rho: torch.Tensor  # 1 / s·y


def _dots(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left * right).sum(1, keepdim=True)


def minimise(
    matrix: DesignMatrix,
    solution: torch.Tensor,
    signs: torch.Tensor,
    C: float,
    max_steps: int,
    tolerance: float,
) -> int:
    """Improve each class's row of weights in place, and count the classes that have not converged.

    A class is solved when ½‖gradient‖², which bounds what is left to gain, is at most `tolerance`
    times its objective. A point with the sign 0 is left out.
    """
    active = torch.arange(len(solution), device=solution.device)
    weights, slacks = solution.clone(), matrix.scores(solution).mul_(signs).neg_().add_(signs.abs())
    history: deque[_Update] = deque(maxlen=HISTORY)
    gradient = step = weights
    for done in range(max_steps + 1):
        hinges, previous = slacks.clamp(min=0), gradient
        gradient = matrix.weighted_sum(hinges * signs).mul_(-2 * C)
        gradient[:, :-1] += weights[:, :-1]
        if done:
            change = gradient - previous
            curvature = _dots(step, change)
            history.append(_Update(step, change, curvature, _ratio(1.0, curvature)))
        objectives = _dots(weights[:, :-1], weights[:, :-1]) / 2 + C * _dots(hinges, hinges)
        unsolved = indices_of((_dots(gradient, gradient) / 2 > tolerance * objectives)[:, 0])
        if not len(unsolved) or done == max_steps:
            break
        if len(unsolved) < len(active):
            active, signs, weights, slacks, gradient = (
                rows[unsolved] for rows in (active, signs, weights, slacks, gradient)
            )
            for _ in range(len(history)):  # one at a time, so that memory does not double
                history.append(_Update(*(rows[unsolved] for rows in history.popleft())))
        direction = _direction(gradient, history)
        changes = matrix.scores(direction).mul_(signs)
        step_sizes = _line_search(weights[:, :-1], direction[:, :-1], slacks, changes, C)
        step = direction.mul_(step_sizes)
        solution[active] = weights.add_(step)
        slacks.addcmul_(changes, step_sizes, value=-1)
    return len(unsolved)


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
