"""Classifiers on vectors that are several channels end to end."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.naive_bayes import MultinomialNB
from test_classifiers import KERNELS, literal_kernel, svc_scores
from vectors import hellinger, histograms, l2, mixtures, signed

from gpubof import SVM, Classifier, Context, NaiveBayes, UserError, VectorKind
from gpubof.classify.channels import ChannelPart, joint_kind
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import digest_of, read_stage, write_stage

CPU = torch.device("cpu")
LINEAR = [SVM(), SVM(solver="primal"), NaiveBayes()]
COUNTS, SIGNED = VectorKind(), VectorKind("l2", non_negative=False)
MIXED = [ChannelPart(300, COUNTS, 3.0), ChannelPart(40, SIGNED, 1.0)]
BOTH_COUNTS = [ChannelPart(100, COUNTS, 3.0), ChannelPart(200, COUNTS, 1.0)]


def mixed(count, seed=0):
    """A histogram beside a far longer signed vector. Two images each lack one of them."""
    (counts, labels), other = histograms(count, seed=seed), 1000 * signed(count, seed=seed)[0]
    counts[1], other[2] = 0, 0
    return np.hstack([counts, other]), labels


def by_hand(vectors):
    return np.hstack([0.75**0.5 * hellinger(vectors[:, :300]), 0.5 * l2(vectors[:, 300:])])


def streamed(model, vectors, labels, channels, device="cpu", context=None):
    values = torch.from_numpy(vectors).to(device)
    arguments = labels, vectors.shape[1], values.device, context or Context(), joint_kind(channels)
    return clone(model).fit_batches(iter(values.split(23)), *arguments, channels=channels)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_kernel_is_the_weighted_mean_of_the_channels(kernel, device, backend, tmp_path):
    (train, labels), test = mixed(60), mixed(20, seed=1)[0]
    gram = 0.75 * literal_kernel(kernel, train[:, :300], test[:, :300])
    gram += 0.25 * literal_kernel(kernel, train[:, 300:], test[:, 300:])
    expected = svc_scores(gram, labels, 2 / gram.diagonal().mean())
    model = streamed(SVM(kernel, C=2), train, labels, MIXED, device, Context(backend))
    write_stage(model, tmp_path / "model")
    check_fitted(again := read_stage(tmp_path / "model", CPU))
    for svm in (model, again):
        scores = svm.apply(torch.from_numpy(test), Context(backend)).cpu()
        np.testing.assert_allclose(scores, expected, atol=4e-3)


def test_the_primal_solver_scales_channels_by_the_root(device):
    (train, labels), test = mixed(80), mixed(20, seed=1)[0]
    model = streamed(SVM(solver="primal"), train, labels, MIXED, device)
    peer = SVM(solver="primal", normalise="none").fit(by_hand(train), labels)
    np.testing.assert_allclose(
        model.decision_function(test), peer.decision_function(by_hand(test)), atol=0.03
    )


def test_naive_bayes_weights_the_log_likelihoods(device):
    (train, labels), test = histograms(90), histograms(20, seed=1)[0]
    joint = np.log(np.bincount(labels) / 90)
    for columns, share in ((slice(100), 0.75), (slice(100, None), 0.25)):
        peer = MultinomialNB().fit(train[:, columns], labels)
        joint = joint + share * test[:, columns] @ peer.feature_log_prob_.T
    model = streamed(NaiveBayes(), train, labels, BOTH_COUNTS, device)
    np.testing.assert_allclose(model.decision_function(test), log_softmax(joint, 1), atol=1e-4)
    with pytest.raises(UserError, match="negative entries"):
        streamed(NaiveBayes(), *mixed(20), MIXED)


@pytest.mark.parametrize(
    "model", [SVM(), SVM(solver="primal"), SVM("chi2"), NaiveBayes()], ids=repr
)
def test_only_the_ratios_of_the_weights_count(model):
    train, labels = mixtures(60)
    scaled = [replace(part, weight=part.weight * 1e-6) for part in BOTH_COUNTS]
    first, second = (streamed(model, train, labels, parts) for parts in (BOTH_COUNTS, scaled))
    np.testing.assert_allclose(first.predict_proba(train), second.predict_proba(train), atol=1e-4)
    silent = streamed(model, train, labels, [BOTH_COUNTS[0], ChannelPart(200, COUNTS, 0)])
    alone = streamed(model, train[:, :100], labels, BOTH_COUNTS[:1])
    np.testing.assert_allclose(
        silent.decision_function(train), alone.decision_function(train[:, :100]), atol=0.03
    )
    assert digest_of(alone) == digest_of(clone(model).fit(train[:, :100], labels))


@pytest.mark.parametrize("model", LINEAR, ids=repr)
def test_terms_add_up_to_the_score(model):
    train, labels = histograms(40)
    model, vectors = streamed(model, train, labels, BOTH_COUNTS), torch.from_numpy(train)
    terms, biases = model.terms(vectors, 2)
    assert terms.shape == vectors.shape
    np.testing.assert_allclose(terms.sum(1) + biases, model.apply(vectors)[:, 2], atol=1e-4)


def test_a_sweep_over_weights_computes_each_gram_matrix_once():
    (train, labels), memory = histograms(40), {}

    def remember(name, settings, compute):
        return memory[settings] if settings in memory else memory.setdefault(settings, compute())

    for weight in (1, 0.2, 5):
        channels = [BOTH_COUNTS[0], ChannelPart(200, COUNTS, weight)]
        recalled = streamed(SVM(), train, labels, channels, context=Context(remember=remember))
        assert digest_of(recalled) == digest_of(streamed(SVM(), train, labels, channels))
    assert len(memory) == 2


def test_a_users_classifier_gets_normalised_weighted_channels():
    class NearestMean(Classifier):
        def check_problem(self, kind, count, length, device):
            assert (kind, length) == (VectorKind("none", non_negative=False), 340)

        def learn(self, vectors, label_indices, kind, context):
            self.means_ = torch.stack([vectors[label_indices == k].mean(0) for k in range(4)])

        def scores(self, vectors, context):
            return -torch.cdist(vectors, self.means_)

    (train, labels), test = mixed(40), mixed(12, seed=1)[0]
    peer = NearestMean().fit(by_hand(train), labels, kind=joint_kind(MIXED))
    whole = NearestMean().fit(train, labels, channels=MIXED)
    for model in (whole, streamed(NearestMean(), train, labels, MIXED)):
        np.testing.assert_allclose(
            model.predict_proba(test), peer.predict_proba(by_hand(test)), atol=1e-3
        )


def test_signs_are_checked_channel_by_channel():
    train, labels = mixed(20)
    model = SVM("chi2").fit(train, labels, channels=MIXED)
    train[3, 5] = -1
    with pytest.raises(UserError, match="without negative entries"):
        model.predict(train)


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        (MIXED, "340 entries in all"),
        ([replace(part, weight=0) for part in BOTH_COUNTS], "weight above 0"),
        ([replace(part, weight=np.nan) for part in BOTH_COUNTS], "weight=nan"),
    ],
)
def test_unsound_channels_are_refused(channels, message):
    with pytest.raises(UserError, match=message):
        SVM().fit(*histograms(12), channels=channels)


def test_a_model_whose_channels_do_not_fit_is_refused():
    model = SVM().fit(*histograms(12), channels=BOTH_COUNTS)
    model.channel_svms_.reverse()
    with pytest.raises(ValueError, match="channel_svms_ do not suit"):
        check_fitted(model)
