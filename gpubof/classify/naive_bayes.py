"""Multinomial Naive Bayes."""

from collections.abc import Iterable

import numpy as np
import torch

from gpubof.classify.blocks import NOT_FINITE, KernelSpec, regroup
from gpubof.classify.calibration import HeldOut
from gpubof.classify.channels import columns_of, shares_of
from gpubof.classify.folds import ENOUGH, calibration_folds
from gpubof.classify.labels import membership
from gpubof.classify.normalise import Normalisation
from gpubof.classify.streaming import StreamingClassifier
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import upload
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.block import padded_table
from gpubof.runtime.context import Context
from gpubof.runtime.precision import full_precision

_RAW = KernelSpec(Normalisation())
_KEPT_ENTRIES = 1 << 24  # of the vectors that are kept for calibration


class NaiveBayes(StreamingClassifier):
    """Multinomial Naive Bayes on raw counts. Its scores are log posterior probabilities.

    P(word | class) = (smoothing + its count in the class) / (smoothing·K + all counts in the class)
    for vectors of K entries, and a class's prior is its share of the training images.
    Vectors with negative entries are refused. In a multi-label problem each class is set against
    the images without it, and its score is the log of its posterior odds. Several channels are
    each a multinomial of their own, and an image's log-likelihood is the weighted mean of theirs.

    Parameters
    ----------
    smoothing : float, default 1.0
        The count that is added to every word of every class. 1 is Laplace smoothing.
    class_weight : {None, "balanced"}, default None
        "balanced" weights the images so that all classes weigh the same, in counts and in priors.

    Attributes
    ----------
    weights_ : torch.Tensor
        (classes, K) values of log P(word | class), less their mean over the classes. If
        multi-label, they are less log P(word | not the class). With several channels, each
        channel's values are multiplied by its share of the weights.
    log_priors_ : torch.Tensor
        (classes,) values of log P(class), or if multi-label of its log odds.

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

    takes_multi_label = True

    weights_: torch.Tensor
    log_priors_: torch.Tensor

    def __init__(self, smoothing: float = 1.0, class_weight: str | None = None) -> None:
        self.smoothing = smoothing
        self.class_weight = class_weight

    def check(self) -> None:
        checks.between("smoothing", self.smoothing, 1e-30, 1e30)
        checks.choice("class_weight", self.class_weight, [None, "balanced"])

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
        targets, device = label_indices.cpu().numpy(), label_indices.device
        enough = min(ENOUGH, max(1, _KEPT_ENTRIES // self.n_features_in_))
        folds = calibration_folds(targets, context.seed, enough=enough)
        points = np.sort(np.concatenate(folds)) if folds else np.arange(len(targets))[:enough]
        shape = len(self.classes_) * targets.ndim, self.n_features_in_
        counts, kept, done = torch.zeros(shape, dtype=torch.float64, device=device), [], 0
        sizes = np.zeros(len(counts))
        for vectors in regroup(batches):
            groups = self._groups(targets[done : done + len(vectors)])
            present = np.flatnonzero(groups.any(1))
            # A scatter-add would sum in an order that varies between runs on a GPU.
            counts[upload(present, device)] += upload(groups[present], device).float() @ vectors
            rows = points[(done <= points) & (points < done + len(vectors))] - done
            kept.append(vectors[upload(rows, device)])
            sizes, done = sizes + groups.sum(1), done + len(vectors)
        if not counts.isfinite().all():
            raise UserError(NOT_FINITE)
        self.weights_, self.log_priors_ = self._estimate(counts, sizes)

        sample, counts = torch.cat(kept).cpu(), counts.cpu()
        scores = np.empty((len(points), len(self.classes_)), np.float32)
        for fold in folds or [points]:  # where no point can be spared, none is taken out
            rows, groups = np.searchsorted(points, fold), self._groups(targets[fold]) & bool(folds)
            vectors = sample[rows]
            others = (counts - torch.from_numpy(groups).float() @ vectors).clamp_(min=0)
            weights, log_priors = self._estimate(others, sizes - groups.sum(1))
            scores[rows] = torch.addmm(log_priors, vectors, weights.T).numpy()
        self._calibrate(HeldOut(points, scores), targets)

    def _groups(self, targets: np.ndarray) -> np.ndarray:
        """A row for each class's members, and if multi-label, then one for its non-members."""
        members = membership(targets, len(self.classes_)).T
        return np.concatenate([members, ~members]) if self.multi_label_ else members

    def _estimate(
        self, counts: torch.Tensor, group_sizes: np.ndarray
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights and the log priors, from each group's counts and its number of images."""
        # The first axis runs over the groups that compete: all classes, or a class and the rest.
        rivals = 2 if self.multi_label_ else len(counts)
        sizes = upload(group_sizes, counts.device).view(rivals, -1, 1)
        counts = counts.view(rivals, -1, counts.shape[1])
        if self.class_weight == "balanced":
            counts, sizes = counts * (sizes.mean(0) / sizes), torch.ones_like(sizes)
        likelihoods, channels = counts + self.smoothing, self._channels
        pieces = zip(columns_of(channels), shares_of(channels), strict=True) if channels else None
        for columns, share in pieces or [(slice(None), 1.0)]:
            words = likelihoods[..., columns]
            words.div_(words.sum(2, keepdim=True)).log_().mul_(share)
        priors = (sizes / sizes.sum(0)).log()[..., 0]
        if self.multi_label_:
            return (likelihoods[0] - likelihoods[1]).float(), (priors[0] - priors[1]).float()
        # What all classes share cancels in the posterior, and would only cost precision.
        return (likelihoods - likelihoods.mean(0))[:, 0].float(), priors[:, 0].float()

    def check_learnt(self) -> None:
        super().check_learnt()
        classes = len(self.classes_)
        require_tensor("NaiveBayes.weights_", self.weights_, (classes, self.n_features_in_))
        require_tensor("NaiveBayes.log_priors_", self.log_priors_, (classes,))

    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        table = self.prepared("table", lambda: padded_table(self.weights_.T))
        evidence = _RAW.block(vectors, context.backend).times(table, len(self.log_priors_))
        joint = evidence + self.log_priors_
        return joint if self.multi_label_ else joint.log_softmax(1)

    def terms(self, vectors: torch.Tensor, label_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        biases = self.log_priors_[label_index].expand(len(vectors))
        if not self.multi_label_:  # the posterior's normaliser belongs to no entry
            joint = vectors.double() @ self.weights_.T.double() + self.log_priors_
            biases = biases - joint.logsumexp(1)
        return vectors * self.weights_[label_index], biases
