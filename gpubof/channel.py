"""A channel: the stages that turn an image into one vector."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from gpubof.core.errors import BadSetting, UserError
from gpubof.core.stage import Stage, classes_within, clone, is_own
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.encoding.base import Encoder, require_length
from gpubof.encoding.histogram import Histogram
from gpubof.features.base import Extractor
from gpubof.features.dense_sift import DenseSIFT
from gpubof.runtime.context import Context
from gpubof.selection.base import KeepAll, Selection
from gpubof.vocabulary.kmeans import Vocabulary

# For each stage, the class that it must belong to and the default.
STAGES: dict[str, tuple[type[Stage], type[Stage]]] = {
    "features": (Extractor, DenseSIFT),
    "selection": (Selection, KeepAll),
    "vocabulary": (Vocabulary, Vocabulary),
    "encoding": (Encoder, Histogram),
}


class Encoded(NamedTuple):
    """One batch's vectors, the points that made them and, once classified, their scores."""

    indices: np.ndarray  # (n,) the images' places among all the inputs
    vectors: torch.Tensor  # (n, D) float32
    found: int  # points in the whole batch, before selection
    kept: int  # and after it
    empty: torch.Tensor  # (n,) whether an image was left without points
    scores: torch.Tensor = torch.empty(0)  # (n, classes), on the host


class Channel(Stage):
    """An extractor, a selection rule, a vocabulary and an encoder. None stands for the default."""

    features_: Extractor
    selection_: Selection
    encoding_: Encoder  # which holds the fitted vocabulary
    layout_: tuple[int, bool] | None  # the descriptors' width, and whether they were uint8

    def __init__(
        self,
        features: Extractor | None = None,
        selection: Selection | None = None,
        vocabulary: Vocabulary | None = None,
        encoding: Encoder | None = None,
    ) -> None:
        self.features = features
        self.selection = selection
        self.vocabulary = vocabulary
        self.encoding = encoding

    def stage(self, name: str) -> Any:
        """The unfitted stage of that name, or its default."""
        return STAGES[name][1]() if getattr(self, name) is None else getattr(self, name)

    def current(self, name: str) -> Any:
        """The stage of that name, fitted if it has been."""
        return vars(self).get(f"{name}_") or self.stage(name)

    @property
    def needs_colour(self) -> bool:
        return any(self.current(name).needs_colour for name in STAGES)

    def check(self) -> None:
        for name, (kind, _) in STAGES.items():
            if not isinstance(self.stage(name), kind):
                raise BadSetting(name, self.stage(name), f"an instance of gpubof.{kind.__name__}")
        require_length(self.planned_length)

    def check_learnt(self) -> None:
        require_length(self.vector_length)
        stages = self.features_, self.selection_, self.encoding_
        # A user's stage may change the descriptors' width, so only gpubof's own are checked.
        if self.layout_ and all(map(is_own, classes_within(self))):
            width, is_uint8 = self.layout_
            for stage in stages:
                stage.check_descriptors(width, torch.uint8 if is_uint8 else torch.float32)

    @property
    def planned_length(self) -> int:
        """The fewest entries that a vector can have, as far as the settings tell."""
        encoder = self.stage("encoding")
        words = self.stage("vocabulary").size or encoder.default_words
        # The width is not known yet. A user's `length` may require one, so it gets the least.
        return encoder.length(words, None if is_own(type(encoder)) else 1)

    @property
    def vector_length(self) -> int:
        return self.encoding_.length(*self.encoding_.vocabulary_.words_.shape)

    def fit(self, training: Batches) -> Self:
        """Learn the stages in turn, each from what those before it make of the training images."""
        context, timer = training.context, training.context.timer
        with timer.stage("describe"):
            self.features_ = clone(self.stage("features")).fit(training, context)
        self.layout_ = None

        def describe(batch: Batch) -> Batch:
            batch = self.describe(batch, training)
            if len(descriptors := batch.points.descriptors):
                self.layout_ = descriptors.shape[1], descriptors.dtype == torch.uint8
            return batch

        described = training.then(describe)
        with timer.stage("select"):
            self.selection_ = clone(self.stage("selection")).fit(described, context)
        selected = described.then(partial(self.select, context=context))
        with timer.stage("vocabulary"):
            vocabulary = clone(self.stage("vocabulary"))
            self.encoding_ = clone(self.stage("encoding")).fit(selected, vocabulary, context)
        return self

    def describe(self, batch: Batch, batches: Batches) -> Batch:
        """One of the `batches`, with its features."""
        if batch.images is None:  # the caller passed ready-made features
            return batch
        extract = partial(self.features_.extract, batch.images, batches.context)
        with batches.context.timer.stage("describe"):
            features = batches.features_once(batch, extract) if self.features_.costly else extract()
        return replace(batch, features=features)

    def select(self, batch: Batch, context: Context) -> Batch:
        """A described batch, with only the points that the rule keeps."""
        if not len(batch.points.descriptors):
            return batch
        with context.timer.stage("select"):
            kept = self.selection_.select(batch.points, batch.images, context)
        return replace(batch, features=kept)

    def encode(self, batch: Batch, batches: Batches) -> Encoded:
        """The vectors of one of the `batches`, from its pixels."""
        batch, context = self.describe(batch, batches), batches.context
        found, kept = len(batch.points.descriptors), self.select(batch, context).points
        with context.timer.stage("pool"):
            if found:
                vectors = self.encoding_.encode(kept, context)
            else:
                vectors = kept.strengths.new_zeros((len(batch), self.vector_length))
            empty = kept.counts == 0
        # The classifiers' kernels trust the length, and would run past their arrays.
        if vectors.shape != (expected := (len(batch), self.vector_length)):
            raise UserError(f"{self.encoding_!r} gave {tuple(vectors.shape)}, not {expected}")
        return Encoded(batch.indices, vectors, found, len(kept.descriptors), empty)
