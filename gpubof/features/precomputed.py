"""Descriptors that were computed elsewhere: one `.npz` file an image."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting, RefusedFile, UnreadableImage, UserError
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import is_path
from gpubof.data.decoders.reading import ReadingLike
from gpubof.data.sources.base import Batch, Handler, Source
from gpubof.data.sources.inputs import source_of
from gpubof.data.sources.pictures import Pictures
from gpubof.data.sources.resident import RecordSource
from gpubof.features.base import Extractor
from gpubof.runtime.context import DEFAULT_CONTEXT, Context

_REQUIRED = "descriptors", "positions", "size"
_OPTIONAL = "scales", "strengths", "orientations"
_NEEDS_PATHS = "Sidecar looks for files beside the pictures, so pass the pictures as paths"
_Layout = tuple[int, str]  # the descriptors' width and type
_Expected = tuple[_Layout | None, str]  # a layout, and the words for where it comes from


class Precomputed(Extractor):
    """Take descriptors that were computed elsewhere, as `Features` or one `.npz` file an image.

    A file holds `descriptors` (n, d), `positions` (n, 2) as x and y in pixels, and `size` as height
    and width. `scales`, `strengths` and `orientations` (n,) are optional, and mean what they do in
    `Features`. All files must have descriptors of one width, and either all uint8 or all floats.

    Parameters
    ----------
    unit : float, optional
        The norm of a unit-length descriptor as the files store it, which distance thresholds are
        multiplied by. The default is 1 for floats, and 512 for uint8.

    Examples
    --------
    >>> from gpubof import BagOfFeatures, Histogram, Vocabulary
    >>> features = Features.of([np.eye(4)], [np.ones((4, 2))], sizes=[(30, 40)])
    >>> model = BagOfFeatures(Precomputed(), vocabulary=Vocabulary(4), encoding=Histogram(levels=0))
    >>> model.fit_transform(features).tolist()
    [[1.0, 1.0, 1.0, 1.0]]
    """

    suffixes = frozenset([".npz"])
    layout_: _Layout | None

    def __init__(self, unit: float | None = None) -> None:
        self.unit = unit

    def check(self) -> None:
        checks.positive("unit", self.unit, also=[None])

    def source(
        self, images: Any, max_side: ReadingLike, colour: bool, on_unreadable: Handler
    ) -> Source:
        """The source of `Features`, or of the paths of `.npz` files."""
        source = source_of(images, max_side, colour, on_unreadable)
        if isinstance(source, RecordSource) and isinstance(source.record, Features):
            return source
        if not isinstance(source, Pictures) or not all(map(is_path, source.items)):
            raise UserError("features=precomputed takes the paths of .npz files, or Features")
        paths = [os.path.expanduser(path) for path in source.items]
        return _Archives(paths, self.unit, on_unreadable, getattr(self, "layout_", None))

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Note the descriptors' width and type, so that a later file that differs is named."""
        if isinstance(source := training.source, _Archives):
            self.layout_ = source.expected_layout()[0]
        elif isinstance(source, RecordSource) and isinstance(source.record, Features):
            self.layout_ = _layout_of(source.record)
        return self


class Sidecar(Precomputed):
    """Take each picture's descriptors from a file beside it, for a channel next to others.

    The inputs are the pictures' paths. `cat.jpg` has its descriptors in `cat.jpg.npz` or else in
    `cat.npz`, which holds the same arrays as for `Precomputed`. Positions and scales are in pixels
    of the file's own `size`, whatever size the picture is read at.

    Parameters
    ----------
    suffix : str, default ".npz"
        How the files' names end, such as ".superpoint.npz" for one of several kinds.
    unit : float, optional
        As for `Precomputed`.

    Examples
    --------
    >>> from gpubof import BagOfFeatures, Channel
    >>> model = BagOfFeatures(channels=[Channel(), Channel(Sidecar(".r2d2.npz"), weight=0.5)])
    >>> model.check_all()
    """

    suffixes = Extractor.suffixes
    source = Extractor.source
    costly = True

    def __init__(self, suffix: str = ".npz", unit: float | None = None) -> None:
        self.suffix = suffix
        self.unit = unit

    def check(self) -> None:
        super().check()
        if not (isinstance(self.suffix, str) and self.suffix.endswith(".npz")):
            raise BadSetting("suffix", self.suffix, "text that ends in .npz")

    def files(self, pictures: Iterable[Any]) -> list[str]:
        """The file of each picture.

        Parameters
        ----------
        pictures : iterable of paths
        """
        return [*map(self._file, pictures)]

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Note the descriptors' width and type, so that a later file that differs is named."""
        files = self.files(_pictures_of(training.source))
        self.layout_ = _Archives(files, self.unit, _refuse, None).expected_layout()[0]
        return self

    def read(self, batch: Batch, source: Source) -> Features:
        """The features of a batch of the source's pictures, in the pixels of the batch.

        Parameters
        ----------
        batch : Batch
        source : Source
        """
        pictures, images = _pictures_of(source), batch.images
        assert images is not None
        files = self.files(pictures[at] for at in batch.indices.tolist())
        [chunk] = _Archives(files, self.unit, _refuse, self.layout_).chunks(slice(0, len(files)))
        own = chunk.points
        stretch = torch.from_numpy((images.sizes / own.sizes)[:, ::-1].astype(np.float32))
        stretch = stretch.repeat_interleave(own.counts, 0)
        positions, scales = (own.positions + 0.5) * stretch - 0.5, own.scales * stretch.mean(1)
        return replace(own, positions=positions, scales=scales, sizes=images.sizes).to(
            images.device
        )

    def _file(self, picture: Any) -> str:
        if not is_path(picture):
            raise UserError(_NEEDS_PATHS)
        path = os.path.expanduser(picture)
        names = path + self.suffix, os.path.splitext(path)[0] + self.suffix
        for name in filter(os.path.isfile, names):
            return name
        raise RefusedFile(path, f"has no descriptors beside it: write {' or '.join(names)}")


