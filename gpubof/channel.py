"""A channel: the stages that turn an image into one vector."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.stage import Stage, classes_within, clone, is_own
from gpubof.data.batches import Batches
from gpubof.data.shrinking import shrunk
from gpubof.data.sources.inputs import Batch
from gpubof.encoding.base import Encoder, require_length
from gpubof.encoding.histogram import Histogram
from gpubof.features.base import Extractor
from gpubof.features.cnn import CNN
from gpubof.features.dense_sift import DenseSIFT
from gpubof.features.precomputed import Sidecar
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
    """One kind of feature, with the stages that pool it into its own part of an image's vector.

    Parameters
    ----------
    features : Extractor, default DenseSIFT()
        Finds and describes each image's points.
    selection : Selection, default KeepAll()
        Keeps some of the points.
    vocabulary : Vocabulary, default Vocabulary()
        How this channel's visual words are learnt.
    encoding : Encoder, default Histogram()
        Pools an image's points into one vector.
    weight : float, default 1.0
        The weight of this channel's kernel in the classifier's sum of kernels. A channel of weight
        0 is left out altogether.
    max_side : int, optional
        Shrinks the pictures further than the model's `max_side` does, for this channel alone.

    Attributes
    ----------
    features_, selection_, vocabulary_, encoding_ : Stage
        The fitted stages, in a fitted model's `channels_`.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Channel, DenseSIFT, Vocabulary
    >>> fine = Channel(DenseSIFT(cell=4), vocabulary=Vocabulary(8))
    >>> coarse = Channel(DenseSIFT(cell=8), vocabulary=Vocabulary(4), weight=0.5)
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(channels=[fine, coarse]).fit(images)
    >>> [channel.vector_length for channel in model.channels_], model.transform(images).shape
    ([168, 84], (2, 252))
    """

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
        weight: float = 1.0,
        max_side: int | None = None,
    ) -> None:
        self.features = features
        self.selection = selection
        self.vocabulary = vocabulary
        self.encoding = encoding
        self.weight = weight
        self.max_side = max_side

    def set_params(self, **params: Any) -> Self:
        """Change settings. `vocabulary__size=64` reaches into a stage, even one left as None.

        Parameters
        ----------
        **params
            The new values, named as `get_params` names them.
        """
        for name in STAGES.keys() & {key.partition("__")[0] for key in params if "__" in key}:
            setattr(self, name, self.stage(name))
        return super().set_params(**params)

    @property
    def vocabulary_(self) -> Vocabulary:
        """The fitted vocabulary, whose words lie in the encoder's space."""
        return self.encoding_.vocabulary_

    def stage(self, name: str) -> Any:
        """The unfitted stage of that name, or its default."""
        return STAGES[name][1]() if getattr(self, name) is None else getattr(self, name)

    def current(self, name: str) -> Any:
        """The stage of that name, fitted if it has been."""
        return vars(self).get(f"{name}_") or self.stage(name)

    @property
    def needs_colour(self) -> bool:
        return any(self.current(name).needs_colour for name in STAGES)

    def files_beside(self, pictures: Iterable[Any]) -> list[str]:
        """The files that this channel reads besides these pictures, which a cache must watch.

        Parameters
        ----------
        pictures : iterable of paths
        """
        extractor = self.current("features")
        return extractor.files(pictures) if isinstance(extractor, Sidecar) else []

    def check(self) -> None:
        if isinstance(self.features, list | tuple):
            allowed = "one extractor. For several, use channels=[Channel(one), Channel(other)]"
            raise BadSetting("features", self.features, allowed)
        for name, (kind, _) in STAGES.items():
            if not isinstance(self.stage(name), kind):
                raise BadSetting(name, self.stage(name), f"an instance of gpubof.{kind.__name__}")
        checks.non_negative("weight", self.weight)
        checks.integer("max_side", self.max_side, 1, optional=True)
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
        """The number of entries that the fitted channel adds to an image's vector."""
        return self.encoding_.length(*self.encoding_.vocabulary_.words_.shape)

    def fit(self, training: Batches) -> Self:
        """Learn the stages in turn, each from what those before it make of the training images."""
        context, timer = training.context, training.context.timer
        with timer.stage("describe"):
            pictures = training.then(partial(self._shrink, context=context))
            self.features_ = clone(self.stage("features")).fit(pictures, context)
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
            # In grey or flat pictures, a channel of colours has few distinct descriptors, by no
            # mistake of the user's. A network's still differ.
            spare = self.features_.needs_colour and not isinstance(self.features_, CNN)
            context = replace(context, allow_spare_words=spare or context.allow_spare_words)
            vocabulary = clone(self.stage("vocabulary"))
            self.encoding_ = clone(self.stage("encoding")).fit(selected, vocabulary, context)
        return self

    def describe(self, batch: Batch, batches: Batches) -> Batch:
        """One of the `batches`, with its features."""
        if batch.images is None:  # the caller passed ready-made features
            return batch
        extractor, context = self.features_, batches.context
        with context.timer.stage("describe"):
            batch = self._shrink(batch, context)
            assert batch.images is not None
            extract = partial(extractor.extract, batch.images, context)
            if isinstance(extractor, Sidecar):
                extract = partial(extractor.read, batch, batches.source)
            if extractor.costly:
                return replace(batch, features=batches.features_once(batch, extract, extractor))
            return replace(batch, features=extract())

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

    def _shrink(self, batch: Batch, context: Context) -> Batch:
        if self.max_side is None or batch.images is None:
            return batch
        return replace(batch, images=shrunk(batch.images, int(self.max_side), context.backend))
