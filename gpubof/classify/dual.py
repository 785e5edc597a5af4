"""One-vs-all machines on one Gram matrix. C is relative to its mean diagonal."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpubof.classify.costs import COSTS, FOLDS, best_cost, folds_of, mean_class_accuracy
from gpubof.classify.smo import Machine
from gpubof.runtime.threads import thread_map

_WORK_A_TURN = 1 << 26  # steps × points, between chances to be interrupted


def train(gram: np.ndarray, numbers: np.ndarray, C: float, most_steps: int) -> list[Machine]:
    machines = _machines(gram, numbers, np.zeros(len(numbers), bool))
    _solve(machines, gram, C, most_steps)
    return machines


def cross_validate(gram: np.ndarray, numbers: np.ndarray, most_steps: int, seed: int) -> float:
    """The C whose machines classify held-out points best."""
    folds = folds_of(numbers, seed)
    predicted = {C: np.empty_like(numbers) for C in COSTS}
    for fold in range(FOLDS):
        held = folds == fold
        machines = _machines(gram, numbers, held)
        for C in COSTS if held.any() else ():
            _solve(machines, gram, C, most_steps)
            predicted[C][held] = np.argmax([machine.scores()[held] for machine in machines], 0)
    judged = folds >= 0
    return best_cost({C: mean_class_accuracy(numbers[judged], predicted[C][judged]) for C in COSTS})


def _machines(gram: np.ndarray, numbers: np.ndarray, held: np.ndarray) -> list[Machine]:
    classes = range(numbers.max() + 1)
    return [Machine(gram, np.where(numbers == number, 1, -1) * ~held) for number in classes]


def _solve(machines: Sequence[Machine], gram: np.ndarray, C: float, most_steps: int) -> None:
    cost = C / (float(gram.diagonal().mean()) or 1.0)
    while machines and most_steps:
        steps = min(most_steps, max(1, _WORK_A_TURN // len(gram)))
        thread_map(partial(Machine.solve, cost=cost, most_steps=steps), machines)
        machines = [machine for machine in machines if not machine.converged]
        most_steps -= steps
