"""Digests of a caller's images, which follow what they hold and not where they are."""

import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import chain
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from gpubof.cache.fingerprints import fingerprint
from gpubof.core.records import Features, Images
from gpubof.data.decoders.read import ENCODED, file_behind, is_path, read_modes
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.pictures import modes_of, on_host
from gpubof.runtime.files import file_digest
from gpubof.runtime.threads import slices, thread_map

_IMAGES_A_JOB = 64


def contents_of(images: Any, reading: Reading, colour: bool, known: Mapping[str, str]) -> str:
    """A digest of a record or a sequence of images. `known` has some files' digests by path."""

    def digest(item: Any) -> object:
        item = file_behind(item) or item
        if is_path(item):
            path = os.path.expanduser(item)
            return known.get(path) or file_digest(path), os.path.splitext(path)[1]
        if isinstance(item, ENCODED):
            return xxhash.xxh3_128_hexdigest(item)
        if isinstance(item, Image.Image):  # whose palette, orientation and transparency count too
            return [*map(digest, read_modes(item, reading, modes_of(colour)))]
        if is_dataclass(item):
            return [digest(getattr(item, field.name)) for field in fields(item)]
        if isinstance(item, dict):
            return [*map(digest, item.values())]
        values = np.ascontiguousarray(on_host(item))
        if values.dtype.kind not in "biuf":
            return values.tolist()
        return values.dtype.str, values.shape, xxhash.xxh3_128_hexdigest(values.reshape(-1).data)

    def digests(span: slice) -> list[str]:
        return [fingerprint(digest(images[at])) for at in range(span.start, span.stop)]

    if isinstance(images, Images | Features):
        return fingerprint(digest(images))
    return fingerprint([*chain(*thread_map(digests, slices(len(images), _IMAGES_A_JOB)))])
