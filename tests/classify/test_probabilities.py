"""Calibrated probabilities: what they promise, and how near the truth they come."""

import numpy as np
import pytest
import torch
from own_stages import NearestMean
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import SVC
from vectors import hellinger, histograms, mixtures

from gpubof import SVM, Classifier, Context, NaiveBayes, ResultWarning, UserError
from gpubof.classify import blocks, naive_bayes, primal
from gpubof.classify.calibration import fit_temperature, to_probabilities
from gpubof.classify.design import DesignMatrix
from gpubof.classify.folds import calibration_folds, folds_of
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import read_stage, write_stage
from gpubof.ops.coordinate_descent import Machines
from gpubof.runtime.devices import PerDevice

MODELS = [
    SVM(),
    SVM("chi2", class_weight="balanced"),
    SVM(solver="primal"),
    SVM(solver="primal", C="auto"),
    NaiveBayes(),
    NearestMean(),
]
EVERY = pytest.mark.parametrize("model", MODELS, ids=repr)
CPU = torch.device("cpu")


def calibration_error(probabilities, happened):
    """The expected calibration error, over ten bins of equal width."""
    bins = np.minimum(10 * probabilities, 9).astype(int).ravel()
    return abs(np.bincount(bins, (probabilities - happened).ravel())).sum() / len(bins)


@pytest.fixture
def held_out(monkeypatch):
    """What each fit has calibrated on."""
    seen, calibrate = [], Classifier._calibrate

    def watched(model, scored, targets):
        seen.append(scored)
        calibrate(model, scored, targets)

    monkeypatch.setattr(Classifier, "_calibrate", watched)
    return seen


@EVERY
@pytest.mark.parametrize(("classes", "length"), [(2, 20), (6, 60)])
def test_confidence_is_the_chance_of_being_right(model, classes, length, device):
    (train, labels), (test, truth) = (
        histograms(count, length, classes, seed) for seed, count in enumerate([900, 4000])
    )
    # Each word comes in a burst, as in images, which makes raw posteriors overconfident.
    train, test = (
        5 * np.random.default_rng(0).binomial(counts.astype(int), 0.2).astype(np.float32)
        for counts in (train, test)
    )
    fitted = clone(model).fit(torch.from_numpy(train).to(device), labels)
    probabilities, predicted = fitted.predict_proba(test), fitted.predict(test)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (probabilities.argmax(1) == predicted).all()
    assert 0.4 < (predicted == truth).mean() < 0.9
    assert calibration_error(probabilities.max(1), predicted == truth) < 0.07
    if isinstance(model, NaiveBayes):
        raw = fitted.scores(torch.from_numpy(test).to(device)).exp().amax(1).cpu().numpy()
        assert calibration_error(raw, predicted == truth) > 0.12


@pytest.mark.parametrize("model", [SVM(), SVM(solver="primal"), NaiveBayes()], ids=repr)
def test_each_of_several_labels_has_its_own_chance(model):
    (train, matrix), (test, truth) = mixtures(600), mixtures(1500, seed=1)
    fitted = clone(model).fit(train, matrix)
    probabilities = fitted.predict_proba(test)
    assert ((probabilities > 0.5) == fitted.predict(test)).all()
    assert calibration_error(probabilities, truth) < 0.05


