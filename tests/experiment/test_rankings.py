"""Retrieval's figures, against known answers and scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from gpubof.experiment.rankings import judge, retrieval_figures


@pytest.mark.parametrize("levels", [3, 1_000_000])
def test_average_precision_is_scikit_learns_with_and_without_ties(levels):
    rng = np.random.default_rng(0)
    scenes = np.arange(30) % 4
    for query in range(10):
        scores = rng.integers(levels, size=30).astype(np.float32)
        ids, others = (-scores).argsort(kind="stable"), np.arange(30) != query
        expected = average_precision_score(scenes[others] == scenes[query], scores[others])
        assert judge(query, ids, scores[ids], scenes).average_precision == pytest.approx(expected)


def test_an_answer_that_is_never_returned_counts_as_nothing():
    scenes, scores = np.array([0, 0, 0, 1]), np.array([3, 2, 1, -np.inf])
    assert judge(0, np.array([0, 3, 2, -1]), scores, scenes) == (0, 0.25, 3, 2, 2, 2)
    assert judge(0, np.full(4, -1), np.full(4, -np.inf), scenes) == (0, 0, -1, 0, -1, 0)


def test_recall_counts_the_queries_with_any_right_answer_so_early():
    scenes, scores = np.array([0, 0, *range(1, 13)]), np.arange(14.0)[::-1]
    answers = [
        judge(0, np.insert(np.array([0, *range(2, 14)]), rank, 1), scores, scenes)
        for rank in (1, 5, 6, 11)
    ]
    mean = pytest.approx((1 + 1 / 5 + 1 / 6 + 1 / 11) / 4)
    assert retrieval_figures(answers, ["a"]) == {
        "mean_average_precision": mean,
        "recall_at_1": 0.25,
        "recall_at_5": 0.5,
        "recall_at_10": 0.75,
        "per_class": {"a": mean},
    }
