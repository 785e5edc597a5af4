"""What several channels and the mirror ask of a GPU."""

import numpy as np
import pytest
from pretend_cuda import counting
from support import picture

from gpubof import VLAD, BagOfFeatures, Channel, DenseSIFT, Vocabulary, explain

KINDS = ["bars", "blobs"] * 8
IMAGES = [picture(kind, seed) for seed, kind in enumerate(KINDS)]


def channels():
    return [
        Channel(DenseSIFT(step=8), vocabulary=Vocabulary(8, iterations=2)),
        Channel(DenseSIFT(8), None, Vocabulary(4, iterations=2), VLAD(pca=16), 0.5, max_side=64),
    ]


@pytest.fixture(scope="module")
def model():
    return BagOfFeatures(channels=channels(), mirror=True, device="cuda").fit(IMAGES, KINDS)


def cost(model, images):
    model.encode(images)  # which prepares what the stages keep
    with counting() as counts:
        assert model.encode(images).device.type == "cuda"
    return counts.total


def test_the_pictures_go_up_once_and_launches_do_not_grow_with_them(model):
    few, many = cost(model, IMAGES[:4]), cost(model, IMAGES)
    assert many.launches <= 1.5 * few.launches and many.syncs <= few.syncs
    assert many.uploaded < 1.5 * sum(image[..., 0].size for image in IMAGES)


def test_cached_and_fresh_channels_join_on_the_gpu(model, tmp_path):
    options = {"device": "cuda", "memory": tmp_path}
    BagOfFeatures(channels=channels()[1:], **options).fit(IMAGES, KINDS).predict(IMAGES)
    joined = BagOfFeatures(channels=channels(), mirror=True, **options).fit(IMAGES, KINDS)
    expected = model.decision_function(IMAGES)
    np.testing.assert_allclose(joined.decision_function(IMAGES), expected, atol=1e-4)


def test_the_shares_add_up(model):
    why = explain(model, IMAGES[0])
    assert why.shares.sum() + why.bias == pytest.approx(why.score, abs=1e-4)
