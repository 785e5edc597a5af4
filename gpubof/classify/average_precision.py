"""Average precision, by which multi-label problems are scored."""

from typing import Any

import numpy as np

from gpubof.core.errors import UserError


def average_precisions(truth: Any, scores: Any, sample_weight: Any = None) -> np.ndarray:
    """Each class's average precision, as in PASCAL VOC from 2010 onwards.

    It is the area under the curve of precision against recall, once the precision at each recall
    has been raised to the best at that recall or a higher one. Images with equal scores enter the
    curve together, so their order does not matter.

    Parameters
    ----------
    truth : array-like
        (n, classes) matrix of 0 and 1.
    scores : array-like
        (n, classes), and higher where a class is more likely.
    sample_weight : array-like, optional
        (n,) weights of the images. By default they are equal.

    Returns
    -------
    numpy.ndarray
        (classes,) fractions, with NaN for a class that no image has.

    Examples
    --------
    >>> average_precisions([[1], [0], [0], [1]], [[0.9], [0.8], [0.7], [0.6]]).tolist()
    [0.75]
    """
    truth, scores = np.asarray(truth), np.asarray(scores, np.float64)
    if truth.ndim != 2 or truth.shape != scores.shape:
        raise UserError(
            f"truth and scores must both be (n, classes), not {truth.shape} and {scores.shape}"
        )
    if not np.isin(truth, (0, 1)).all() or np.isnan(scores).any():
        raise UserError("truth must be a matrix of 0 and 1, and no score may be NaN")
    weights = np.ones(len(truth)) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (len(truth),) or not (weights >= 0).all():
        raise UserError(f"sample_weight must be {len(truth)} numbers of 0 or more")
    truth, scores, weights = (values[weights > 0] for values in (truth, scores, weights))
    columns = zip(truth.astype(bool).T, scores.T, strict=True)
    return np.array([_area(*column, weights) for column in columns])


def mean_average_precision(truth: Any, scores: Any, sample_weight: Any = None) -> float:
    """The mean of `average_precisions` over the classes that some image has.

    Parameters
    ----------
    truth, scores, sample_weight
        As for `average_precisions`.

    Returns
    -------
    float
        A fraction from 0 to 1.

    Examples
    --------
    >>> mean_average_precision([[1, 0], [0, 1]], [[0.9, 0.8], [0.1, 0.2]])
    0.75
    """
    areas = average_precisions(truth, scores, sample_weight)
    if np.isnan(areas).all():
        raise UserError("mean average precision needs at least one image that has a label")
    return float(np.nanmean(areas))


def _area(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    if not positive.any():
        return np.nan
    ranks = np.unique(-scores, return_inverse=True)[1]
    hits = np.bincount(ranks, weights * positive)
    precisions = hits.cumsum() / np.bincount(ranks, weights).cumsum()
    interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
    return float((hits * interpolated).sum() / hits.sum())
