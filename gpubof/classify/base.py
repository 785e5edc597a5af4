"""What every classifier shares: its contract with the pipeline, and scikit-learn's methods."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch

from gpubof.classify.average_precision import mean_average_precision
from gpubof.classify.blocks import rows_in_block
from gpubof.classify.calibration import HeldOut, fit_temperature, to_probabilities
from gpubof.classify.folds import FOLDS, calibration_folds
from gpubof.classify.labels import as_labels, encode_labels, label_matrix
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import ResultWarning, UserError
from gpubof.core.labels import best_labels
from gpubof.core.ragged import upload
from gpubof.core.stage import Stage, check_is_fitted, clone
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import gather, is_out_of_memory
from gpubof.runtime.threads import thread_map


def as_decisions(scores: np.ndarray) -> np.ndarray:
    """scikit-learn's convention: two classes have one score, positive for the second."""
    return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


def _count_of(labels: Any) -> int:
    return (
        labels.shape[0] if hasattr(labels, "shape") else len(labels)
    )  # a sparse matrix has no len


def _as_vectors(values: Any) -> torch.Tensor:
    """A finite sum clears a large matrix many times sooner than a look at each entry."""
    values = as_tensor(values).float()
    plain = values.ndim == 2 and values.shape[1] and values.sum().isfinite()
    return values if plain else as_descriptors("vectors", values)


