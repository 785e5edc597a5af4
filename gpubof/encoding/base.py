"""What all encoders share."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch

from gpubof.core.errors import UserError
from gpubof.core.records import Features
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.data.sampling import sample_points
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.vocabulary.kmeans import DEFAULT_WORDS, Vocabulary

MAX_LENGTH = 1 << 24


@dataclass(frozen=True)
class VectorKind:
    """What a classifier needs to know of an encoder's vectors.

    Parameters
    ----------
    normalisation : {"hellinger", "l2", "l1", "none"}, default "hellinger"
        The map that suits a linear SVM.
    non_negative : bool, default True
        Whether no entry is ever negative, as Naive Bayes and the histogram kernels need to know.

    Examples
    --------
    >>> VectorKind("l2", non_negative=False).normalisation
    'l2'
    """

    normalisation: str = "hellinger"  # the map that suits a linear SVM
    non_negative: bool = True


class Encoder(Stage):
    """The base of encoders, which pool each image's points into one unnormalised vector.

    A new encoder writes `length` and `encode`.

    Attributes
    ----------
    kind : VectorKind
        Tells the classifier how to treat the vectors.
    default_words : int
        The vocabulary's size if the user gives none.
    vocabulary_ : Vocabulary
        The fitted words.

    Examples
    --------
    >>> class PointCount(Encoder):
    ...     def length(self, words, width=None):
    ...         return 1
    ...
    ...     def encode(self, features, context):
    ...         return features.counts[:, None].float()
    """

    kind: ClassVar[VectorKind] = VectorKind()
    default_words: ClassVar[int] = DEFAULT_WORDS
    vocabulary_: Vocabulary

    def length(self, words: int, width: int | None = None) -> int:
        """The number of entries in a vector.

        Parameters
        ----------
        words : int
            The vocabulary's size.
        width : int, optional
            The entries of a word. Before that is known, the result is the least possible length.
        """
        raise NotImplementedError

    def fit(
        self, training: Batches, vocabulary: Vocabulary, context: Context = DEFAULT_CONTEXT
    ) -> Self:
        """Fit the vocabulary, in whichever space this encoder works, and return the encoder.

        Parameters
        ----------
        training : Batches
            The training images, with their selected features.
        vocabulary : Vocabulary
            An unfitted vocabulary, which becomes `vocabulary_`.
        context : Context, optional
        """
        sample = self._sample(training, vocabulary, context)
        self.vocabulary_ = vocabulary.fit(sample.descriptors, context)
        return self

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """Give each image its vector, as (n, length) float32. An image without points gives zeros.

        Parameters
        ----------
        features : Features
            N points of n images, like those of the training images.
        context : Context, optional
        """
        raise NotImplementedError

    def words(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """Give each point the index of its nearest word, as (N,) int64.

        Parameters
        ----------
        features : Features
            N points of n images, like those of the training images.
        context : Context, optional
        """
        return self.vocabulary_.nearest(features.descriptors, 1, context)[0][:, 0]

    def shares(
        self, features: Features, terms: torch.Tensor, context: Context = DEFAULT_CONTEXT
    ) -> torch.Tensor:
        """Divide a number for each entry among the points that made it, as (N,) float32.

        An image's shares have the same sum as its terms. `gpubof.explain` calls this on gpubof's
        own encoders, and a new encoder need not write it.

        Parameters
        ----------
        features : Features
            N points of n images, with N of at least 1.
        terms : torch.Tensor
            (n, length) float32, which is 0 wherever the image's vector is.
        context : Context, optional
        """
        raise NotImplementedError

    def _sample(self, training: Batches, vocabulary: Vocabulary, context: Context) -> Features:
        self.check()
        vocabulary.size = vocabulary.size or self.default_words
        return sample_points(training, vocabulary.size * vocabulary.samples_per_word, context)


def require_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise UserError(
            f"vectors would have {length:,} entries, over the limit of {MAX_LENGTH:,}: "
            "lower vocabulary.size, encoding.levels or the descriptors' width"
        )