@pytest.mark.parametrize("temperature", [1e-6, 0.3, 5000])
def test_a_known_temperature_is_found(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (10_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    matrix, scores = rng.random(logits.shape) < expit(logits), logits * temperature
    for targets, expected in ((labels, softmax(logits, 1)), (matrix, expit(logits))):
        assert fit_temperature(scores, targets) == pytest.approx(temperature, rel=0.06)
        found = to_probabilities(scores, temperature, targets.ndim == 2)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_classes_that_are_ruled_out_do_not_move_the_temperature():
    scores, labels = np.array([[1.0, 0]] * 8), np.array([0] * 7 + [1])
    padded = np.hstack([scores, np.full((8, 5), -np.inf)])
    probabilities = to_probabilities(padded, fit_temperature(padded, labels), False)
    np.testing.assert_allclose(probabilities[0], [0.8, 0.2, 0, 0, 0, 0, 0], atol=1e-3)


@pytest.mark.parametrize("model", [SVM(), NaiveBayes(), NearestMean()], ids=repr)
def test_the_scores_are_those_of_refitting_without_each_fold(model, held_out, monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS", PerDevice(16, 16))
    train, labels = histograms(60)
    clone(model).fit(train, labels)
    [(points, scores)] = held_out
    folds = PredefinedSplit(folds_of(labels, 0, 5 if isinstance(model, NearestMean) else 10))
    if isinstance(model, NaiveBayes):
        scores = softmax(scores, 1)
        peer, method, tolerance = MultinomialNB(), "predict_proba", 1e-3
    elif isinstance(model, SVM):
        train, peer = hellinger(train), OneVsRestClassifier(SVC(kernel="linear", C=10))
        method, tolerance = "decision_function", 0.05
    else:
        peer, method, tolerance = model, "decision_function", 1e-5
    assert sorted(points) == list(range(60))
    expected = cross_val_predict(peer, train, labels, cv=folds, method=method)
    np.testing.assert_allclose(scores, expected[points], atol=tolerance)


@EVERY
def test_labels_that_are_noise_give_no_confidence(model):
    rng = np.random.default_rng(0)
    vectors = rng.poisson(3, (400, 500))  # which any of them can learn by heart
    fitted = clone(model).fit(vectors[:300], np.arange(300) % 3)
    probabilities = fitted.predict_proba(vectors[300:])
    assert probabilities.max(1).mean() < 0.45
    assert (probabilities.argmax(1) == fitted.predict(vectors[300:])).all()


@EVERY
@pytest.mark.parametrize(
    "labels", [[0, 1], [0, 1, 2], [0, 0, 1], [0, 0, 1, 1], [0] * 9 + [1, 2, 2]]
)
def test_tiny_classes_give_modest_probabilities(model, labels):
    vectors = 10 * np.eye(3)[labels]
    probabilities = clone(model).fit(vectors, labels).predict_proba(vectors)
    assert probabilities.argmax(1).tolist() == labels
    assert 0 < probabilities.min() < probabilities.max() < 0.99


def test_the_work_is_bounded_however_many_points_there_are(held_out, monkeypatch):
    labels = np.arange(100_000) % 50
    [fold] = calibration_folds(labels, 0)
    assert np.bincount(labels[fold]).tolist() == [20] * 50
    monkeypatch.setattr(naive_bayes, "_KEPT_ENTRIES", 40 * 300)
    NaiveBayes().fit(*histograms(400))
    assert len(held_out[0].points) == 40


@pytest.mark.parametrize(
    ("backend", "owner", "method"),
    [("library", DesignMatrix, "scores"), ("fused", Machines, "sweep")],
)
def test_the_primal_takes_fewer_passes_to_calibrate_than_to_learn(
    backend, owner, method, monkeypatch
):
    passes, solve, one_pass = [], primal.PrimalSolver.solve, getattr(owner, method)

    def counted_solve(*arguments, **options):
        passes.append(0)
        return solve(*arguments, **options)

    def counted_pass(*arguments):
        passes[-1] += 1
        return one_pass(*arguments)

    monkeypatch.setattr(primal.PrimalSolver, "solve", counted_solve)
    monkeypatch.setattr(owner, method, counted_pass)
    SVM(solver="primal").fit(*histograms(300), Context(backend))
    monkeypatch.setattr(primal.PrimalSolver, "held_out", lambda *_: None)
    SVM(solver="primal").fit(*histograms(300), Context(backend))
    calibrating, finishing, learning_alone = passes
    assert calibrating + finishing < 1.75 * learning_alone


def test_the_temperature_is_stored_and_a_model_without_one_says_to_refit(tmp_path):
    train, labels = histograms(40)
    model = SVM().fit(train, labels)
    write_stage(model, tmp_path / "model")
    stored = read_stage(tmp_path / "model", CPU)
    np.testing.assert_allclose(stored.predict_proba(train), model.predict_proba(train), atol=1e-5)
    del stored.calibrated_temperature_, stored.multi_label_
    check_fitted(stored)
    assert (stored.predict(train) == model.predict(train)).all()
    with pytest.raises(UserError, match=r"no probabilities: refit it"):
        stored.predict_proba(train)
    for damaged in (0.0, -1.0, np.inf, "hot"):
        stored.calibrated_temperature_ = damaged
        with pytest.raises(ValueError, match="calibrated_temperature_"):
            check_fitted(stored)


def test_a_users_classifier_can_go_without_calibration():
    class Fussy(NearestMean):
        def learn(self, vectors, *rest):
            if len(vectors) < 20:
                raise ValueError("too few")
            super().learn(vectors, *rest)

    class Costly(Fussy):
        calibrates = False

    train, labels = histograms(20)
    with pytest.warns(ResultWarning, match=r"Fussy will give no probabilities.*too few"):
        assert Fussy().fit(train, labels).score(train, labels) > 0.9
    with pytest.raises(UserError, match="set calibrates = True"):
        Costly().fit(train, labels).predict_proba(train)
