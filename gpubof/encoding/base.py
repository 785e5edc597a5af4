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
    """What a classifier needs to know of an encoder's vectors."""

    normalisation: str = "hellinger"  # the map that suits a linear SVM
    non_negative: bool = True


class Encoder(Stage):
    """Pools each image's points into one unnormalised vector."""

    kind: ClassVar[VectorKind] = VectorKind()
    default_words: ClassVar[int] = DEFAULT_WORDS
    vocabulary_: Vocabulary

    def length(self, words: int, width: int | None = None) -> int:
        """The entries of a vector; the fewest possible if the descriptors' width is not known."""
        raise NotImplementedError

    def fit(
        self, training: Batches, vocabulary: Vocabulary, context: Context = DEFAULT_CONTEXT
    ) -> Self:
        """Fit the vocabulary, in whichever space this encoder works, and keep it."""
        sample = self._sample(training, vocabulary, context)
        self.vocabulary_ = vocabulary.fit(sample.descriptors, context)
        return self

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """(images, length) float32. An image without points gives zeros."""
        raise NotImplementedError

    def words(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """(N,) the index of each point's nearest word."""
        return self.vocabulary_.nearest(features.descriptors, 1, context)[0][:, 0]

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
