"""What the two solvers share in choosing C: the candidates and the scoring."""

import math
from collections.abc import Mapping

import numpy as np

from gpubof.classify.average_precision import mean_average_precision

USUAL_COST = 10.0
COSTS = (0.1, 1.0, 10.0, 100.0, 1000.0)


def merit(targets: np.ndarray, scores: np.ndarray) -> float:
    """Mean per-class accuracy, or for a label matrix mean average precision.

    It is rounded, so that equal figures tie whatever the order of their sums.
    """
    if targets.ndim == 2:
        return round(mean_average_precision(targets, scores), 12) if targets.any() else 0.0
    sizes = np.bincount(targets)
    rates = np.bincount(targets, targets == scores.argmax(1))[sizes > 0] / sizes[sizes > 0]
    return round(float(rates.mean()), 12) if len(rates) else 0.0


def best_cost(merits: Mapping[float, float]) -> float:
    """A tie goes to the candidate nearest the usual C, and then to the lower."""
    return max(merits, key=lambda C: (merits[C], -abs(math.log10(C / USUAL_COST)), -C))
