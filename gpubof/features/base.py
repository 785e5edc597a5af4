from typing import Any, ClassVar, Self

from gpubof.core.records import Features, Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.data.sources.inputs import Handler, Source, source_of
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Extractor(Stage):
    """Finds and describes the points of images."""

    suffixes: ClassVar[frozenset[str]] = PICTURE_SUFFIXES  # of the files that it takes
    costly: ClassVar[bool] = False  # whether training features are worth keeping between passes
    cheap: ClassVar[bool] = False  # whether a GPU remakes its vectors as fast as a cache reads them

    def source(
        self, images: Any, max_side: int | None, colour: bool, on_unreadable: Handler
    ) -> Source:
        """How the caller's inputs are read."""
        return source_of(images, max_side, colour, on_unreadable)

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from batches of training images, if there is anything to learn."""
        return self

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        """The features of every image, on the images' device and whatever else is in the batch."""
        raise NotImplementedError
