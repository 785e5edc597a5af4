"""Multinomial Naive Bayes."""

from collections.abc import Iterable

import torch

from gpubof.classify.base import StreamingClassifier
from gpubof.classify.blocks import NOT_FINITE, KernelSpec, regroup
from gpubof.classify.normalise import Normalisation
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.block import padded_table
from gpubof.runtime.context import Context
from gpubof.runtime.precision import full_precision

_RAW = KernelSpec(Normalisation())


class NaiveBayes(StreamingClassifier):
    """Multinomial Naive Bayes on raw counts. Its scores are log posterior probabilities.

    P(word | class) = (smoothing + its count in the class) / (smoothing·K + all counts in the class)
    for vectors of K entries, and a class's prior is its share of the training images.
    Vectors with negative entries are refused.

    Parameters
    ----------
    smoothing : float, default 1.0
        The count that is added to every word of every class. 1 is Laplace smoothing.

    Attributes
    ----------
    weights_ : torch.Tensor
        (classes, K) values of log P(word | class), less their mean over the classes.
    log_priors_ : torch.Tensor
        (classes,) values of log P(class).

    References
    ----------
    Csurka, Dance, Fan, Willamowski and Bray, "Visual categorization with bags of keypoints",
    ECCV Workshop on Statistical Learning in Computer Vision, 2004.

    Examples
    --------
    >>> from gpubof import NaiveBayes
    >>> bayes = NaiveBayes().fit([[4, 0, 1], [0, 3, 1]], ["cat", "dog"])
    >>> bayes.predict([[0, 2, 5]]).tolist()
    ['dog']
    """

    weights_: torch.Tensor
    log_priors_: torch.Tensor

    def __init__(self, smoothing: float = 1.0) -> None:
        self.smoothing = smoothing

    def check(self) -> None:
        checks.between("smoothing", self.smoothing, 1e-30, 1e30)

    def check_problem(
        self, kind: VectorKind, count: int, length: int, device: torch.device
    ) -> None:
        if not kind.non_negative:
            raise UserError(
                "classifier=naive_bayes needs counts, but these vectors have negative entries. "
                "Use encoding=histogram or encoding=soft, or for this encoding an SVM: "
                "classifier=linear_svm, gaussian_svm, htrbf_svm, intersection_svm or chi2_svm."
            )

    def needs_non_negative(self, kind: VectorKind) -> bool:
        return True

    @full_precision()
    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        counts = label_indices.new_zeros(
            (len(self.classes_), self.n_features_in_), dtype=torch.float64
        )
        done = 0
        for vectors in regroup(batches):
            targets, done = label_indices[done : done + len(vectors)], done + len(vectors)
            present = targets.unique()
            # A scatter-add would sum in an order that varies between runs on a GPU.
            counts[present] += (present[:, None] == targets).float() @ vectors
        if not counts.isfinite().all():
            raise UserError(NOT_FINITE)
        counts += self.smoothing
        likelihoods = counts.div_(counts.sum(1, keepdim=True)).log_()
        # What all classes share cancels in the posterior, and would only cost precision.
        self.weights_ = (likelihoods - likelihoods.mean(0)).float()
        self.log_priors_ = (label_indices.bincount().double() / len(label_indices)).log().float()

    def check_learnt(self) -> None:
        classes = len(self.classes_)
        require_tensor("NaiveBayes.weights_", self.weights_, (classes, self.n_features_in_))
        require_tensor("NaiveBayes.log_priors_", self.log_priors_, (classes,))

    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        table = self.prepared("table", lambda: padded_table(self.weights_.T))
        evidence = _RAW.block(vectors, context.backend).times(table, len(self.log_priors_))
        return (evidence + self.log_priors_).log_softmax(1)
