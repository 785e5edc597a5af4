"""The SVMs and Naive Bayes, against scikit-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import SVC
from vectors import hellinger, histograms, l1, l2, power, signed

import gpubof
from gpubof import (
    SVM,
    BadSetting,
    Classifier,
    Context,
    NaiveBayes,
    ResultWarning,
    UserError,
    VectorKind,
)
from gpubof.classify import blocks, dual
from gpubof.classify.costs import COSTS
from gpubof.classify.dual import BinarySVM
from gpubof.classify.folds import folds_of
from gpubof.core.model_file import read_stage, write_stage
from gpubof.runtime.devices import PerDevice

KERNELS = ["linear", "gaussian", "htrbf", "intersection", "chi2"]
EVERY = pytest.mark.parametrize("model", [*map(SVM, KERNELS), NaiveBayes()], ids=repr)
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_ROWS", PerDevice(50, 50))


def literal_kernel(kernel, train, test, a=0.5, b=1.0):
    """The kernel of the training vectors, then the test vectors, with the training vectors."""
    both, count = np.concatenate([train, test]), len(train)
    is_signed = both.min() < 0
    euclidean, shares = l2(both) if is_signed else hellinger(both), l1(both)
    parts = np.hstack([shares, -shares]).clip(0)
    if kernel == "linear":
        return euclidean @ euclidean[:count].T
    if kernel == "intersection":
        return np.minimum(parts[:, None], parts[:count]).sum(2)
    if kernel == "gaussian":
        distances = cdist(euclidean, euclidean[:count])
    elif kernel == "htrbf":
        distances = (abs(power(shares, a)[:, None] - power(shares, a)[:count]) ** b).sum(2)
    else:
        distances = -additive_chi2_kernel(parts, parts[:count])
    mean = distances[np.triu_indices(count, 1)].mean()
    return np.exp(-(distances**2) / (2 * mean**2) if kernel == "gaussian" else -distances / mean)


def svc_scores(gram, labels, C):
    count = len(labels)
    peer = OneVsRestClassifier(SVC(kernel="precomputed", C=C, tol=1e-5)).fit(gram[:count], labels)
    return peer.decision_function(gram[count:])


def fit_and_score(model, train, labels, test, device="cpu", backend="auto"):
    context = Context(backend)
    model.fit(torch.from_numpy(train).to(device), labels, context)
    return model.scores(torch.from_numpy(test).to(device), context).cpu().numpy()


@pytest.mark.parametrize("make", [histograms, signed])
@pytest.mark.parametrize("kernel", KERNELS)
def test_svm_agrees_with_svc_on_the_literal_kernel(kernel, make, device, backend):
    (train, labels), (test, truth) = make(120), make(60, seed=1)
    scores = fit_and_score(SVM(kernel), train, labels, test, device, backend)
    expected = svc_scores(literal_kernel(kernel, train, test), labels, 10)
    np.testing.assert_allclose(scores, expected, atol=4e-3)
    assert (scores.argmax(1) == truth).mean() > 0.75


@pytest.mark.parametrize("make", [histograms, signed])
@pytest.mark.parametrize(("a", "b"), [(1, 2), (0.25, 1), (0.5, 0.5), (1, 1.5)])
def test_heavy_tailed_exponents(a, b, make, device):
    (train, labels), test = make(80), make(20, seed=1)[0]
    scores = fit_and_score(SVM("htrbf", C=1, a=a, b=b), train, labels, test, device)
    expected = svc_scores(literal_kernel("htrbf", train, test, a, b), labels, 1)
    np.testing.assert_allclose(scores, expected, atol=4e-3)


def test_given_widths_and_two_classes_follow_scikit_learn():
    (train, labels), test = signed(80, classes=2), signed(20, classes=2, seed=1)[0]
    names = np.array(["no", "yes"])[labels]
    peer = SVC(C=2, gamma=1 / (2 * 7**2), tol=1e-5).fit(train, names)
    for model in (SVM("gaussian", sigma=7), SVM("htrbf", a=1, b=2, rho=peer.gamma)):
        model.set_params(C=2, normalise="none").fit(train, names)
        np.testing.assert_allclose(
            model.decision_function(test), peer.decision_function(test), atol=4e-3
        )
        assert (model.predict(test) == peer.predict(test)).all()


@pytest.mark.parametrize("offset", [1e4, -1e4])
def test_a_common_offset_does_not_change_a_gaussian_svm(offset, device, backend):
    (train, labels), test = signed(120, length=5, classes=2), signed(40, 5, 2, seed=1)[0]
    train[:, 0] += 3 * labels
    train, test = train + np.float32(offset), test + np.float32(offset)
    model = SVM("gaussian", normalise="none")
    scores = fit_and_score(model, train, labels, test, device, backend)
    sigma = cdist(train, train).sum() / (120 * 119)
    peer = SVC(C=10, gamma=0.5 / sigma**2, tol=1e-5).fit(train - np.float32(offset), labels)
    assert model.sigma_ == pytest.approx(sigma, rel=1e-5)
    assert len(model.coefficients_) < 100  # so pruning is met too
    expected = peer.decision_function(test - np.float32(offset))
    np.testing.assert_allclose(scores[:, 1], expected, atol=4e-3)


def test_cost_is_relative_to_the_mean_squared_length():
    (train, labels), test = histograms(120), histograms(40, seed=1)[0]
    gram = l1(np.concatenate([train, test])) @ l1(train).T
    scores = fit_and_score(SVM(C=1, normalise="l1"), train, labels, test)
    np.testing.assert_allclose(
        scores, svc_scores(gram, labels, 1 / gram.diagonal().mean()), atol=4e-3
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_scale_changes_nothing_even_without_normalising(kernel):
    (train, labels), test = histograms(80), histograms(40, seed=1)[0]
    small, large = (
        fit_and_score(SVM(kernel, normalise="none"), train * scale, labels, test * scale)
        for scale in (np.float32(1e-9), np.float32(1e9))
    )
    np.testing.assert_allclose(small, large, atol=0.01)


@pytest.mark.parametrize(
    ("kernel", "beaten"), [("linear", 10), pytest.param("chi2", 0.1, marks=pytest.mark.slow)]
)
def test_automatic_cost_is_the_one_that_svc_validates_best(kernel, beaten, device):
    train, labels = histograms(100)
    labels = np.where(np.arange(100) % 4, labels, np.random.default_rng(0).permutation(labels))
    gram, folds = literal_kernel(kernel, train, train[:0]), PredefinedSplit(folds_of(labels, 3))
    peers = {C: OneVsRestClassifier(SVC(kernel="precomputed", C=C)) for C in COSTS}
    rates = {
        C: balanced_accuracy_score(labels, cross_val_predict(peer, gram, labels, cv=folds))
        for C, peer in peers.items()
    }
    model = SVM(kernel, C="auto").fit(torch.from_numpy(train).to(device), labels, Context(seed=3))
    assert rates[model.C_] == pytest.approx(max(rates.values()))
    assert rates[model.C_] > rates[beaten]
    fixed = SVM(kernel, C=model.C_).fit(torch.from_numpy(train).to(device), labels)
    np.testing.assert_array_equal(model.decision_function(train), fixed.decision_function(train))


@pytest.mark.parametrize("solver", ["dual", "primal"])
@pytest.mark.parametrize("labels", [[0, 1, 2], [0, 0, 1], [0, 0, 1, 1, 2]])
def test_automatic_cost_with_tiny_classes(labels, solver):
    vectors = np.eye(3)[labels]
    assert SVM(C="auto", solver=solver).fit(vectors, labels).predict(vectors).tolist() == labels


def test_folds_share_out_every_class():
    label_indices = np.repeat([0, 1, 2], [10, 1, 15])
    folds = folds_of(label_indices, 0)
    assert np.bincount(folds[:10]).tolist() == [2] * 5
    assert np.bincount(folds[11:]).tolist() == [3] * 5
    assert folds[10] == -1
    assert (folds != folds_of(label_indices, 1)).any()


@pytest.mark.parametrize("kernel", ["linear", "htrbf"])
def test_an_svm_that_has_not_converged_stops_and_warns(kernel):
    train, labels = histograms(80)
    with pytest.warns(ResultWarning, match=r"not converged for 4 of 4 .*classifier.max_steps=3"):
        model = SVM(kernel, max_steps=3).fit(train, labels)
    assert np.isfinite(model.decision_function(train)).all()


def test_solving_in_short_turns_gives_the_same_machines(monkeypatch):
    train, labels = histograms(100)
    whole, turns, solve = SVM().fit(train, labels), [], BinarySVM.solve

    def counted(machine, cost, max_steps):
        turns.append(max_steps)
        return solve(machine, cost, max_steps)

    monkeypatch.setattr(dual, "_WORK_PER_CALL", 700)
    monkeypatch.setattr(BinarySVM, "solve", counted)
    assert torch.equal(SVM().fit(train, labels).weights_, whole.weights_)
    assert set(turns) == {7}
    assert len(turns) > 20


def test_a_remembered_matrix_is_shared_only_where_it_is_the_same():
    train, labels = histograms(80)
    memory = {}

    def remember(name, settings, compute):
        key = name, repr(settings)
        return memory[key] if key in memory else memory.setdefault(key, compute())

    shared = [SVM(), SVM(C=1), SVM("gaussian"), SVM("gaussian", sigma=2), SVM()]
    apart = [SVM(normalise="l2"), SVM("htrbf"), SVM("htrbf", a=0.25), SVM("chi2")]
    for model in shared + apart:
        recalled = clone(model).fit(train, labels, Context(remember=remember))
        np.testing.assert_array_equal(
            recalled.decision_function(train), model.fit(train, labels).decision_function(train)
        )
    assert len(memory) == 1 + len(apart)


def test_only_support_vectors_are_kept(device):
    train, labels = signed(200, length=3, classes=2)
    train[:, 0] += 6 * labels
    model = SVM("gaussian", normalise="none").fit(torch.from_numpy(train).to(device), labels)
    peer = SVC(C=10, gamma=model.rho_, tol=1e-5).fit(train, labels)
    assert len(model.coefficients_) == len(peer.support_) < 30
    np.testing.assert_allclose(
        model.decision_function(train), peer.decision_function(train), atol=0.01
    )


def test_a_cost_too_small_for_any_support_vector_still_gives_scores():
    train, labels = histograms(20)
    assert np.isfinite(SVM("chi2", C=1e-60).fit(train, labels).decision_function(train)).all()


def test_is_a_classifier_to_scikit_learn():
    (train, labels), (test, truth) = histograms(40), histograms(60, seed=1)
    assert is_classifier(SVM())
    # The labels are sorted, so only stratified folds can score well.
    assert cross_val_score(SVM(), train, labels, cv=2).min() > 0.5
    model, weights = SVM().fit(train, labels), np.arange(60)
    expected = accuracy_score(truth, model.predict(test), sample_weight=weights)
    assert model.score(test, truth[:, None], sample_weight=weights) == expected < 1


@pytest.mark.parametrize("smoothing", [1.0, 0.1])
def test_naive_bayes_agrees_with_scikit_learn(smoothing, device, backend):
    (train, labels), test = histograms(160), histograms(40, seed=1)[0]
    order = np.random.default_rng(0).permutation(np.arange(25, 160))  # unequal priors
    test[0] = 0
    scores = fit_and_score(
        NaiveBayes(smoothing), train[order], labels[order], test, device, backend
    )
    peer = MultinomialNB(alpha=smoothing).fit(train[order].astype(np.float64), labels[order])
    np.testing.assert_allclose(scores, peer.predict_log_proba(test), atol=1e-4)


def test_naive_bayes_worked_example():
    model = NaiveBayes().fit([[2, 0, 1], [1, 0, 0], [0, 3, 0]], ["a", "a", "b"])
    joint = np.array([2 / 3 * (4 / 7) * (1 / 7) ** 2, 1 / 3 * (1 / 6) * (4 / 6) ** 2])
    posterior = model.scores(torch.tensor([[1.0, 2, 0]])).exp()
    np.testing.assert_allclose(posterior[0], joint / joint.sum(), rtol=1e-5)


@pytest.mark.parametrize("encoding", ["VLAD", "Fisher"])
def test_naive_bayes_refuses_signed_encodings_before_reading_an_image(encoding):
    model = gpubof.BagOfFeatures(encoding=getattr(gpubof, encoding)(), classifier=NaiveBayes())
    with pytest.raises(UserError, match=r"classifier=naive_bayes .*encoding=histogram"):
        model.fit([f"missing{index}.png" for index in range(10)], [0, 1] * 5)
    with pytest.raises(UserError, match="negative entries"):
        NaiveBayes().fit(*signed(20))


@pytest.mark.parametrize("model", [*map(SVM, KERNELS[2:]), NaiveBayes()], ids=repr)
def test_unannounced_negative_entries_are_refused(model):
    train, labels = histograms(20)
    with pytest.raises(UserError, match="without negative entries"):
        clone(model).fit(train - 1, labels, kind=VectorKind())
    with pytest.raises(UserError, match="without negative entries"):
        clone(model).fit(train, labels).predict(train - 1)


@EVERY
class TestEveryClassifier:
    def test_scores_refuses_vectors_of_another_length(self, model):
        fitted = clone(model).fit(*histograms(40, length=50, classes=2))
        with pytest.raises(UserError, match="expected vectors of length 50, not 600"):
            fitted.scores(torch.ones(3, 600))

    def test_batches_and_threads_do_not_matter(self, model):
        (train, labels), test = histograms(120), torch.from_numpy(histograms(70, seed=1)[0])
        whole = clone(model).fit(train, labels).scores(test)
        batches = iter(torch.from_numpy(train).split(23))
        streamed = clone(model).fit_batches(batches, labels, 300, CPU, Context(), VectorKind())
        with ThreadPoolExecutor(3) as pool:
            parts = list(pool.map(streamed.scores, test.split(9)))
        np.testing.assert_allclose(torch.cat(parts), whole, atol=1e-5)

    def test_saved_under_one_backend_and_used_under_the_other(
        self, model, device, backend, tmp_path
    ):
        (train, labels), test = histograms(120), histograms(20, seed=1)[0]
        model = clone(model)
        scores = fit_and_score(model, train, labels, test, device, backend)
        write_stage(model, tmp_path / "model")
        other = Context("fused" if backend == "library" else "library")
        again = read_stage(tmp_path / "model", CPU).scores(torch.from_numpy(test), other)
        np.testing.assert_allclose(again, scores, atol=1e-4)
        copy = pickle.loads(pickle.dumps(model))
        np.testing.assert_allclose(copy.decision_function(test), scores, atol=1e-4)

    def test_a_refit_forgets_and_inputs_stay_as_they_were(self, model):
        train, labels = histograms(60)
        before, used = train.copy(), clone(model).fit(*histograms(40, length=50, classes=2))
        used.predict(np.ones((1, 50)))
        np.testing.assert_array_equal(
            used.fit(train, labels).decision_function(train),
            clone(model).fit(train, labels).decision_function(train),
        )
        np.testing.assert_array_equal(train, before)

    def test_scoring_takes_fewer_vectors_when_memory_runs_out(self, model, monkeypatch):
        train, labels = histograms(20)
        model, block = clone(model).fit(train, labels), blocks.KernelSpec.block
        expected, room = model.decision_function(train), 3

        def limited(spec, vectors, backend):
            if len(vectors) > room:
                raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
            return block(spec, vectors, backend)

        monkeypatch.setattr(blocks.KernelSpec, "block", limited)
        np.testing.assert_allclose(model.decision_function(train), expected, atol=1e-5)
        room = 0
        with pytest.raises(UserError, match=r"too little free memory .* single vector.*device=cpu"):
            model.predict(train)

    @pytest.mark.parametrize(
        ("error", "raised"), [(torch.OutOfMemoryError, UserError), (RuntimeError, RuntimeError)]
    )
    def test_running_out_of_memory_in_fit_is_explained(self, model, error, raised, monkeypatch):
        def fail(*args):
            raise error("an error")

        monkeypatch.setattr(blocks, "large_matrix", fail)
        with pytest.raises(raised, match="learn 20 vectors" if raised is UserError else "an error"):
            clone(model).fit(*histograms(20))

    @pytest.mark.parametrize("value", [0.0, 3.0])
    def test_vectors_all_alike_give_finite_scores(self, model, value, device):
        vectors = torch.full((9, 20), value, device=device)
        model = clone(model).fit(vectors, [0, 1, 2] * 3)
        assert abs(model.decision_function(np.eye(20))).max() < 100
        assert model.decision_function(np.empty((0, 20))).shape == (0, 3)

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_streamed_vectors_must_be_finite(self, model, value, device, backend):
        vectors = torch.zeros((4, 20), device=device)
        vectors[2, 5] = value
        with pytest.raises(UserError, match="NaN"):
            clone(model).fit_batches(
                [vectors], [0, 1] * 2, 20, vectors.device, Context(backend), VectorKind()
            )

    @pytest.mark.parametrize("shape", [(3, 20), (5, 20), (4, 19)])
    def test_streamed_vectors_must_match_their_labels(self, model, shape):
        with pytest.raises(UserError, match="4 labels need 4 vectors of length 20"):
            clone(model).fit_batches(
                [torch.ones(shape)], [0, 1] * 2, 20, CPU, Context(), VectorKind()
            )


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf"},
        {"C": 0},
        {"C": "best"},
        {"sigma": -1},
        {"rho": None},
        {"a": 0},
        {"b": 2.5},
        {"normalise": "max"},
        {"max_steps": 0},
        {"max_primal_steps": 1.5},
        {"solver": "primal", "kernel": "chi2"},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(BadSetting, match=f"^{next(iter(settings))}="):
        SVM(**settings).check()


def test_a_kernel_svm_refuses_up_front_with_the_memory_that_it_would_need(device):
    with pytest.raises(UserError, match=r"1,000,000 images would need 7530.7 GiB.*linear_svm"):
        SVM("chi2").check_problem(VectorKind(), 1_000_000, 21504, torch.device(device))


def test_a_users_classifier_needs_no_default_for_its_context():
    class FirstEntry(Classifier):
        def learn(self, vectors, label_indices, kind, context):
            self.sign_ = torch.tensor([-1.0, 1.0])

        def scores(self, vectors, context):
            return vectors[:, :1] * self.sign_

    vectors, labels = [[-1.0], [2.0], [3.0], [-4.0]], ["low", "high", "high", "low"]
    assert (
        FirstEntry().fit(vectors, labels).score(X=vectors, y=["high", "low", "low", "low"]) == 0.75
    )