def _pictures_of(source: Source) -> Sequence[Any]:
    if not isinstance(source, Pictures):
        raise UserError(_NEEDS_PATHS)
    return source.items


def _refuse(error: UnreadableImage) -> None:
    """The picture itself is whole, so it is not skipped."""
    raise RefusedFile(error.path, error.reason)


class _Archives(Source):
    def __init__(
        self,
        paths: Sequence[str],
        unit: float | None,
        on_unreadable: Handler,
        learnt: _Layout | None,
    ) -> None:
        self.paths, self.unit, self.on_unreadable = paths, unit, on_unreadable
        self._expected: _Expected | None = (learnt, "the model was fitted to") if learnt else None
        self._read_early: dict[str, Features | UnreadableImage] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def weights(self) -> np.ndarray:
        return np.array([os.path.getsize(path) // 2 for path in self.paths], np.int64)

    def expected_layout(self) -> _Expected:
        """The learnt layout, or else that of the first file with points."""
        with self._lock:
            self._expected = self._expected or self._first_layout()
            return self._expected

    def _first_layout(self) -> _Expected:
        for path in self.paths:
            first = self._read_early[path] = _read_archive(path, self.unit)
            if isinstance(first, Features) and (layout := _layout_of(first)):
                return layout, f"{path} has"
        return None, ""

    def chunks(self, span: slice) -> Iterator[Batch]:
        found = {}
        for index in range(span.start, span.stop):
            if isinstance(features := self._read(self.paths[index]), Features):
                found[index] = features
            else:
                self.on_unreadable(features)
        if parts := [*found.values()]:
            joined = Features.join(parts) if len(parts) > 1 else parts[0]
            yield Batch(np.array([*found], np.int64), None, joined)

    def _read(self, path: str) -> Features | UnreadableImage:
        expected, origin = self.expected_layout()
        found = self._read_early.pop(path, None) or _read_archive(path, self.unit)
        layout = _layout_of(found) if isinstance(found, Features) else None
        if layout and expected and layout != expected:
            own, other = ("{} entries of {}".format(*one) for one in (layout, expected))
            return RefusedFile(path, f"has descriptors with {own}, but {origin} {other}")
        return found


def _layout_of(features: Features) -> _Layout | None:
    """None for an image without points, which suits any layout."""
    count, width = features.descriptors.shape
    kind = "uint8" if features.descriptors.dtype == torch.uint8 else "float"
    return (width, kind) if count else None


def _array(archive: Any, key: str) -> np.ndarray:
    try:
        return np.asarray(archive[key])
    except ValueError:
        # OpenCV's None for an image without points is saved as a pickle, which is never loaded.
        if key == "descriptors" and not archive["positions"].size:
            return np.zeros(0)
        raise


def _read_archive(path: str, unit: float | None) -> Features | UnreadableImage:
    """Whole files with wrong contents are refused, as the program that wrote them needs mending."""
    content = BytesIO(Path(path).read_bytes())  # a failing system is no bad file, and must raise
    try:
        with np.lib.npyio.NpzFile(content) as archive:
            keys = [key for key in (*_REQUIRED, *_OPTIONAL) if key in archive]
            arrays = {key: _array(archive, key) for key in keys}
    except MemoryError as error:
        return RefusedFile(path, f"does not fit in memory ({error})")
    except Exception as error:  # zipfile, its codecs and NumPy's parser raise all kinds
        return UnreadableImage(path, f"is not a whole .npz file of numbers ({error})")
    if missing := [key for key in _REQUIRED if key not in arrays]:
        return RefusedFile(path, f"has no {missing[0]}; it needs {', '.join(_REQUIRED)}")
    size = arrays.pop("size")
    columns: Any = {key: [values] for key, values in arrays.items()}
    try:
        return Features.of(sizes=[size], unit=unit, **columns)
    except (UserError, TypeError) as error:  # torch has no long doubles
        return RefusedFile(path, f"cannot be used: {error}")
