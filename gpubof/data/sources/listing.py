"""Whatever a caller passes as images, as a sequence of them and perhaps their labels."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from io import IOBase
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from gpubof.core.errors import UserError
from gpubof.core.records import Features, Images
from gpubof.data.decoders.read import ENCODED, PICTURE_SUFFIXES, is_path
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.examples import example_of
from gpubof.data.sources.folders import Folder, pictures_under
from gpubof.data.sources.indexed import Indexed, indices_of_loader
from gpubof.data.sources.layouts import scan, unlabelled
from gpubof.data.sources.pictures import modes_of
from gpubof.data.sources.spooled import Spooled


class Listing(NamedTuple):
    images: Any  # a record, or something with a length whose items are single images
    labels: list[Any] | None = None


def list_pictures(
    folder: str | os.PathLike[str], suffixes: frozenset[str] = PICTURE_SUFFIXES
) -> list[str]:
    """The paths of a folder's pictures at any depth, in the order that `predict(folder)` uses.

    That is the order of their names, folder by folder. Hidden files are left out.

    Parameters
    ----------
    folder : path
        It is the start of every path.
    suffixes : frozenset of str, optional
        Those of the files that count, in lower case. The default is those of all picture formats.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for name in ("b.png", "notes.txt", "a.jpg"):
    ...         pathlib.Path(folder, name).touch()
    ...     [pathlib.Path(path).name for path in list_pictures(folder)]
    ['a.jpg', 'b.png']
    """
    found = pictures_under(os.path.expanduser(folder), suffixes)
    return [os.path.join(folder, path) for path in found]


def listing_of(
    images: Any,
    reading: Reading,
    colour: bool,
    suffixes: frozenset[str] = PICTURE_SUFFIXES,
    labelled: str | None = None,
) -> Listing:
    """List a caller's images. Only a stream is read now, with `reading` and `colour`.

    `labelled` asks for the labels that come with the images: "train" to learn from, or "test" to
    score. The two differ only for a folder that has its own split. "unlabelled" asks for no labels,
    and leaves out such a folder's test and validation parts.
    """
    if is_path(images) and os.path.isdir(os.path.expanduser(images)):
        return _folder_listing(images, suffixes, labelled)
    labelled = None if labelled == "unlabelled" else labelled
    items = _as_sequence(images, reading, colour)
    if isinstance(items, Indexed):
        return Listing(items, items.labels() if labelled else None)
    if isinstance(items, list | tuple) and items and example_of(items[0]).image is not items[0]:
        pictures, labels = map(list, zip(*map(example_of, items), strict=True))
        return Listing(pictures, labels if labelled and labels.count(None) < len(labels) else None)
    return Listing(items)


def subset_of(images: Any, indices: Sequence[int]) -> Any:
    """Some of a listing's images, without reading them."""
    if isinstance(images, Features):
        return subset_of(images.split(), indices)
    if isinstance(images, Images):
        colours = None if images.colour is None else [*map(images.rgb, indices)]
        return Images.of([*map(images.grey, indices)], colours)
    if isinstance(images, Indexed):
        return Indexed(images, indices)
    return [images[at] for at in indices]


def _folder_listing(folder: Any, suffixes: frozenset[str], labelled: str | None) -> Listing:
    root = Path(folder).expanduser()
    if not (labelled and Folder(str(root), suffixes).subfolders()):
        if not (paths := list_pictures(folder, suffixes)):
            raise UserError(f"the folder {folder} has no pictures")
        return Listing(paths)
    if labelled == "unlabelled":
        items = unlabelled(root, suffixes, "if you pass list_pictures(folder)")
        return Listing([os.path.join(folder, item.path) for item in items if not item.part])
    items = scan(root, None, suffixes)
    for part in (None, "train") if labelled == "train" else (None, "test", "val"):
        if chosen := [item for item in items if item.part == part]:
            paths = [os.path.join(folder, item.path) for item in chosen]
            return Listing(paths, [item.label for item in chosen])
    raise UserError(f"{folder} has no labelled test or val part: pass the folder of one part")


def _as_sequence(images: Any, reading: Reading, colour: bool) -> Any:
    if isinstance(images, list | tuple | Images | Features | Indexed):
        return images
    if is_path(images) or isinstance(images, (Image.Image, IOBase, *ENCODED)):
        return [images]
    if hasattr(images, "to_numpy"):  # a pandas column
        return _from_array(images.to_numpy())
    if isinstance(images, np.ndarray | torch.Tensor):
        return _from_array(images)
    if isinstance(images, DataLoader):
        if not isinstance(images.dataset, IterableDataset):
            return Indexed(images.dataset, indices_of_loader(images))
        images = images.dataset
    if isinstance(images, Mapping):
        keys = ", ".join(map(repr, islice(images, 5)))
        raise UserError(f"images cannot be a dictionary: pass one of its values, of {keys}")
    indexable = hasattr(images, "__getitem__")
    if indexable and isinstance(images, Sized) and not isinstance(images, IterableDataset):
        return Indexed(images)
    if not (indexable or isinstance(images, Iterable)):
        raise UserError(
            f"images must be paths, PIL images, arrays, tensors or a data set, not {images!r}"
        )
    return _from_stream(images, reading, colour)


def _from_array(values: np.ndarray | torch.Tensor) -> Sequence[Any] | np.ndarray | torch.Tensor:
    shape = tuple(values.shape)
    if isinstance(values, np.ndarray) and values.dtype.kind in "OU":
        if values.size != len(values):
            raise UserError(f"images must be one column, not a table of shape {shape}")
        return values.reshape(len(values)).tolist()
    if len(shape) < 3 or (len(shape) == 3 and shape[2] in (1, 3, 4)):
        return [values]
    if len(shape) == 3 and shape[0] == 3:
        raise UserError(
            f"the shape {shape} is ambiguous: pass [x] for one colour image, "
            "or list(x) for three grey ones"
        )
    return values


def _from_stream(stream: Any, reading: Reading, colour: bool) -> Sequence[Any]:
    # A stream that has a length may rely on it to end.
    items = islice(stream, len(stream) if isinstance(stream, Sized) else None)
    start = [*islice(items, 1)]
    first = example_of(start[0]).image if start else ""
    # Paths are small, and what is ready for a GPU should stay there.
    if is_path(first) or isinstance(first, Features) or getattr(first, "is_cuda", False):
        return [*start, *items]
    return Indexed(Spooled(map(example_of, chain(start, items)), reading, modes_of(colour)))
