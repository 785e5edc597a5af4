"""Drawing points evenly from the training images."""

import torch

from gpubof.core.ragged import counter_hash, indices_of, offsets_of, owners_of, ranks_of, upload
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.runtime.context import Context


def sample_points(training: Batches, count: int, context: Context) -> Features:
    """About `count` points, as many from each image, never with a flat patch's zero descriptor.

    An image's draw depends on the seed and its place in the training set, not on its batch.
    """
    per_image = -(-count // len(training))
    while True:
        drawn = Features.join([*training.map(_Draw(per_image, context.seed), "sampling")])
        # If most points lie in a few images, an even draw is short, and those must give more.
        found = len(drawn.descriptors)
        if 4 * found >= count or int(drawn.counts.max()) < per_image:
            return drawn
        per_image *= -(-count // found)


class _Draw:
    def __init__(self, per_image: int, seed: int) -> None:
        self.per_image = per_image
        self.seed = seed

    def __call__(self, batch: Batch) -> Features:
        features = batch.points
        values, zero = features.descriptors, features.zero
        usable = indices_of((values.amax(1) != zero) | (values.amin(1) != zero))
        starts = torch.searchsorted(usable, features.offsets)
        counts = starts.diff()
        wanted = counts.clamp(max=self.per_image)
        offsets = offsets_of(wanted)
        image = owners_of(offsets, int(offsets[-1]))
        rank = ranks_of(offsets, image)
        # One point from each of `wanted` equal runs: distinct points, with no sort.
        low, high = (edge * counts[image] // wanted[image] for edge in (rank, rank + 1))
        luck = counter_hash(self.seed, upload(batch.indices, features.device)[image], rank)
        return features.keep(usable[starts[image] + low + luck % (high - low)])
