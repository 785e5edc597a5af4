from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch

from gpubof.classify.blocks import rows_in_block
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import UserError
from gpubof.core.stage import Stage, check_is_fitted, clone
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import gather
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


def number_classes(labels: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the index among them of each of `count` labels."""
    classes, numbers = np.unique(as_labels(labels, count), return_inverse=True)
    if len(classes) < 2:
        raise UserError(
            f"a classifier needs at least 2 classes, but the labels are {classes.tolist()}"
        )
    return classes, numbers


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
    """

    def check_problem(
        self, kind: VectorKind, count: int, length: int, device: torch.device
    ) -> None:
        """Refuse, before any work, `count` vectors that mean nothing here or will not fit."""

    def for_warm_up(self, count: int) -> Self:
        """An unfitted copy that solves any problem in the way that suits `count` vectors.

        A run fits it to a few images first, so that the right kernels are compiled and loaded.
        """
        copy: Self = clone(self)
        return copy

    def learn(
        self, vectors: torch.Tensor, numbers: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        """Fit to (n, D) float32 vectors and their class numbers, without changing either."""
        raise NotImplementedError

    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """(n, classes); the highest wins."""
        raise NotImplementedError

    def fit(
        self,
        vectors: Any,
        labels: Any,
        context: Context = DEFAULT_CONTEXT,
        kind: VectorKind | None = None,
    ) -> Self:
        vectors = _as_vectors(vectors)
        if kind is None:
            signed = len(vectors) and vectors.min() < 0
            kind = VectorKind("l2", non_negative=False) if signed else VectorKind()
        numbers = self._begin(labels, len(vectors), vectors.shape[1], vectors.device, kind)
        self.learn(vectors, numbers, kind, context)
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
        """As `fit`, from vectors that arrive once, in order. The pipeline calls this."""
        return self.fit(gather(batches, len(labels), length, device), labels, context, kind)

    def _begin(
        self, labels: Any, count: int, length: int, device: torch.device, kind: VectorKind
    ) -> torch.Tensor:
        """Check the settings and the problem, forget the last one, and give the class numbers."""
        self.check()
        self.forget()
        self.classes_, numbers = number_classes(labels, count)
        self.check_problem(kind, count, length, device)
        self.n_features_in_ = length
        return torch.from_numpy(numbers).to(device)

    def decision_function(self, vectors: Any) -> np.ndarray:
        return as_decisions(self._checked_scores(vectors))

    def predict(self, vectors: Any) -> np.ndarray:
        winners = self._checked_scores(vectors).argmax(1)
        return self.classes_[winners]

    def score(self, vectors: Any, labels: Any, sample_weight: Any = None) -> float:
        """The share of (n, D) vectors that get their label, weighted by (n,) `sample_weight`."""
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
        if vectors.shape[1] != self.n_features_in_:
            raise UserError(
                f"expected vectors of length {self.n_features_in_}, not {vectors.shape[1]}"
            )
        return self._all_scores(vectors, self.at_home(vectors[:0]).device).numpy()

    def at_home(self, vectors: torch.Tensor) -> torch.Tensor:
        """The vectors, on the device of what was learnt."""
        learnt = (value for value in vars(self).values() if isinstance(value, torch.Tensor))
        return vectors.to(next(learnt, vectors).device)

    def _all_scores(self, vectors: torch.Tensor, device: torch.device) -> torch.Tensor:
        return self.scores(vectors.to(device)).cpu()


class StreamingClassifier(Classifier):
    """Writes `learn_batches` in place of `learn`, and so never needs all raw vectors at once."""

    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        numbers: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        """Fit to vectors that arrive once, in order, on the device of their class numbers."""
        raise NotImplementedError

    def needs_non_negative(self, kind: VectorKind) -> bool:
        """Whether, having learnt from this kind of vector, a negative entry means nothing."""
        return False

    def learn(
        self, vectors: torch.Tensor, numbers: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        self._learn_checked([vectors], numbers, kind, context)

    def fit_batches(
        self,
        batches: Iterable[torch.Tensor],
        labels: Any,
        length: int,
        device: torch.device,
        context: Context,
        kind: VectorKind,
    ) -> Self:
        numbers = self._begin(labels, len(labels), length, device, kind)
        self._learn_checked(batches, numbers, kind, context)
        return self

    def _learn_checked(
        self,
        batches: Iterable[torch.Tensor],
        numbers: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        self.refuses_negative_ = self.needs_non_negative(kind)
        self.learn_batches(self._counted(batches, len(numbers)), numbers, kind, context)

    def _counted(self, batches: Iterable[torch.Tensor], count: int) -> Iterator[torch.Tensor]:
        seen = 0
        for batch in batches:
            seen += len(batch)
            if seen > count or batch.shape[1:] != (self.n_features_in_,):
                break
            yield self._accepted(batch)
        else:
            if seen == count:
                return
        raise UserError(f"{count} labels need {count} vectors of length {self.n_features_in_}")

    def _all_scores(self, vectors: torch.Tensor, device: torch.device) -> torch.Tensor:
        def score(part: torch.Tensor) -> torch.Tensor:
            return self.scores(self._accepted(part.to(device))).cpu()

        parts = vectors.split(rows_in_block(vectors.shape[1], device))
        return torch.cat(
            thread_map(score, parts) if device.type == "cpu" else list(map(score, parts))
        )

    def _accepted(self, vectors: torch.Tensor) -> torch.Tensor:
        if self.refuses_negative_ and len(vectors) and (least := float(vectors.min())) < 0:
            raise UserError(
                f"{self!r} was set up for vectors without negative entries, but got {least:g}. "
                "An encoder of signed vectors must say so: kind = VectorKind(non_negative=False)."
            )
        return vectors
