"""What is kept of a picture to recognise its copies: points, a thumbnail and a colour layout."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import upload
from gpubof.core.records import Features, Images
from gpubof.data.sources.base import Batch
from gpubof.features.dog_sift import DoGSIFT
from gpubof.ops.resize import resize_batch
from gpubof.ops.sift.grid import ANGLES, SIDE, WIDTH
from gpubof.runtime.context import Context

THUMBNAIL, LAYOUT = 128, 8  # the sides of two squares into which a picture is squeezed
MAX_SIDE = 512  # pictures are read no larger
# Every picture is described at this many pixels. A resized copy then has the same points as its
# original, and a tiny picture has some.
_AREA = 256 * 256
EXTRACTOR = DoGSIFT(upright=False, max_points=400, prefer_large=True)
# A point's x axis follows its gradient into the mirror, so its rows of cells and angles reverse.
_MIRRORED_ENTRIES = np.arange(WIDTH).reshape(ANGLES, SIDE, SIDE)[-np.arange(ANGLES), ::-1].ravel()


class Described(NamedTuple):
    """One batch of n pictures."""

    indices: np.ndarray  # (n,) their places among the inputs
    pointed: np.ndarray  # (n,) which of them have points
    features: Features  # of those: all as they are, and then all mirrored
    thumbnails: np.ndarray  # (n, THUMBNAIL, THUMBNAIL) uint8, grey
    layouts: np.ndarray  # (n, 3, LAYOUT, LAYOUT) uint8, RGB


def describe(batch: Batch, context: Context) -> Described:
    """Describe a batch that was read in colour."""
    images, backend = batch.images, context.backend
    if images is None:
        raise UserError("duplicates are found from the pictures' pixels, and not from features")
    starts, count = images.starts[:-1], len(images)
    zooms = np.sqrt(_AREA / images.sizes.prod(1, keepdims=True))
    sizes = np.maximum(images.sizes * zooms, 1).round().astype(np.int64)
    resized = Images(resize_batch(images.pixels, starts, images.sizes, sizes, backend), sizes)
    with context.timer.stage("describe"):
        features = EXTRACTOR.extract(resized, context)
    pointed = features.counts.numpy(force=True) > 0
    offsets = features.offsets.unique_consecutive()
    features = replace(features, offsets=offsets, sizes=sizes[pointed])
    squares = np.full((count, 2), THUMBNAIL)
    thumbnails = resize_batch(resized.pixels, resized.starts[:-1], sizes, squares, backend)
    colour = images.pixels.expand(3, -1) if images.colour is None else images.colour.T
    plane_starts = (starts[:, None] + len(images.pixels) * np.arange(3)).ravel()
    layouts = resize_batch(
        colour.flatten(), plane_starts, images.sizes.repeat(3, 0),
        np.full((3 * count, 2), LAYOUT), backend,
    )  # fmt: skip
    return Described(
        batch.indices,
        pointed,
        Features.join([features, mirrored(features)]),
        thumbnails.view(count, THUMBNAIL, THUMBNAIL).numpy(force=True),
        layouts.view(count, 3, LAYOUT, LAYOUT).numpy(force=True),
    )


def mirrored(features: Features) -> Features:
    """The oriented SIFT points of the same pictures flipped from left to right."""
    if features.orientations is None:  # there are no points
        return features
    device, (x, y) = features.device, features.positions.T
    last_x = upload(features.sizes[:, 1] - 1, device)[features.owners]
    return replace(
        features,
        descriptors=features.descriptors[:, upload(_MIRRORED_ENTRIES, device)],
        positions=torch.stack([last_x - x, y], 1),
        orientations=(-features.orientations) % (2 * torch.pi) - torch.pi,
    )
