"""What every classifier shares: its contract with the pipeline, and how it is fitted."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch

from gpubof.classify.calibration import HeldOut, fit_temperature
from gpubof.classify.channels import ChannelPart, check_channels, joined, joint_kind
from gpubof.classify.folds import FOLDS, calibration_folds
from gpubof.classify.labels import encode_labels
from gpubof.classify.predictions import Predictions
from gpubof.core.arrays import as_descriptors, as_tensor
from gpubof.core.errors import ResultWarning, UserError
from gpubof.core.ragged import upload
from gpubof.core.stage import Stage, check_is_fitted, clone
from gpubof.encoding.base import VectorKind
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import gather


def _count_of(labels: Any) -> int:
    return (
        labels.shape[0] if hasattr(labels, "shape") else len(labels)
    )  # a sparse matrix has no len


def _as_vectors(values: Any) -> torch.Tensor:
    """A finite sum clears a large matrix many times sooner than a look at each entry."""
    values = as_tensor(values).float()
    plain = values.ndim == 2 and values.shape[1] and values.sum().isfinite()
    return values if plain else as_descriptors("vectors", values)


class Classifier(Predictions, Stage):
    """Learns from unnormalised vectors, and normalises them as it needs.

    A new classifier writes `learn` and `scores`. The rest makes it a scikit-learn classifier.
    If a model has several channels, those two methods get one vector for each image, in which every
    channel is already normalised as its encoder suggests, and scaled by the root of its share of
    the weights.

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
    channel_parts_ : list of dict or None
        Each channel's length, kind and weight, if there are several.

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

    n_features_in_: int
    channel_parts_: list[dict[str, Any]] | None = None

    @property
    def _channels(self) -> list[ChannelPart]:
        """The channels if there are several, and otherwise nothing."""
        return [ChannelPart.restored(values) for values in self.channel_parts_ or ()]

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
        if self.channel_parts_ is not None:
            check_channels(self._channels, self.n_features_in_)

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

    def apply(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """The `scores` of vectors as the encoders give them. The pipeline calls this.

        Parameters
        ----------
        vectors : torch.Tensor
            float32 of shape (n, D), on any device, with the channels end to end.
        context : Context, optional
            The run's backend.

        Returns
        -------
        torch.Tensor
            (n, classes), on the device of what was learnt.
        """
        return self.scores(self._as_learnt(self.to_device(vectors)), context)

    def _as_learnt(self, vectors: torch.Tensor) -> torch.Tensor:
        """The vectors as `learn` and `scores` take them."""
        return joined(vectors, self._channels) if self.channel_parts_ else vectors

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
        channels: Sequence[ChannelPart] | None = None,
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
        channels : sequence of ChannelPart, optional
            The length, kind and weight of each channel, if a vector is several channels' vectors
            end to end. They take the place of `kind`.

        Returns
        -------
        self
        """
        vectors = _as_vectors(vectors)
        if channels:
            kind = joint_kind(channels)
        elif kind is None:
            signed = len(vectors) and vectors.min() < 0
            kind = VectorKind("l2", non_negative=False) if signed else VectorKind()
        count, length = vectors.shape
        label_indices = self._begin(labels, count, length, vectors.device, kind, channels)
        self._learn_calibrated(self._as_learnt(vectors), label_indices, kind, context)
        return self

    def fit_batches(
        self,
        batches: Iterable[torch.Tensor],
        labels: Any,
        length: int,
        device: torch.device,
        context: Context,
        kind: VectorKind,
        channels: Sequence[ChannelPart] | None = None,
    ) -> Self:
        """As `fit`, from batches of vectors of `length` entries that arrive once, in order.

        The pipeline calls this. A problem that is refused is refused before any batch is read.
        """
        kind, count = joint_kind(channels) if channels else kind, _count_of(labels)
        label_indices = self._begin(labels, count, length, device, kind, channels)
        self._learn_stream(batches, label_indices, kind, context)
        return self

    def _learn_stream(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        shape, device = (len(label_indices), self.n_features_in_), label_indices.device
        vectors = _as_vectors(gather(map(self._as_learnt, batches), *shape, device))
        self._learn_calibrated(vectors, label_indices, kind, context)

    def _learn_calibrated(
        self, vectors: torch.Tensor, label_indices: torch.Tensor, kind: VectorKind, context: Context
    ) -> None:
        self.learn(vectors, label_indices, kind, context)
        self._calibrate_by_refitting(vectors, label_indices, kind, context)

    def _begin(
        self,
        labels: Any,
        count: int,
        length: int,
        device: torch.device,
        kind: VectorKind,
        channels: Sequence[ChannelPart] | None,
    ) -> torch.Tensor:
        """Check the settings and the problem, forget the last one, and give the label indices."""
        self.check()
        self.forget()
        classes, label_indices = encode_labels(labels, count)
        self.check_labels(label_indices)
        self.classes_, self.multi_label_ = classes, label_indices.ndim == 2
        if channels:
            check_channels(channels, length)
            if len(channels) > 1:
                self.channel_parts_ = [part.stored() for part in channels]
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
                stacklevel=4,
            )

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
        return self.apply(vectors).cpu()
