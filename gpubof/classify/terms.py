"""A linear classifier's score for a class, as a bias and one term for each entry of the vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gpubof.classify.base import Classifier
from gpubof.classify.naive_bayes import NaiveBayes
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.classify.svm import SVM


class Terms(NamedTuple):
    entries: torch.Tensor  # (n, D) float32
    biases: torch.Tensor  # (n,) what no entry accounts for


def terms_of(classifier: Classifier, vectors: torch.Tensor, label_index: int) -> Terms | None:
    """The parts of the (n, D) unnormalised vectors' scores, or None if they are no such sum."""
    split = _LINEAR.get(type(classifier))  # a subclass may score in another way
    return split and split(classifier, vectors, label_index)


def _of_svm(svm: SVM, vectors: torch.Tensor, label_index: int) -> Terms | None:
    if svm.kernel != "linear":
        return None
    entries = NORMALISATIONS[svm.normalise_](vectors) * svm.weights_[label_index]
    return Terms(entries, svm.biases_[label_index].expand(len(vectors)))


def _of_naive_bayes(bayes: NaiveBayes, vectors: torch.Tensor, label_index: int) -> Terms:
    """The log posterior is linear but for its normaliser, which is the same for every class."""
    joint = vectors.double() @ bayes.weights_.T.double() + bayes.log_priors_
    biases = bayes.log_priors_[label_index] - joint.logsumexp(1)
    return Terms(vectors * bayes.weights_[label_index], biases)


_LINEAR: dict[type, Callable[[Any, torch.Tensor, int], Terms | None]] = {
    SVM: _of_svm,
    NaiveBayes: _of_naive_bayes,
}
