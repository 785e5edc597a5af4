"""Drawing points evenly from the training images."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import counter_hash, offsets_of, owners_of, ranks_of, upload
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.sources.base import Batch
from gpubof.runtime.context import Context

MOST_IMAGES = 20_000  # that a sample reads, unless it is very large itself
_POINTS_AN_IMAGE = 8  # a very large sample reads enough images to need no more than this from each
_RUN = 64  # consecutive images, so that whole chunks can be left unread


def sample_points(training: Batches, count: int, context: Context) -> Features:
    """About `count` points, as many from each image, never with a flat patch's zero descriptor.

    An image's draw depends on the seed and its place in the training set, not on its batch. Of very
    many images only evenly spaced runs are used, which saves most of a pass over them.
    """
    stride = -(-len(training) // max(MOST_IMAGES, count // _POINTS_AN_IMAGE))
    needed = np.arange(len(training)) // _RUN % stride == 0
    per_image = -(-count // int(needed.sum()))
    while True:
        draw = partial(_draw, needed=needed, per_image=per_image, seed=context.seed)
        parts = [*replace(training, needed=needed).map(draw, "sampling")]
        found = sum(len(part.descriptors) for part in parts)
        if 4 * found < count and not needed.all():
            needed = np.ones_like(needed)
            continue
        if not parts:  # a command skips bad files
            raise UserError("none of the files can be read, so there are no words to learn")
        drawn = Features.join(parts)
        # If most points lie in a few images, an even draw is short, and those must give more.
        if 4 * found >= count or int(drawn.counts.max()) < per_image:
            return drawn
        per_image *= -(-count // found)


def _draw(batch: Batch, needed: np.ndarray, per_image: int, seed: int) -> Features:
    features = batch.points
    values, zero = features.descriptors, features.zero
    aligned = len(values) and not (values.shape[1] % 4 or values.storage_offset())
    if values.dtype == torch.uint8 and aligned and not zero:
        values = values.contiguous().view(torch.int32)  # which torch reads three times as fast
    # A running count locates the usable points without making the host wait for their number.
    running = offsets_of((values.amax(1) != zero) | (values.amin(1) != zero))
    starts = running[features.offsets]
    counts = starts.diff()
    wanted = counts.clamp(max=per_image)
    if not (used := needed[batch.indices]).all():
        wanted *= upload(used, features.device)
    offsets = offsets_of(wanted)
    image = owners_of(offsets, int(offsets[-1]))
    rank = ranks_of(offsets, image)
    # One point comes from each of `wanted` equal runs, so the points are distinct without a sort.
    available, runs = counts[image], wanted[image]
    low, high = (edge * available // runs for edge in (rank, rank + 1))
    random = counter_hash(seed, upload(batch.indices, features.device)[image], rank)
    chosen = starts[image] + low + random % (high - low)
    return features.keep(torch.searchsorted(running[1:], chosen, right=True))
