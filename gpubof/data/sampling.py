"""Drawing points evenly from the training images."""

from functools import partial

import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import counter_hash, offsets_of, owners_of, ranks_of, upload
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.sources.base import Batch
from gpubof.runtime.context import Context


def sample_points(training: Batches, count: int, context: Context) -> Features:
    """About `count` points, as many from each image, never with a flat patch's zero descriptor.

    An image's draw depends on the seed and its place in the training set, not on its batch.
    """
    per_image = -(-count // len(training))
    while True:
        draw = partial(_draw, per_image=per_image, seed=context.seed)
        if not (parts := [*training.map(draw, "sampling")]):  # a command skips bad files
            raise UserError("none of the files can be read, so there are no words to learn")
        drawn = Features.join(parts)
        # If most points lie in a few images, an even draw is short, and those must give more.
        found = len(drawn.descriptors)
        if 4 * found >= count or int(drawn.counts.max()) < per_image:
            return drawn
        per_image *= -(-count // found)


def _draw(batch: Batch, per_image: int, seed: int) -> Features:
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
    offsets = offsets_of(wanted)
    image = owners_of(offsets, int(offsets[-1]))
    rank = ranks_of(offsets, image)
    # One point comes from each of `wanted` equal runs, so the points are distinct without a sort.
    available, runs = counts[image], wanted[image]
    low, high = (edge * available // runs for edge in (rank, rank + 1))
    random = counter_hash(seed, upload(batch.indices, features.device)[image], rank)
    chosen = starts[image] + low + random % (high - low)
    return features.keep(torch.searchsorted(running[1:], chosen, right=True))
