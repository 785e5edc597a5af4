"""The figures of a retrieval job, in which every picture queries all the others."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gpubof.experiment.results import RECALLS


class Answer(NamedTuple):
    """How well one query was answered. Pictures go by their ids, and -1 is none."""

    query: int
    average_precision: float
    best: int  # the first result
    score: float  # of the first result
    first_right: int  # the first result that shows the query's scene
    rank: int  # of that result, from 1; 0 if there is none


def judge(query: int, ids: np.ndarray, scores: np.ndarray, scenes: np.ndarray) -> Answer:
    """Compare one query's ranking with the scenes, leaving out the query itself.

    Average precision is the mean of the precisions at the right answers, without interpolation. A
    right answer that is not in the ranking counts as 0. Results with equal scores all take the last
    of their ranks, so that the order of the files, which follows the scenes, cannot help.

    Parameters
    ----------
    query : int
        The id of a picture whose scene has at least one other.
    ids, scores : (k,) arrays
        The ranking, from the highest score down. An id of -1 is padding.
    scenes : (n,) integer array
        The scene of every picture.

    Examples
    --------
    >>> ids, scores = np.array([0, 1, 3, 2]), np.array([1.0, 0.4, 0.3, 0.2])
    >>> round(judge(0, ids, scores, np.array([7, 7, 7, 8])).average_precision, 3)  # (1 + 2/3) / 2
    0.833
    """
    others = (ids >= 0) & (ids != query)
    ids, scores = ids[others], scores[others]
    if not len(ids):
        return Answer(query, 0.0, -1, 0.0, -1, 0)
    right = scenes[ids] == scenes[query]
    ranks = np.searchsorted(-scores, -scores[right], "right")
    precisions = right.cumsum()[ranks - 1] / ranks
    average = float(precisions.sum() / ((scenes == scenes[query]).sum() - 1))
    first_right = (int(ids[right][0]), int(ranks[0])) if len(ranks) else (-1, 0)
    return Answer(query, average, int(ids[0]), float(scores[0]), *first_right)


def retrieval_figures(answers: Sequence[Answer], scenes: Sequence[str]) -> dict[str, Any]:
    """The means over the queries, under the names that `result.json` uses.

    Recall at k is the share of the queries that have a right answer among their first k results,
    as in place recognition. `scenes` names the scene of every picture.
    """
    by_scene = defaultdict(list)
    for answer in answers:
        by_scene[scenes[answer.query]].append(answer.average_precision)
    return {
        "mean_average_precision": fmean(answer.average_precision for answer in answers),
        **{name: fmean(0 < one.rank <= k for one in answers) for name, k in RECALLS.items()},
        "per_class": {scene: fmean(precisions) for scene, precisions in by_scene.items()},
    }
