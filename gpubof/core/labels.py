"""The one place where scores become labels."""

import numpy as np


def best_labels(scores: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The winning class of each row of (n, classes) scores, and its score. The first wins a tie."""
    return classes[scores.argmax(1)], scores.max(1)
