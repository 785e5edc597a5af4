"""Descriptors that were computed elsewhere: one `.npz` file an image."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
from gpubof.data.sources.inputs import Batch, Handler, RecordSource, Source, source_of
from gpubof.features.base import Extractor
from gpubof.runtime.context import DEFAULT_CONTEXT, Context

_REQUIRED, _OPTIONAL = ("descriptors", "positions", "size"), ("scales", "strengths")
_Chunk = list[tuple[int, Features | UnreadableImage]]
_Layout = tuple[int, str]  # the descriptors' width and type


class Precomputed(Extractor):
    """Reads `descriptors` (n, d), `positions` (n, 2) as x, y, and `size` as height, width.

    `scales` and `strengths` (n,) are optional. `unit` is the norm of a unit-length descriptor as
    stored, which thresholds are multiplied by: by default 1 for floats, and 512 for uint8.
    """

    suffixes = frozenset([".npz"])

    def __init__(self, unit: float | None = None) -> None:
        self.unit = unit

    def check(self) -> None:
        checks.positive("unit", self.unit, also=[None])

    def source(
        self, images: Any, max_side: int | None, colour: bool, on_unreadable: Handler
    ) -> Source:
        source = source_of(images, max_side, colour, on_unreadable)
        if isinstance(source, RecordSource) and isinstance(source.record, Features):
            return source
        if isinstance(source, RecordSource) or not all(map(is_path, source.items)):
            raise UserError("features=precomputed takes the paths of .npz files, or Features")
        paths = [os.path.expanduser(path) for path in source.items]
        return _Archives(paths, self.unit, on_unreadable, getattr(self, "layout_", None))

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Notes the descriptors' width and type, so that a later file that differs is named."""
        if isinstance(source := training.source, _Archives):
            self.layout_ = source.standard[0]
        elif isinstance(source, RecordSource) and isinstance(source.record, Features):
            self.layout_ = _layout_of(source.record)
        return self


@dataclass
class _Archives:
    paths: Sequence[str]
    unit: float | None
    on_unreadable: Handler
    learnt: _Layout | None

    @cached_property
    def weights(self) -> np.ndarray:
        return np.array([os.path.getsize(path) // 2 for path in self.paths], np.int64)

    @cached_property
    def standard(self) -> tuple[_Layout | None, str]:
        """What every file must be like, and where that comes from."""
        if self.learnt:
            return self.learnt, "the model was fitted to"
        for path in self.paths:
            first = _read_archive(path, self.unit)
            if isinstance(first, Features) and (layout := _layout_of(first)):
                return layout, f"{path} has"
        return None, ""

    def reader(self, span: slice) -> Callable[[], _Chunk]:
        return partial(self._read, range(span.start, span.stop))

    def _read(self, indices: range) -> _Chunk:
        return [(index, self._read_alike(self.paths[index])) for index in indices]

    def _read_alike(self, path: str) -> Features | UnreadableImage:
        found, (expected, origin) = _read_archive(path, self.unit), self.standard
        layout = _layout_of(found) if isinstance(found, Features) else None
        if layout and expected and layout != expected:
            own, other = ("{} entries of {}".format(*one) for one in (layout, expected))
            return RefusedFile(path, f"has descriptors with {own}, but {origin} {other}")
        return found

    def assemble(self, chunks: Sequence[_Chunk], pinned: bool) -> Batch:
        parts = {}
        for index, part in (pair for chunk in chunks for pair in chunk):
            if isinstance(part, Features):
                parts[index] = part
            else:
                self.on_unreadable(part)
        found = [*parts.values()]
        features = Features.join(found) if len(found) > 1 else next(iter(found), None)
        return Batch(np.array([*parts], np.int64), None, features)


def _layout_of(features: Features) -> _Layout | None:
    """An image without points suits any."""
    count, width = features.descriptors.shape
    kind = "uint8" if features.descriptors.dtype == torch.uint8 else "float"
    return (width, kind) if count else None


def _read_archive(path: str, unit: float | None) -> Features | UnreadableImage:
    """Whole files with wrong contents are refused, as the program that wrote them needs mending."""
    content = BytesIO(Path(path).read_bytes())  # a failing system is no bad file, and must raise
    try:
        with np.lib.npyio.NpzFile(content) as archive:
            keys = [key for key in (*_REQUIRED, *_OPTIONAL) if key in archive]
            arrays = {key: np.asarray(archive[key]) for key in keys}
    except MemoryError as error:
        return RefusedFile(path, f"does not fit in memory ({error})")
    except Exception as error:  # zipfile, its codecs and NumPy's parser raise all kinds
        return UnreadableImage(path, f"is not a whole .npz file of numbers ({error})")
    if missing := [key for key in _REQUIRED if key not in arrays]:
        return RefusedFile(path, f"has no {missing[0]}; it needs {', '.join(_REQUIRED)}")
    size = arrays.pop("size")
    if arrays["descriptors"].shape == (0,):  # no points, and so no telling their width
        arrays = {"descriptors": np.zeros((0, 1)), "positions": np.zeros((0, 2))}
    columns: Any = {key: [values] for key, values in arrays.items()}
    try:
        return Features.of(sizes=[size], unit=unit, **columns)
    except (UserError, TypeError) as error:  # torch has no long doubles
        return RefusedFile(path, f"cannot be used: {error}")
