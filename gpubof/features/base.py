"""The interface of the first stage."""

from typing import Any, ClassVar, Self

from gpubof.core.records import Features, Images
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.data.decoders.reading import ReadingLike
from gpubof.data.sources.base import Handler, Source
from gpubof.data.sources.inputs import source_of
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Extractor(Stage):
    """The base of the stages that find and describe the points of images.

    A subclass implements `extract`, and `fit` if it learns anything.

    Attributes
    ----------
    suffixes : frozenset of str
        The suffixes of the files that it takes from a folder.
    costly : bool
        Whether the training images' features are worth keeping in memory between passes.
    cheap : bool
        Whether a GPU remakes its vectors as fast as a cache reads them.

    Examples
    --------
    >>> import torch
    >>> class FirstRow(Extractor):
    ...     def extract(self, images, context=None):
    ...         rows = [grey[:1] for grey in images]
    ...         return Features.of(rows, [[[0, 0]]] * len(rows), images.sizes)
    >>> FirstRow().extract(Images.of([torch.ones(5, 3, dtype=torch.uint8)])).descriptors
    tensor([[1, 1, 1]], dtype=torch.uint8)
    """

    suffixes: ClassVar[frozenset[str]] = PICTURE_SUFFIXES
    costly: ClassVar[bool] = False
    cheap: ClassVar[bool] = False

    def source(
        self, images: Any, max_side: ReadingLike, colour: bool, on_unreadable: Handler
    ) -> Source:
        """Choose how the caller's inputs are read.

        Parameters
        ----------
        images
            What was passed to the model, as a sequence of single images or as a record.
        max_side : int, Reading or None
            The length in pixels to which longer pictures are shrunk, or all settings of reading.
        colour : bool
            Whether any stage needs colours as well as grey.
        on_unreadable : callable
            It is given the error of a bad file, and either raises it or returns to skip the file.
        """
        return source_of(images, max_side, colour, on_unreadable)

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Learn from batches of training images, if there is anything to learn, and return self."""
        return self

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        """Find and describe the points of every image.

        Parameters
        ----------
        images : Images
            A batch of any sizes. An image's points must not depend on the rest of the batch.
        context : Context
            The seed and the backend.

        Returns
        -------
        Features
            The points of each image in turn, on the images' device. An image may have none.
        """
        raise NotImplementedError
