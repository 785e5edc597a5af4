"""What selection asks of a GPU does not grow with the images in a batch."""

import numpy as np
import pytest
from pretend_cuda import counting
from support import batches_of, images_of

from gpubof import Context, Features, Random, Saliency, Strongest, Supervised

LIBRARY = Context("library")
ALIKE = [(61, 64), (62, 64), (63, 64), (64, 64)]
MIXED = [(height, width) for height in range(3, 128, 8) for width in range(3, 128, 8)]


def batch(sizes):
    """Random images, and 40 points in each, in clumps that leave some blocks empty."""
    rng = np.random.default_rng(0)
    images = images_of([rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes], "cuda")
    descriptors = [rng.integers(0, 60, (40, 128), np.uint8) for _ in sizes]
    positions = [rng.random((40, 2)) ** 4 * (width - 1, height - 1) for height, width in sizes]
    return Features.of(descriptors, positions, sizes).to("cuda"), images


@pytest.mark.parametrize(
    "rule",
    [Strongest(0.5), Random(), Supervised(0.5, words=8), Saliency("pca"), Saliency("itti_koch")],
    ids=repr,
)
def test_256_sizes_cost_what_four_do(rule):
    few, many = batch(ALIKE), batch(MIXED)
    training = few[1] if rule.needs_colour else few[0]
    rule.fit(batches_of(training, np.arange(4) % 2), LIBRARY).select(*few, LIBRARY)
    with counting() as four:
        rule.select(*few, LIBRARY)
    with counting() as mixed:
        rule.select(*many, LIBRARY)
    assert 0 < mixed.total.launches <= 1.1 * four.total.launches, mixed.breakdown()
    assert mixed.total.syncs <= 10, mixed.breakdown("syncs")
    assert mixed.total.float64 <= 32 * len(MIXED), mixed.breakdown("float64")
    assert not [name for name, _ in mixed.operations if "upsample" in str(name)]