class Classifier(Stage):
    """Learns from unnormalised vectors, and normalises them as it needs.

    A new classifier writes `learn` and `scores`. The rest makes it a scikit-learn classifier.

    Attributes
    ----------
    takes_multi_label : bool
        Set it to True in a class whose `learn` can take a label matrix.
    calibrates : bool
        Whether `fit` also fits up to five copies of a user's classifier to folds, for
        `predict_proba`. Set it to False in a class for which that is too slow.
    classes_ : numpy.ndarray
        The sorted labels, or a label matrix's columns: a data frame's names, or else 0, 1 and so
        on. A label's index is its place among them, and its column in the scores.
    multi_label_ : bool
        Whether an image may have any number of labels.
    calibrated_temperature_ : float or None
        What `predict_proba` divides the scores by.
    n_features_in_ : int
        The vectors' length, D.

    Examples
    --------
    >>> import torch
    >>> from gpubof import Classifier
    >>> class NearestMean(Classifier):
    ...     def learn(self, vectors, label_indices, kind, context):
    ...         members = [vectors[label_indices == k] for k in range(len(self.classes_))]
    ...         self.means_ = torch.stack([rows.mean(0) for rows in members])
    ...     def scores(self, vectors, context=None):
    ...         return -torch.cdist(vectors, self.means_)
    >>> NearestMean().fit([[0, 1], [0, 2], [5, 0]], ["a", "a", "b"]).predict([[4, 1]]).tolist()
    ['b']
    """

    takes_multi_label: ClassVar[bool] = False
    calibrates: ClassVar[bool] = True

    classes_: np.ndarray
    n_features_in_: int
    # Older model files hold neither of these.
    multi_label_: bool = False
    calibrated_temperature_: float | None = None

    def check_labels(self, label_indices: np.ndarray) -> None:
        """Refuse, before any work, a multi-label problem that this classifier cannot learn.

        Parameters
        ----------
        label_indices : numpy.ndarray
            (n,) indices, or the (n, classes) matrix of a multi-label problem.
        """
        if label_indices.ndim == 2 and not self.takes_multi_label:
            raise UserError(
                f"{type(self).__name__} takes one label for each image, but these are multi-label. "
                "Use SVM or NaiveBayes, or set takes_multi_label = True in a class whose learn "
                "can take an (n, classes) matrix."
            )

    def check_learnt(self) -> None:
        temperature = self.calibrated_temperature_
        if temperature is not None and not 0 < temperature < math.inf:
            raise ValueError(f"{type(self).__name__}.calibrated_temperature_ is {temperature}")

    def check_problem(
        self, kind: VectorKind, count: int, length: int, device: torch.device
    ) -> None:
        """Refuse, before any work, `count` vectors that mean nothing here or will not fit.

        It is called before any image is read, and again before any is encoded.

        Parameters
        ----------
        kind : VectorKind
            What the encoder says of its vectors.
        count, length : int
            The number of training vectors and their entries. At the first call, `length` may be
            only a lower bound.
        device : torch.device
            Where the vectors will be.
        """

    def for_warm_up(self, count: int) -> Self:
        """An unfitted copy that solves any problem in the way that suits `count` vectors.

        A run fits it to a few images first, so that the right kernels are compiled and loaded.
        """
        copy: Self = clone(self)
        return copy

    def learn(
        self, vectors: torch.Tensor, label_indices: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        """Learn from the training vectors, without changing them.

        Parameters
        ----------
        vectors : torch.Tensor
            float32 of shape (n, D), not normalised.
        label_indices : torch.Tensor
            int64 of shape (n,), into `classes_`, on the vectors' device. For a multi-label
            problem it is a boolean matrix of shape (n, classes).
        kind : VectorKind
            What the encoder says of its vectors.
        context : Context
            The run's backend and seed.
        """
        raise NotImplementedError

    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """Score every class. It may be called from several threads at once.

        Parameters
        ----------
        vectors : torch.Tensor
            float32 of shape (n, D), not normalised, on the device of what was learnt.
        context : Context, optional
            The run's backend.

        Returns
        -------
        torch.Tensor
            (n, classes). The highest score in a row wins, or if multi-label, all above 0.
        """
        raise NotImplementedError

    def terms(
        self, vectors: torch.Tensor, label_index: int
    ) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Take a class's scores apart into a term for each entry and a bias, if they are linear.

        `gpubof.explain` calls this on gpubof's own classifiers, and a new one need not write it.

        Parameters
        ----------
        vectors : torch.Tensor
            As for `scores`.
        label_index : int
            The class's place in `classes_`.

        Returns
        -------
        (torch.Tensor, torch.Tensor) or None
            The (n, D) terms and the (n,) biases, or None if a score is no such sum.
        """
        return None

    def fit(
        self,
        vectors: Any,
        labels: Any,
        context: Context = DEFAULT_CONTEXT,
        kind: VectorKind | None = None,
    ) -> Self:
        """Learn from labelled vectors, on the device where they are.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.
        labels : array-like
            (n,) labels of at least two classes, all text or all numbers. For a multi-label problem,
            an (n, classes) matrix of 0 and 1, or a list or set of labels for each vector.
        context : Context, optional
            The backend and the seed.
        kind : VectorKind, optional
            By default, vectors without negative entries count as histograms, and others as suited
            to L2 normalisation.

        Returns
        -------
        self
        """
        vectors = _as_vectors(vectors)
        if kind is None:
            signed = len(vectors) and vectors.min() < 0
            kind = VectorKind("l2", non_negative=False) if signed else VectorKind()
        label_indices = self._begin(labels, len(vectors), vectors.shape[1], vectors.device, kind)
        self.learn(vectors, label_indices, kind, context)
        self._calibrate_by_refitting(vectors, label_indices, kind, context)
        return self

    def fit_batches(
        self,
        batches: Iterable[torch.Tensor],
        labels: Any,
        length: int,
        device: torch.device,
        context: Context,
        kind: VectorKind,
    ) -> Self:
        """As `fit`, from batches of vectors of `length` entries that arrive once, in order.

        The pipeline calls this. A problem that is refused is refused before any batch is read.
        """
        self.check()
        count = _count_of(labels)
        self.check_labels(encode_labels(labels, count)[1])
        self.check_problem(kind, count, length, device)
        return self.fit(gather(batches, count, length, device), labels, context, kind)

    def _begin(
        self, labels: Any, count: int, length: int, device: torch.device, kind: VectorKind
    ) -> torch.Tensor:
        """Check the settings and the problem, forget the last one, and give the label indices."""
        self.check()
        self.forget()
        classes, label_indices = encode_labels(labels, count)
        self.check_labels(label_indices)
        self.classes_, self.multi_label_ = classes, label_indices.ndim == 2
        self.check_problem(kind, count, length, device)
        self.n_features_in_ = length
        return upload(label_indices, device)

    def _calibrate(self, held_out: HeldOut, targets: np.ndarray) -> None:
        self.calibrated_temperature_ = fit_temperature(held_out.scores, targets[held_out.points])

    def _calibrate_by_refitting(
        self, vectors: torch.Tensor, label_indices: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        """For a classifier whose `learn` has no cheaper way to out-of-fold scores."""
        if not self.calibrates or self.calibrated_temperature_ is not None:
            return
        targets, everything = label_indices.cpu().numpy(), np.arange(len(vectors))
        # What the run's cache remembers was derived from all the vectors.
        context = Context(context.backend, context.seed)

        def scores_of(points: np.ndarray) -> torch.Tensor:
            rest, copy = upload(np.delete(everything, points), vectors.device), clone(self)
            copy.classes_, copy.multi_label_ = self.classes_, self.multi_label_
            copy.n_features_in_ = self.n_features_in_
            copy.learn(vectors[rest], label_indices[rest], kind, context)
            return copy.scores(copy.to_device(vectors[upload(points, vectors.device)]), context)

        folds = calibration_folds(targets, context.seed, FOLDS)
        try:
            parts = [*map(scores_of, folds)] or [self.scores(self.to_device(vectors), context)]
            scores = torch.cat(parts).float().numpy(force=True)
            self._calibrate(HeldOut(np.concatenate(folds or [everything]), scores), targets)
        except Exception as error:  # it has learnt, and must not be lost for want of probabilities
            warnings.warn(
                f"{type(self).__name__} will give no probabilities, since it failed on a fold of "
                f"its training vectors: {error!r}",
                ResultWarning,
                stacklevel=3,
            )

    def decision_function(self, vectors: Any) -> np.ndarray:
        """Score every class.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n, classes), or for a choice between two classes (n,) and positive for the second.
        """
        return self.decisions_from(self._checked_scores(vectors))

    def predict(self, vectors: Any) -> np.ndarray:
        """Give each vector the label with the highest score, or if multi-label, all above 0.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n,) members of `classes_`, or if multi-label an (n, classes) matrix of 0 and 1.
        """
        return self.predict_from(self._checked_scores(vectors))

    def predict_proba(self, vectors: Any) -> np.ndarray:
        """Give each class a probability, which was calibrated on folds of the training set.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n, classes). A row sums to 1, and its largest is the predicted class. If multi-label,
            each class has a probability of its own, which is above ½ where it is predicted.
        """
        return self.probabilities(self._checked_scores(vectors))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, or if multi-label the mean average precision.

        Parameters
        ----------
        X : array-like or torch.Tensor
            (n, D) finite vectors.
        y : array-like
            The true labels, in any form that `fit` takes.
        sample_weight : array-like, optional
            (n,) weights of the vectors. By default they are equal.

        Returns
        -------
        float
            A fraction from 0 to 1.
        """
        return self.score_from(self._checked_scores(X), y, sample_weight)

    def decisions_from(self, scores: Any) -> np.ndarray:
        """What `decision_function` gives, from (n, classes) `scores` on the host."""
        return np.asarray(scores) if self.multi_label_ else as_decisions(np.asarray(scores))

    def predict_from(self, scores: Any) -> np.ndarray:
        """What `predict` gives, from (n, classes) `scores` on the host."""
        if self.multi_label_:
            return (np.asarray(scores) > 0).astype(np.int64)
        return best_labels(np.asarray(scores), self.classes_)[0]

    def probabilities(self, scores: Any) -> np.ndarray:
        """What `predict_proba` gives, from (n, classes) `scores` on the host."""
        return to_probabilities(np.asarray(scores), self.require_calibration(), self.multi_label_)

    def require_calibration(self) -> float:
        """The temperature. A model without one is refused, so call this before any long work."""
        if self.calibrated_temperature_ is None:
            remedy = "refit it" if self.calibrates else "set calibrates = True and refit it"
            raise UserError(
                f"this {type(self).__name__} was fitted without calibration, so it has scores "
                f"but no probabilities: {remedy}"
            )
        return self.calibrated_temperature_

    def score_from(self, scores: Any, labels: Any, sample_weight: Any = None) -> float:
        """What `score` gives, from (n, classes) `scores` on the host."""
        if self.multi_label_:
            truth = label_matrix(labels, self.classes_, len(scores))
            return mean_average_precision(truth, scores, sample_weight)
        correct = self.predict_from(scores) == as_labels(labels, len(scores))
        return float(np.average(correct, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags  # scikit-learn takes a second to import

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(multi_label=self.takes_multi_label)
        tags.target_tags.required = True
        return tags

    def _checked_scores(self, vectors: Any) -> np.ndarray:
        check_is_fitted(self)
        vectors = _as_vectors(vectors)
        self._require_length(vectors)
        return self._all_scores(vectors, self.to_device(vectors[:0]).device).numpy()

    def _require_length(self, vectors: torch.Tensor) -> None:
        if vectors.shape[1:] != (self.n_features_in_,):
            raise UserError(
                f"expected vectors of length {self.n_features_in_}, not {vectors.shape[-1]}"
            )

    def to_device(self, vectors: torch.Tensor) -> torch.Tensor:
        """The vectors, on the device of what was learnt."""
        learnt = (value for value in vars(self).values() if isinstance(value, torch.Tensor))
        return vectors.to(next(learnt, vectors).device)

    def _all_scores(self, vectors: torch.Tensor, device: torch.device) -> torch.Tensor:
        return self.scores(vectors.to(device), DEFAULT_CONTEXT).cpu()


class StreamingClassifier(Classifier):
    """Writes `learn_batches` in place of `learn`, and so never needs all raw vectors at once.

    It also writes `_scores` in place of `scores`, which gives it fewer vectors at a time if a GPU
    runs out of memory.
    """

    refuses_negative_: bool

    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        """Fit to vectors that arrive once, in order, on the device of their label indices."""
        raise NotImplementedError

    def needs_non_negative(self, kind: VectorKind) -> bool:
        """Whether, having learnt from this kind of vector, a negative entry means nothing."""
        return False

    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        raise NotImplementedError

    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        self._require_length(vectors)  # the kernels check no index
        try:
            return self._scores(vectors, context)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # The failed attempt's tensors are freed only once the handler has ended.
        if len(vectors) <= 1:
            raise self._out_of_memory("score a single vector", vectors.device)
        return torch.cat([self.scores(half, context) for half in vectors.chunk(2)])

    def _out_of_memory(self, task: str, device: torch.device) -> UserError:
        return UserError(
            f"{device} has too little free memory for {self!r} to {task}. Free some, or use "
            "device=cpu, or train on fewer images or words."
        )

    def learn(
        self, vectors: torch.Tensor, label_indices: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        self._learn_checked([vectors], label_indices, kind, context)

    def fit_batches(
        self,
        batches: Iterable[torch.Tensor],
        labels: Any,
        length: int,
        device: torch.device,
        context: Context,
        kind: VectorKind,
    ) -> Self:
        label_indices = self._begin(labels, _count_of(labels), length, device, kind)
        self._learn_checked(batches, label_indices, kind, context)
        return self

    def _learn_checked(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        self.refuses_negative_ = self.needs_non_negative(kind)
        count = len(label_indices)
        try:
            self.learn_batches(self._counted(batches, count), label_indices, kind, context)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise self._out_of_memory(f"learn {count:,} vectors", label_indices.device) from None

    def _counted(self, batches: Iterable[torch.Tensor], count: int) -> Iterator[torch.Tensor]:
        seen = 0
        for batch in batches:
            seen += len(batch)
            if seen > count or batch.shape[1:] != (self.n_features_in_,):
                break
            yield self._checked_signs(batch)
        else:
            if seen == count:
                return
        raise UserError(f"{count} labels need {count} vectors of length {self.n_features_in_}")

    def _all_scores(self, vectors: torch.Tensor, device: torch.device) -> torch.Tensor:
        def score(part: torch.Tensor) -> torch.Tensor:
            return self.scores(self._checked_signs(part.to(device))).cpu()

        parts = vectors.split(rows_in_block(vectors.shape[1], device))
        return torch.cat(
            thread_map(score, parts) if device.type == "cpu" else list(map(score, parts))
        )

    def _checked_signs(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.refuses_negative_ and len(vectors) and (least := float(vectors.min())) < 0:
            raise UserError(
                f"{self!r} was set up for vectors without negative entries, but got {least:g}. "
                "An encoder of signed vectors must say so: kind = VectorKind(non_negative=False)."
            )
        return vectors
