"""Cross-validation of a linear SVM on a Gram matrix, and how sure a difference between two is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpubof.classify.costs import merit
from gpubof.classify.dual import ROUGH_TOLERANCE, DualSolver
from gpubof.classify.folds import folds_of, rarest_labels

FEWEST_IMAGES = 30  # with fewer to hold out, even a standard error cannot be estimated
NEGLIGIBLE = 0.0005  # a share of the images that is worth no change, and no channel's time
_SOFTNESS = 0.15  # of the typical margin: an image this near the boundary counts 73% or 27% right
_MOST_STEPS = 1_000_000
_FEWEST_A_CLASS = 5  # so that each fold can have one


class Outcome(NamedTuple):
    """How well some settings did on the held-out images."""

    score: float  # mean per-class accuracy, or mean average precision
    credits: np.ndarray  # each image's part of a smoothed accuracy, which is far less noisy

    def gain_over(self, other: "Outcome") -> tuple[float, float]:
        """The rise in the smoothed accuracy, and its standard error, from the same images."""
        rises = self.credits - other.credits
        return float(rises.sum()), float(rises.std() * len(rises) ** 0.5)

    def beats(self, other: "Outcome", tolerable_error: float = 0.0) -> bool:
        """Whether this is better by more than a standard error, less the tolerable part of it."""
        gain, error = self.gain_over(other)
        return gain > max(error - tolerable_error, NEGLIGIBLE)


class Validation:
    """Folds of the training images, in which any Gram matrix of them can be scored.

    `targets` are label indices, or a boolean (n, classes) matrix.
    """

    def __init__(self, targets: np.ndarray, folds: int, seed: int, balanced: bool) -> None:
        # A sample of the training images may lack some classes.
        if targets.ndim == 1:
            targets = np.unique(targets, return_inverse=True)[1]
        else:
            targets = targets[:, targets.any(0) & ~targets.all(0)]
        self._targets, self._balanced = targets, balanced
        self._classes = targets.shape[1] if targets.ndim == 2 else int(targets.max()) + 1
        self._folds = folds_of(targets, seed, folds)
        self._scored = self._folds >= 0

    def __len__(self) -> int:
        """The number of images that can be held out. The only one of its class cannot."""
        return int(self._scored.sum())

    @property
    def can_tell(self) -> bool:
        """Whether there are enough images to judge by, and not almost all of one class."""
        if len(self) < FEWEST_IMAGES:
            return False
        held_out = self._targets[self._scored]
        sizes = np.unique(held_out, axis=0, return_counts=True)[1]
        return len(self) - sizes.max() >= _FEWEST_A_CLASS

    def outcomes(self, gram: np.ndarray, costs: Sequence[float]) -> dict[float, Outcome]:
        """The outcome with each value of C."""
        solver = DualSolver(gram, self._targets, self._classes, self._balanced, _MOST_STEPS)
        targets = self._targets[self._scored]
        credits = _label_credits if targets.ndim == 2 else _class_credits
        held_out = solver.out_of_fold(self._folds, costs, ROUGH_TOLERANCE)
        scores = {C: values[self._scored] for C, values in held_out.items()}
        return {C: Outcome(merit(targets, s), credits(targets, s)) for C, s in scores.items()}


def sample_of(targets: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The ascending indices of `count` images, as many of each class as its size allows.

    Where that would leave too few of each, it takes a few images each of some classes.
    """
    strata = targets if targets.ndim == 1 else rarest_labels(targets)
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(strata)), strata))
    places = np.empty_like(order)  # of each image within its class
    places[order] = np.arange(len(order)) - strata[order].searchsorted(strata[order])
    turns = random.permutation(int(strata.max()) + 1)[strata]
    return np.sort(np.lexsort((turns, np.maximum(places, _FEWEST_A_CLASS - 1)))[:count])


def _class_credits(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How far each image's class leads all others, with every class counting alike."""
    own = labels[:, None] == np.arange(scores.shape[1])
    margins = scores[own] - np.where(own, -np.inf, scores).max(1)
    sizes = np.bincount(labels)
    return _soft_step(margins) / sizes[labels] / np.count_nonzero(sizes)


def _label_credits(matrix: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each label, how far an image lies on its own side of the middle between the two sides."""
    sides = np.stack([matrix, ~matrix])
    shares = sides / sides.sum(1, keepdims=True).clip(1) / 2
    middles = (shares * scores).sum((0, 1))
    margins = np.where(matrix, scores - middles, middles - scores)
    return (_soft_step(margins) * shares.sum(0)).mean(1)


def _soft_step(margins: np.ndarray) -> np.ndarray:
    """A logistic curve from 0 to 1, which the scale of each column of margins does not affect."""
    typical = np.sqrt(np.square(margins).mean(0)).clip(1e-9)
    return (1 + np.tanh(margins / (2 * _SOFTNESS * typical))) / 2
