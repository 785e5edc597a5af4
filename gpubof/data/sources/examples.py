"""One item of a data set: an image, an (image, label) pair, or a dictionary with both."""

import os
from collections.abc import Collection, Mapping
from io import IOBase
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from gpubof.core.errors import UserError
from gpubof.core.records import Features
from gpubof.data.decoders.read import ENCODED, PICTURE_SUFFIXES, file_behind, is_path

IMAGE_KEYS = ("image", "img", "picture", "pixel_values")
_PATH_KEYS = ("path", "file")  # which count only if no value holds pixels
LABEL_KEYS = ("label", "labels", "target", "targets", "class")
_PICTURE_TYPES = (Image.Image, Features, IOBase, *ENCODED)


class Example(NamedTuple):
    image: Any
    label: Any  # as plain Python values, or None if the item has none


def example_of(item: Any) -> Example:
    """An item's image and label. Anything that is neither a pair nor a dictionary is an image."""
    if isinstance(item, IOBase):
        raise UserError("an image cannot be an open file: pass its bytes, as from file.read()")
    if isinstance(item, Mapping):
        present = [key for key, value in item.items() if value is not None]
        pixels = [key for key in present if _holds_pixels(item[key])]
        key = choose_key(present, IMAGE_KEYS if pixels else IMAGE_KEYS + _PATH_KEYS, pixels)
        if key is None:
            raise UserError(
                f"an item has the keys {', '.join(map(str, item))}, and it is not clear which "
                "holds its image: call that one `image`"
            )
        image, label = item[key], item.get(choose_key(present, LABEL_KEYS))
    elif _is_pair(item):
        if len(item) > 1 and all(map(_names_a_picture, item[:2])):
            raise UserError(
                f"an item holds several paths, {item[0]} and {item[1]}: pass the images one by "
                "one and not in batches, or pass the DataLoader itself"
            )
        image, label = item[0], item[1] if len(item) > 1 else None
    else:
        return Example(item, None)
    # Hugging Face keeps an undecoded image as a dictionary of its bytes and its path.
    image = example_of(image).image if isinstance(image, Mapping | IOBase) else image
    return Example(image, plain(label))


def choose_key(
    keys: Collection[Any], usual: Collection[str], suitable: Collection[Any] = ()
) -> Any:
    """The first of the usual names that is among the keys, or else the only suitable key."""
    only = next(iter(suitable)) if len(suitable) == 1 else None
    return next((name for name in usual if name in keys), only)


def plain(label: Any) -> Any:
    """Tensors, arrays and tuples as numbers and lists, which can be compared."""
    if isinstance(label, list | tuple):
        return [*map(plain, label)]
    return label.tolist() if hasattr(label, "tolist") else label


def detached(image: Any) -> Any:
    """An image that no longer depends on its data set, which may reuse a buffer or an open file."""
    if isinstance(image, torch.Tensor):
        return image.detach().clone()
    if isinstance(image, Image.Image):
        return file_behind(image) or image.copy()
    if isinstance(image, ENCODED):
        return bytes(image)
    return image.copy() if isinstance(image, np.ndarray) else image


def _holds_pixels(value: Any) -> bool:
    return isinstance(value, _PICTURE_TYPES) or getattr(value, "ndim", 0) >= 2


def _names_a_picture(value: Any) -> bool:
    return is_path(value) and os.path.splitext(value)[1].lower() in PICTURE_SUFFIXES


def _is_pair(item: Any) -> bool:
    """Items after the label, such as an index, are allowed. Several images are no pair."""
    if not (isinstance(item, list | tuple) and item) or any(map(_holds_pixels, item[1:2])):
        return False
    return is_path(item[0]) or isinstance(item[0], Mapping) or _holds_pixels(item[0])
