"""Folds within a classifier's training set, for choosing C and for calibration."""

import numpy as np

FOLDS = 5
ENOUGH = 1000  # held-out points, which fix one temperature to within a few per cent


def folds_of(targets: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """Every point's fold, with each class dealt evenly. A point that must stay in has −1.

    No fold takes all the images that have a label, or all that lack it.
    """
    strata = targets if targets.ndim == 1 else rarest_labels(targets)
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    folds = np.empty_like(strata)
    folds[order] = np.arange(len(strata)) % count
    if targets.ndim == 1:
        return np.where(np.bincount(strata)[strata] > 1, folds, -1)
    for side in (*targets.T, *~targets.T):
        if np.ptp(folds[side]) == 0:
            folds[side.argmax()] = -1
    return folds


def calibration_folds(
    targets: np.ndarray, seed: int, count: int = 10, enough: int = ENOUGH
) -> list[np.ndarray]:
    """The points of as many of `count` folds as hold about `enough`. A large set has smaller folds.

    Tiny classes have fewer folds, so that every class loses as many images as the others.
    """
    largest = np.bincount(targets).max() if targets.ndim == 1 else len(targets)
    count = max(min(count, largest), -(-len(targets) // enough))
    folds = folds_of(targets, seed, count)
    used = range(max(1, min(count, round(enough * count / len(targets)))))
    return [points for fold in used if len(points := np.flatnonzero(folds == fold))]


def rarest_labels(matrix: np.ndarray) -> np.ndarray:
    """The rank by rarity of each image's rarest label. Images without any come last."""
    by_rarity = matrix[:, np.argsort(matrix.sum(0), kind="stable")]
    return np.where(matrix.any(1), by_rarity.argmax(1), matrix.shape[1])
