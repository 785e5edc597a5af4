from collections.abc import Iterable

import torch

from gpubof.classify.base import StreamingClassifier
from gpubof.classify.blocks import Space, regroup, widened
from gpubof.classify.normalise import Normalisation
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.precision import full_precision

_RAW = Space(Normalisation())


class NaiveBayes(StreamingClassifier):
    """Multinomial Naive Bayes on raw counts. Its scores are log posterior probabilities.

    P(word | class) = (smoothing + its count in the class) / (smoothing·K + all counts in the class)
    for vectors of K entries, and a class's prior is its share of the training images.
    """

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
        numbers: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        counts = numbers.new_zeros((len(self.classes_), self.n_features_in_), dtype=torch.float64)
        done = 0
        for vectors in regroup(batches):
            owners, done = numbers[done : done + len(vectors)], done + len(vectors)
            present = owners.unique()  # a product, because float atomics add in any order
            counts[present] += (present[:, None] == owners).float() @ vectors
        if not counts.isfinite().all():
            raise UserError("the training vectors contain NaN, infinity or numbers too large")
        counts += self.smoothing
        likelihoods = counts.div_(counts.sum(1, keepdim=True)).log_()
        # What all classes share cancels in the posterior, and would only cost precision.
        self.weights_ = (likelihoods - likelihoods.mean(0)).float()
        self.log_priors_ = (numbers.bincount().double() / len(numbers)).log().float()

    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        table = self.prepared("table", lambda: widened(self.weights_.T))
        evidence = _RAW.block(vectors, context.backend).times(table, len(self.log_priors_))
        return (evidence + self.log_priors_).log_softmax(1)
