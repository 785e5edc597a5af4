"""Descriptors that were computed elsewhere: one `.npz` file an image."""

import os
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import RefusedFile, UnreadableImage, UserError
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
