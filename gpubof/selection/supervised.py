"""Selection by how well a point's word tells the classes apart."""

from dataclasses import replace
from typing import Self

import torch

from gpubof.classify.svm import SVM
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.records import Features, Images
from gpubof.core.stage import check_is_fitted
from gpubof.data.batches import Batches
from gpubof.data.sampling import sample_points
from gpubof.encoding.histogram import Histogram
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.blocks import best_of_blocks
from gpubof.vocabulary.kmeans import Vocabulary

_SAMPLES_PER_WORD, _ITERATIONS = 100, 8


class Supervised(Selection):
    """Keep the point of each block that best tells the classes apart.

    A linear SVM learns the training labels from a small vocabulary. A word's worth is the norm of
    its weights, and a point scores its word's worth times √strength. The blocks are those of
    `Strongest`.

    Parameters
    ----------
    keep : float, default 0.1
        The fraction to keep, in (0, 1]. It is rounded down, but to no fewer than one point.
    words : int, default 64
        The size of the small vocabulary. It is smaller if there are fewer distinct descriptors.

    Attributes
    ----------
    vocabulary_ : Vocabulary
        The small vocabulary.
    worth_ : (words,) float32 tensor
        The norm of each word's weights, over all classes and cells.
    weakest_ : float
        The lowest sampled strength if that is negative, or else 0. Strengths are measured from it.

    Examples
    --------
    >>> import gpubof
    >>> model = gpubof.BagOfFeatures(selection=Supervised(keep=0.2))
    >>> model.get_params()["selection__words"]
    64
    """

    vocabulary_: Vocabulary
    worth_: torch.Tensor
    weakest_: float

    def __init__(self, keep: float = 0.1, words: int = 64) -> None:
        self.keep = keep
        self.words = words

    def check(self) -> None:
        checks.fraction("keep", self.keep)
        checks.integer("words", self.words, 1, 4096)

    def check_learnt(self) -> None:
        require_tensor("Supervised.worth_", self.worth_, [len(self.vocabulary_.words_)])
        checks.non_negative("-weakest_", -self.weakest_)

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn the vocabulary and its words' worth. `training` must have labels."""
        self.check()
        if training.labels is None:
            raise UserError("supervised selection needs labels: call fit(images, labels)")
        inner = _inner(context)
        sample = sample_points(training, self.words * _SAMPLES_PER_WORD, context)
        if not len(sample.descriptors):
            raise UserError("supervised selection found no points in the training images")
        size = min(int(self.words), len(sample.descriptors.unique(dim=0)))
        self.vocabulary_ = Vocabulary(size, iterations=_ITERATIONS).fit(sample.descriptors, inner)
        encoder = self._encoder()
        vectors = training.map(lambda batch: encoder.encode(batch.points, inner), "scoring words")
        weights = SVM().fit(torch.cat([*vectors]), training.labels, inner).weights_
        self.worth_ = weights.reshape(-1, size).norm(dim=0)
        self.weakest_ = min(0.0, float(sample.strengths.min()))
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the point with the highest score in each block."""
        self.check()
        check_is_fitted(self, "worth_")
        if self.keep == 1:
            return features
        words = self._encoder().words(features, _inner(context))
        scores = (features.strengths - self.weakest_).clamp_(min=1e-20).sqrt_()
        scores *= self.worth_.to(features.device).index_select(0, words)
        return best_of_blocks(features, scores, self.keep, context.backend)

    def _encoder(self) -> Histogram:
        encoder = Histogram(levels=1)
        encoder.vocabulary_ = self.vocabulary_
        return encoder


def _inner(context: Context) -> Context:
    """A context without the run's timer and cache, so that all its work counts as selection."""
    return replace(DEFAULT_CONTEXT, backend=context.backend, seed=context.seed)
