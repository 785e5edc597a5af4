"""What the two solvers share in choosing C: the candidates, the folds and the scoring."""

import math
from collections.abc import Mapping

import numpy as np

USUAL_COST = 10.0
COSTS = (0.1, 1.0, 10.0, 100.0, 1000.0)
FOLDS = 5


def folds_of(label_indices: np.ndarray, seed: int) -> np.ndarray:
    """Every point's fold, with each class dealt evenly. A class's only point is in none: −1."""
    order = np.lexsort((np.random.default_rng(seed).random(len(label_indices)), label_indices))
    folds = np.empty_like(label_indices)
    folds[order] = np.arange(len(label_indices)) % FOLDS
    return np.where(np.bincount(label_indices)[label_indices] > 1, folds, -1)


def mean_class_accuracy(label_indices: np.ndarray, predicted: np.ndarray) -> float:
    """Rounded, so that equal accuracies tie whatever the order of their sums."""
    sizes = np.bincount(label_indices)
    rates = np.bincount(label_indices, label_indices == predicted)[sizes > 0] / sizes[sizes > 0]
    return round(float(rates.mean()), 12) if len(rates) else 0.0


def best_cost(accuracies: Mapping[float, float]) -> float:
    """A tie goes to the candidate nearest the usual C, and then to the lower."""
    return max(accuracies, key=lambda C: (accuracies[C], -abs(math.log10(C / USUAL_COST)), -C))
