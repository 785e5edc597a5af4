"""What explaining a score asks of a GPU."""

import pytest
from pretend_cuda import counting
from support import picture

from gpubof import LLC, VLAD, BagOfFeatures, Fisher, Histogram, Soft, Vocabulary
from gpubof.estimator import engine_of
from gpubof.explanation import explain

KINDS = ["bars", "blobs"] * 4


@pytest.mark.parametrize(
    "encoder", [Histogram(), Soft(), LLC(), VLAD(levels=1), Fisher(iterations=1)], ids=repr
)
def test_shares_are_made_on_the_gpu_at_a_cost_that_does_not_grow_with_images(encoder):
    images = [picture(kind, seed) for seed, kind in enumerate(KINDS)]
    model = BagOfFeatures(vocabulary=Vocabulary(8, iterations=2), encoding=encoder, device="cuda")
    why = explain(model.fit(images, KINDS), images[0])
    assert why.shares.sum() + why.bias == pytest.approx(why.score, abs=1e-4)

    def launches(count):
        [batch] = engine_of(model).inputs(images[:count]).batches
        features = model.features_.extract(batch.images)
        terms = model.encoding_.encode(features)
        with counting() as counts:
            assert model.encoding_.shares(features, terms).device.type == "cuda"
        return counts.total.launches

    assert launches(8) <= launches(2) <= 400


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_model_that_has_moved_is_explained_as_before(devices):
    images = [picture(kind, seed) for seed, kind in enumerate(KINDS)]
    model = BagOfFeatures(vocabulary=Vocabulary(8, iterations=2), device=devices[0])
    before = explain(model.fit(images, KINDS), images[0])
    after = explain(model.set_params(device=devices[1]), images[0])
    assert after.shares == pytest.approx(before.shares, abs=1e-3)
    assert after.shares.sum() + after.bias == pytest.approx(after.score, abs=1e-4)
