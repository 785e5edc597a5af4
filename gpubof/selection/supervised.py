from dataclasses import replace
from typing import Self

import torch

from gpubof.classify.svm import SVM
from gpubof.core import checks
from gpubof.core.errors import UserError
from gpubof.core.records import Features, Images
from gpubof.core.stage import check_is_fitted
from gpubof.data.batches import Batches
from gpubof.data.sampling import sample_points
from gpubof.encoding.histogram import Histogram
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.blocks import best_of_blocks
from gpubof.vocabulary.kmeans import Vocabulary

_SAMPLES_A_WORD, _ROUNDS = 100, 8


class Supervised(Selection):
    """The fraction `keep` of each image's points: the most useful of each of as many blocks.

    A linear SVM learns the training labels from a small vocabulary of at most `words`. A word's
    worth is the norm of its weights, and a point scores its word's worth times √strength.
    """

    def __init__(self, keep: float = 0.1, words: int = 64) -> None:
        self.keep = keep
        self.words = words

    def check(self) -> None:
        checks.fraction("keep", self.keep)
        checks.integer("words", self.words, 1, 4096)

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        self.check()
        if training.labels is None:
            raise UserError("supervised selection needs labels: call fit(images, labels)")
        inner = _inner(context)
        sample = sample_points(training, self.words * _SAMPLES_A_WORD, context)
        if not len(sample.descriptors):
            raise UserError("supervised selection found no points in the training images")
        size = min(int(self.words), len(sample.descriptors.unique(dim=0)))
        self.vocabulary_ = Vocabulary(size, iterations=_ROUNDS).fit(sample.descriptors, inner)
        encoder = self._encoder()
        vectors = training.map(lambda batch: encoder.encode(batch.points, inner), "scoring words")
        weights = SVM().fit(torch.cat([*vectors]), training.labels, inner).weights_
        self.worth_ = weights.reshape(-1, size).norm(dim=0)
        self.weakest_ = min(0.0, float(sample.strengths.min()))  # a user's own may be negative
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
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
    """Without the run's timer and cache: the small model's work is all part of selection."""
    return replace(DEFAULT_CONTEXT, backend=context.backend, seed=context.seed)
