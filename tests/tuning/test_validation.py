"""The tuner's cross-validation, its sample and its search for weights."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.svm import SVC

from gpubof.classify.folds import folds_of
from gpubof.tuning.validation import Outcome, Validation, sample_of
from gpubof.tuning.weights import search_weights


def unit_gram(vectors):
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors @ vectors.T).astype(np.float32)


def noisy(labels, signal, seed):
    noise = np.random.default_rng(seed).normal(size=(len(labels), 40))
    return unit_gram(noise + signal * np.eye(40)[labels])


def held_out_by_libsvm(gram, members, folds):
    scores = np.empty(members.shape)
    for fold in range(5):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        for at, column in enumerate(members.T):
            svm = SVC(C=10, kernel="precomputed").fit(gram[np.ix_(train, train)], column[train])
            scores[test, at] = svm.decision_function(gram[np.ix_(test, train)])
    return scores


def test_the_score_is_libsvms_mean_per_class():
    labels = np.repeat([0, 1, 2], [100, 60, 40])
    gram = noisy(labels, 2, 0)
    outcome = Validation(labels, 5, 3, False).outcomes(gram, [10])[10]
    scores = held_out_by_libsvm(gram, np.eye(3, dtype=bool)[labels], folds_of(labels, 3))
    expected = balanced_accuracy_score(labels, scores.argmax(1))
    assert 0.6 < expected < 0.95
    assert outcome.score == pytest.approx(expected, abs=0.01)
    assert outcome.credits.sum() == pytest.approx(expected, abs=0.03)


def test_several_labels_are_scored_by_average_precision():
    random = np.random.default_rng(0)
    matrix = random.random((150, 3)) < [0.5, 0.2, 0.3]
    noise = random.normal(size=(150, 20))
    weak, strong = (unit_gram(noise + signal * matrix @ np.eye(3, 20)) for signal in (1, 3))
    validation = Validation(matrix, 5, 0, False)
    worse, better = (validation.outcomes(gram, [10])[10] for gram in (weak, strong))
    scores = held_out_by_libsvm(strong, matrix, folds_of(matrix, 0))
    assert better.score == pytest.approx(average_precision_score(matrix, scores), abs=0.01)
    assert better.beats(worse) and not worse.beats(better) and not better.beats(better)


def searched(labels, grams, given):
    validation = Validation(labels, 5, 0, False)

    def outcome_of(weights):
        return validation.outcomes(
            sum(w * gram for w, gram in zip(weights, grams, strict=True)), [10]
        )[10]

    return [given, *(weights for weights, _ in search_weights(given, outcome_of))][-1]


def test_noise_and_empty_channels_are_left_out_and_useful_ones_stay():
    labels = np.arange(300) % 3
    grams = [noisy(labels, 0, 0), noisy(labels, 2, 1), noisy(labels, 2, 2)]
    weights = searched(labels, [*grams, np.zeros_like(grams[0])], (1.0, 1.0, 1.0, 1.0))
    assert [weight > 0 for weight in weights] == [False, True, True, False]


@pytest.mark.parametrize(("images", "moved"), [(30, False), (3000, True)])
def test_a_small_gain_needs_many_images(images, moved):
    """Without the second channel, half the images gain 0.11 and the others lose 0.09."""
    rises = np.resize([0.11, -0.09], images)

    def outcome_of(weights):
        return Outcome(0, (0.5 * bool(weights[0]) + rises * (weights[1] == 0)) / images)

    assert [weights for weights, _ in search_weights((1.0, 1.0), outcome_of)] == [(1, 0)] * moved


def test_a_sample_takes_as_many_of_each_class_as_it_can():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [1000, 200, 10]))
    chosen = sample_of(labels, 110, 0)
    assert np.bincount(labels[chosen]).tolist() == [50, 50, 10]
    assert (np.diff(chosen) > 0).all() and not np.array_equal(chosen, sample_of(labels, 110, 1))


def test_a_sample_of_very_many_classes_has_enough_of_some():
    labels = np.arange(5000) % 500
    assert np.unique(np.bincount(labels[sample_of(labels, 100, 0)])).tolist() == [0, 5]


def test_of_channels_that_tie_the_first_is_kept():
    labels = np.arange(60) % 3
    assert searched(labels, [np.zeros((60, 60), np.float32)] * 3, (1.0, 1.0, 1.0)) == (1, 0, 0)
