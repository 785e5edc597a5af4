"""Scores to probabilities, through one temperature (Guo, Pleiss, Sun and Weinberger, 2017)."""

import math
from typing import NamedTuple

import numpy as np

_RANGE = 1e-8, 1e4  # of the temperature, relative to the median gap between scores
_HALVINGS = 18
_INFINITE = 1e30  # a wider gap is that of a class which was ruled out


class HeldOut(NamedTuple):
    """Training points, and their scores from classifiers that had not learnt from them."""

    points: np.ndarray  # (m,) indices
    scores: np.ndarray  # (m, classes)


def to_probabilities(scores: np.ndarray, temperature: float, multi_label: bool) -> np.ndarray:
    """The softmax of each row of scores over the temperature, or the sigmoid of each score."""
    probabilities = _softmax(_gaps(scores, multi_label) / temperature)
    return probabilities[:, 1].reshape(scores.shape) if multi_label else probabilities


def fit_temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """The temperature at which predictions are, on average, as confident as they are right.

    This is as good as the likeliest temperature for an SVM, and better for Naive Bayes, whose few
    wild scores would rule a likelihood.
    """
    multi_label = targets.ndim == 2
    gaps = _gaps(scores, multi_label)
    right = gaps.argmax(1) == targets.reshape(-1)
    accuracy = (right.sum() + 1) / (len(right) + 2)  # so that no mistakes is not yet certainty
    below = -gaps[(gaps < 0) & (gaps > -_INFINITE)]
    typical = float(np.median(below)) if len(below) else 1.0
    low, high = (typical * end for end in _RANGE)
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        confidence = _softmax(gaps / middle).max(1).mean()
        low, high = (middle, high) if confidence > accuracy else (low, middle)
    return math.sqrt(low * high)


def _gaps(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """Each score less its row's best. A multi-label score has a row of its own, against 0."""
    values = np.nan_to_num(scores.astype(np.float32)).astype(np.float64)
    if multi_label:
        values = np.stack([np.zeros(values.size), values.reshape(-1)], 1)
    return values - values.max(1, keepdims=True)


def _softmax(gaps: np.ndarray) -> np.ndarray:
    odds = np.exp(gaps)
    return odds / odds.sum(1, keepdims=True)
