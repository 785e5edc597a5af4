"""What every classifier shares: its contract with the pipeline, and scikit-learn's methods."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch

from gpubof.classify.blocks import rows_in_block
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import UserError
from gpubof.core.labels import best_labels
from gpubof.core.ragged import upload
from gpubof.core.stage import Stage, check_is_fitted, clone
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import gather, is_out_of_memory
from gpubof.runtime.threads import thread_map


def as_labels(labels: Any, count: int) -> np.ndarray:
    """A caller's `count` labels, as a checked array of shape (count,)."""
    if isinstance(labels, torch.Tensor):
        labels = labels.numpy(force=True)
    given = labels if hasattr(labels, "shape") else list(labels)
    values = np.asarray(given)
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{count} images need {count} labels, not an array of shape {values.shape}")
    values = values.reshape(count)
    items = given if isinstance(given, list) else values.tolist()
    missing = any(item is None or item != item for item in items)
    if missing or len({isinstance(item, str) for item in items}) > 1:
        raise UserError("labels must be all text or all numbers, with none missing")
    return values


def encode_labels(labels: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the index among them of each of `count` labels."""
    classes, label_indices = np.unique(as_labels(labels, count), return_inverse=True)
    if len(classes) < 2:
        raise UserError(
            f"a classifier needs at least 2 classes, but the labels are {classes.tolist()}"
        )
    return classes, label_indices


def as_decisions(scores: np.ndarray) -> np.ndarray:
    """scikit-learn's convention: two classes have one score, positive for the second."""
    return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores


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
    classes_ : numpy.ndarray
        The sorted labels. A label's index is its place among them, and its column in the scores.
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

    classes_: np.ndarray
    n_features_in_: int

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
            int64 of shape (n,), into `classes_`, on the vectors' device.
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
            (n, classes). The highest score in a row wins.
        """
        raise NotImplementedError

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
            (n,) labels of at least two classes, all text or all numbers.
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
        self.check_problem(kind, len(labels), length, device)
        return self.fit(gather(batches, len(labels), length, device), labels, context, kind)

    def _begin(
        self, labels: Any, count: int, length: int, device: torch.device, kind: VectorKind
    ) -> torch.Tensor:
        """Check the settings and the problem, forget the last one, and give the label indices."""
        self.check()
        self.forget()
        self.classes_, label_indices = encode_labels(labels, count)
        self.check_problem(kind, count, length, device)
        self.n_features_in_ = length
        return upload(label_indices, device)

    def decision_function(self, vectors: Any) -> np.ndarray:
        """Score every class.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n, classes), or for two classes (n,) and positive for the second.
        """
        return as_decisions(self._checked_scores(vectors))

    def predict(self, vectors: Any) -> np.ndarray:
        """Give each vector the label with the highest score.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.

        Returns
        -------
        numpy.ndarray
            (n,) members of `classes_`.
        """
        scores = self._checked_scores(vectors)
        return best_labels(scores, self.classes_)[0]

    def score(self, vectors: Any, labels: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`.

        Parameters
        ----------
        vectors : array-like or torch.Tensor
            (n, D) finite numbers.
        labels : array-like
            (n,) true labels.
        sample_weight : array-like, optional
            (n,) weights of the vectors. By default they are equal.

        Returns
        -------
        float
            The weighted share of vectors that get their label, from 0 to 1.
        """
        predicted = self.predict(vectors)
        correct = predicted == as_labels(labels, len(predicted))
        return float(np.average(correct, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags  # scikit-learn takes a second to import

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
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
        return self.scores(vectors.to(device)).cpu()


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
        label_indices = self._begin(labels, len(labels), length, device, kind)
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
