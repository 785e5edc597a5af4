"""Multi-label problems and class weights, against scikit-learn on each binary problem."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from own_stages import NearestMean
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.class_weight import compute_sample_weight
from test_classifiers import KERNELS, fit_and_score, literal_kernel
from vectors import hellinger, histograms, mixtures

from gpubof import SVM, BadSetting, Classifier, Context, NaiveBayes, UserError, VectorKind
from gpubof.classify.average_precision import average_precisions, mean_average_precision
from gpubof.classify.costs import COSTS
from gpubof.classify.folds import folds_of
from gpubof.classify.labels import encode_labels
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import read_stage, write_stage

CPU = torch.device("cpu")
MODELS = [SVM(), SVM("chi2"), SVM(solver="primal"), NaiveBayes()]
MATRIX = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 0]])
LISTS = [["a", "c"], ["b"], [], ["b", "a"]]


def uneven(multi_label):
    """Training vectors, their labels, the same as a matrix, and test vectors."""
    if multi_label:
        train, matrix = mixtures(120)
        return train, matrix, matrix, mixtures(40, seed=1)[0]
    train, labels = (values[np.r_[32:60, 80:160]] for values in histograms(160))
    return train, labels, labels[:, None] == np.arange(4), histograms(40, seed=1)[0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (MATRIX, [0, 1, 2]),
        (MATRIX.astype(bool), [0, 1, 2]),
        (MATRIX.astype(float).tolist(), [0, 1, 2]),
        (csr_array(MATRIX), [0, 1, 2]),
        (csr_matrix(MATRIX), [0, 1, 2]),
        (torch.from_numpy(MATRIX), [0, 1, 2]),
        (torch.from_numpy(MATRIX).to_sparse(), [0, 1, 2]),
        ([*torch.from_numpy(MATRIX)], [0, 1, 2]),
        (pd.Series([*MATRIX]), [0, 1, 2]),
        (pd.DataFrame(MATRIX, columns=[*"zyx"], index=[3, 1, 2, 0]), [*"zyx"]),
        (pd.DataFrame(MATRIX, columns=[*"abc"]).astype({"a": bool, "b": "Int64"}), [*"abc"]),
        (LISTS, [*"abc"]),
        ([*map(set, LISTS)], [*"abc"]),
        (tuple(map(tuple, LISTS)), [*"abc"]),
        (pd.Series(LISTS, index=[3, 1, 2, 0]), [*"abc"]),
        (pd.DataFrame({"tags": LISTS}), [*"abc"]),
        ([np.array(row, str) for row in LISTS], [*"abc"]),
        ([[0, 7], [1], [], [1, 0, 0]], [0, 1, 7]),
    ],
)
def test_every_form_of_labels_gives_the_same_matrix(labels, classes):
    found, matrix = encode_labels(labels, 4)
    assert found.tolist() == classes
    assert matrix.dtype == bool
    assert matrix.tolist() == MATRIX.tolist()
    with pytest.raises(UserError, match="5 images need 5"):
        encode_labels(labels, 5)


@pytest.mark.parametrize("form", [np.array, list, csr_array, torch.tensor, pd.DataFrame])
def test_one_column_stays_a_column_of_labels(form):
    classes, label_indices = encode_labels(form([[1], [0], [1]]), 3)
    assert (classes.tolist(), label_indices.tolist()) == ([0, 1], [1, 0, 1])


def test_labels_in_a_list_keep_their_dtype():
    assert encode_labels([*np.array([3, 1], np.uint8)], 2)[0].dtype == np.uint8


def test_sets_and_pairs_are_never_taken_for_a_column_or_a_matrix():
    assert encode_labels([{1}, {0}], 2)[1].tolist() == [[False, True], [True, False]]
    assert encode_labels([[0, 1], [2, 3]], 2)[1].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([[1, 0], [0, 0], [0, 0]]), "no training image has the label 1,"),
        ([{"a", "b"}, {"a"}, {"a"}], "every training image has the label 'a',"),
        (np.array([[1, 0], [0, 2], [0, 1]]), "matrix of 0 and 1.* is 2"),
        (np.array([[1, 0], [0, np.nan], [0, 1]]), "matrix of 0 and 1.* is nan"),
        (np.array([[*"ab"]] * 3), "matrix of 0 and 1.* is 'a'"),
        (pd.DataFrame({"a": [1, None, 0], "b": [0, 1, 1]}, dtype="Int64"), "is nan"),
        (pd.DataFrame(np.eye(3), columns=[*"aab"]), "different names"),
        (np.ones((3, 2, 2)), "3 images need 3 labels"),
        ([["a"], "b", ["a", "b"]], "all must be, but one is 'b'"),
        (pd.Series([["a"], None, ["a", "b"]]), "all must be, but one is None"),
        ([["a"], [1], ["a", None]], "all text or all numbers"),
        ([[["a"]], [["b"]], [["a"]]], "all text or all numbers"),
        (pd.Series(["a", None, "b"], dtype="string"), "with none missing"),
        ({"a.png": 0, "b.png": 1, "c.png": 0}, "cannot be a dict"),
        ([[], [], []], "at least 2 classes"),
        (["a", "b", "a|b"], r"'a\|b' looks like several labels.*split\('\|'\)"),
        (["a|b", "b|c", "d"], "looks like several labels"),
        (["a", "b", "b, a"], r"split\(','\)"),
        ([["a"], ["b", "c"], ["a;b"]], r"split\(';'\)"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(UserError, match=message):
        encode_labels(labels, 3)


def test_a_separator_within_an_honest_name_is_kept():
    names = ["AC|DC", "crane", "crane, bird", "crane, machine"]
    assert encode_labels(names, 4)[0].tolist() == names


@pytest.mark.parametrize(
    ("kernel", "multi_label", "class_weight"),
    [(kernel, True, None) for kernel in KERNELS]
    + [("linear", False, "balanced"), ("chi2", True, "balanced")],
)
def test_the_dual_agrees_with_svc(kernel, multi_label, class_weight, device):
    train, labels, matrix, test = uneven(multi_label)
    model = SVM(kernel, C=1, class_weight=class_weight)
    gram = literal_kernel(kernel, train, test)
    peer = OneVsRestClassifier(SVC(kernel="precomputed", class_weight=class_weight, tol=1e-5))
    expected = peer.fit(gram[: len(train)], matrix).decision_function(gram[len(train) :])
    scores = fit_and_score(model, train, labels, test, device)
    np.testing.assert_allclose(scores, expected, atol=4e-3)


@pytest.mark.parametrize(
    ("multi_label", "class_weight"), [(True, None), (False, "balanced"), (True, "balanced")]
)
def test_the_primal_agrees_with_linear_svc(multi_label, class_weight, device):
    train, labels, matrix, test = uneven(multi_label)
    model = SVM(C=1, solver="primal", class_weight=class_weight)
    peer = LinearSVC(dual=False, intercept_scaling=100, tol=1e-10, class_weight=class_weight)
    expected = OneVsRestClassifier(peer).fit(hellinger(train), matrix)
    scores = fit_and_score(model, train, labels, test, device)
    np.testing.assert_allclose(scores, expected.decision_function(hellinger(test)), atol=0.03)


def multinomial(train, labels, test, class_weight):
    weights = compute_sample_weight(class_weight, labels)
    return MultinomialNB().fit(train.astype(np.float64), labels, weights).predict_log_proba(test)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_naive_bayes_gives_each_labels_log_odds(class_weight, device):
    train, matrix, _, test = uneven(True)
    scores = fit_and_score(NaiveBayes(class_weight=class_weight), train, matrix, test, device)
    expected = [np.diff(multinomial(train, column, test, class_weight)) for column in matrix.T]
    np.testing.assert_allclose(scores, np.hstack(expected), atol=1e-4)


def test_balanced_naive_bayes_weights_its_images(device):
    train, labels, _, test = uneven(False)
    scores = fit_and_score(NaiveBayes(class_weight="balanced"), train, labels, test, device)
    np.testing.assert_allclose(scores, multinomial(train, labels, test, "balanced"), atol=1e-4)


@pytest.mark.parametrize("solver", ["dual", "primal"])
def test_balancing_finds_a_rare_class(solver):
    (train, labels), (test, truth) = histograms(400, classes=2), histograms(200, 300, 2, seed=1)
    plain, balanced = (
        SVM(C=1, solver=solver, class_weight=weight).fit(train[:220], labels[:220]).predict(test)
        for weight in (None, "balanced")
    )
    assert balanced_accuracy_score(truth, balanced) > balanced_accuracy_score(truth, plain) + 0.1


@pytest.mark.parametrize("kind", [SVM, NaiveBayes])
def test_an_unknown_class_weight_is_named(kind):
    with pytest.raises(BadSetting, match=r"^class_weight="):
        kind(class_weight={0: 2}).check()


def test_automatic_cost_has_the_best_mean_average_precision():
    train, matrix = mixtures(100)
    train[:, 0] = np.random.default_rng(0).exponential(300, 100)  # noise, which misleads a low C
    gram, folds = literal_kernel("linear", train, train[:0]), PredefinedSplit(folds_of(matrix, 0))

    def merit(C):
        peer = OneVsRestClassifier(SVC(kernel="precomputed", C=C))
        scores = cross_val_predict(peer, gram, matrix, cv=folds, method="decision_function")
        return mean_average_precision(matrix, scores)

    merits = {C: merit(C) for C in COSTS}
    assert merits[SVM(C="auto").fit(train, matrix).C_] == pytest.approx(max(merits.values()), 1e-3)
    assert np.ptp([*merits.values()]) > 0.01


@pytest.mark.parametrize(
    "model", [*MODELS, SVM(C="auto"), SVM(C="auto", solver="primal")], ids=repr
)
def test_labels_on_one_image_or_on_all_but_one_are_learnt(model):
    matrix = np.array([[1, 1, 1], [0, 1, 1], [0, 1, 0], [0, 0, 0], [0, 1, 0], [0, 1, 1]])
    vectors = 20 * np.hstack([matrix, 1 - matrix])
    fitted = clone(model).fit(vectors, matrix)
    assert fitted.predict(vectors).tolist() == matrix.tolist()
    assert ((fitted.predict_proba(vectors) > 0.5) == matrix).all()


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_streamed_and_stored_model_of_two_labels_keeps_both(model, tmp_path):
    (train, matrix), (test, truth) = mixtures(120, 2), mixtures(60, 2, seed=1)
    batches = torch.from_numpy(train).split(50)
    fitted = clone(model).fit_batches(batches, csr_array(matrix), 300, CPU, Context(), VectorKind())
    write_stage(fitted, tmp_path / "model")
    check_fitted(stored := read_stage(tmp_path / "model", CPU))
    scores = stored.decision_function(test)
    assert stored.multi_label_
    assert stored.predict(test).tolist() == (scores > 0).tolist()
    assert stored.score(test, truth) == mean_average_precision(truth, scores) > 0.8
    assert not fitted.fit(*histograms(20)).multi_label_


def test_score_finds_each_class_by_its_name():
    (train, matrix), (test, truth) = mixtures(80), mixtures(40, seed=1)
    names = np.array([*"dcba"])
    model = SVM().fit(train, pd.DataFrame(matrix, columns=names))
    expected = mean_average_precision(truth, model.decision_function(test))
    frame = pd.DataFrame(truth, columns=names)
    for labels in (truth, frame[[*"cabd"]], [set(names[row]) for row in truth]):
        assert model.score(test, labels) == expected
    with pytest.raises(UserError, match="'e' is none of the model's 4 classes"):
        model.score(test, [{"e"}] * 40)
    with pytest.raises(UserError, match="4 classes need as many columns, not 3"):
        model.score(test, truth[:, :3])


def test_a_users_classifier_must_say_that_it_takes_a_matrix():
    class Means(Classifier):
        takes_multi_label = True

        def learn(self, vectors, matrix, kind, context):
            self.means_ = torch.stack([vectors[column].mean(0) for column in matrix.T])

        def scores(self, vectors, context=None):
            return vectors @ self.means_.T - 1.01

    unread = (pytest.fail("a batch was read") for _ in range(1))
    with pytest.raises(UserError, match=r"NearestMean takes one label.*takes_multi_label = True"):
        NearestMean().fit_batches(unread, MATRIX, 3, CPU, Context(), VectorKind())
    model = Means().fit(np.eye(4), MATRIX)
    assert model.predict([[3, 0, 0, 0]]).tolist() == [[1, 0, 1]]
    assert (model.predict_proba([[3, 0, 0, 0]]) > 0.5).tolist() == [[1, 0, 1]]


def literal_average_precision(truth, scores):
    """One point for each threshold, and a rectangle for each rise in recall."""
    curve = []
    for threshold in sorted(set(scores), reverse=True):
        taken = [bool(t) for t, score in zip(truth, scores, strict=True) if score >= threshold]
        curve.append((Fraction(sum(taken), int(sum(truth))), Fraction(sum(taken), len(taken))))
    area = last = 0
    for recall, _ in curve:
        area += (recall - last) * max(precision for at, precision in curve if at >= recall)
        last = recall
    return float(area)


@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_average_precision_is_the_literal_area_in_any_order(levels):
    rng = np.random.default_rng(levels)
    truth, scores = rng.random((40, 6)) < 0.3, rng.integers(0, levels, (40, 6))
    expected = [*map(literal_average_precision, truth.T, scores.T)]
    order, weights = rng.permutation(40), rng.integers(0, 4, 40)
    np.testing.assert_allclose(average_precisions(truth[order], scores[order]), expected)
    assert mean_average_precision(truth, scores) == pytest.approx(np.mean(expected))
    repeated = average_precisions(truth.repeat(weights, 0), scores.repeat(weights, 0))
    np.testing.assert_allclose(average_precisions(truth, scores, weights), repeated)


def test_average_precision_by_hand_and_of_an_absent_class():
    truth, scores = np.c_[[0, 1, 1, 0, 1], [0] * 5], np.c_[[5, 4, 3, 2, 1], [1] * 5]
    expected = (2 / 3 + 2 / 3 + 3 / 5) / 3  # the first hit's 1/2 is raised to the second's
    np.testing.assert_allclose(average_precisions(truth, scores), [expected, np.nan])
    assert mean_average_precision(truth, scores) == pytest.approx(expected)
    for bad in ((truth * 0, scores), (truth * 2, scores), (truth, scores[1:])):
        with pytest.raises(UserError):
            mean_average_precision(*bad)


def test_measurements_are_no_labels_but_a_few_fractions_are():
    with pytest.raises(UserError, match="24 different fractions for 24 images"):
        encode_labels(np.random.default_rng(0).random(24), 24)
    assert encode_labels([0.5, 1.5, 2.5] * 8, 24)[0].tolist() == [0.5, 1.5, 2.5]
