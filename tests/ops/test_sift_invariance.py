"""Invariant descriptors, against those of pictures that were really changed."""

import numpy as np
import pytest
import torch
from support import images_of, picture, texture

from gpubof import BadSetting, Context, DenseSIFT, Images
from gpubof.ops.sift_invariance import INVARIANCES, make_invariant


def describe(grey, backend, device, **settings):
    """(rows, columns, d) descriptors on a grid that lies evenly in a square picture."""
    images = Images.of([np.ascontiguousarray(grey)]).to(device)
    found = DenseSIFT(step=1, cell=4, overlap=True, **settings).extract(images, Context(backend))
    side = round(len(found.descriptors) ** 0.5)
    return found.descriptors.cpu().numpy().astype(int).reshape(side, side, -1)


def share_alike(first, second):
    """Of the descriptors. Rounding may move an entry by one."""
    return (np.abs(first - second).max(2) <= 1).mean()


def test_polarity_describes_a_negative_like_the_picture(backend, device):
    grey = texture(33, 33)
    plain, negative = (describe(one, backend, device) for one in (grey, 255 - grey))
    assert share_alike(plain, negative) == 0
    joined = describe(grey, backend, device, invariance="polarity")
    assert share_alike(joined, describe(255 - grey, backend, device, invariance="polarity")) == 1
    assert np.array_equal(joined, np.hypot(plain[..., :64], plain[..., 64:]).round().clip(0, 255))


@pytest.mark.parametrize("change", [np.fliplr, np.flipud, np.rot90])
def test_rotation_describes_a_turned_or_mirrored_patch_alike(change, backend, device):
    grey = texture(33, 33)
    for invariance, alike in ((None, 0), ("rotation", 1)):
        own = describe(grey, backend, device, invariance=invariance)
        changed = describe(change(grey), backend, device, invariance=invariance)
        # A mean gradient that lies on the edge of its octant can go either way.
        assert share_alike(change(own), changed) == pytest.approx(alike, abs=0.02)


@pytest.mark.parametrize("invariance", INVARIANCES)
@pytest.mark.parametrize(("count", "planes"), [(0, 1), (300, 1), (300, 3)])
def test_kernels_agree_on_any_bytes(invariance, count, planes, device):
    values = np.random.default_rng(0).integers(0, 256, (count, 128 * planes), np.uint8)
    values[:2], values[2:4] = 255, 0
    fused = make_invariant(torch.from_numpy(values), invariance, "fused")
    library = make_invariant(torch.from_numpy(values).to(device), invariance, "library")
    assert fused.shape == (count, planes * (64 if invariance == "polarity" else 128))
    assert torch.equal(fused, library.cpu())


def test_it_combines_with_colour_and_refuses_other_names():
    images = images_of([picture("bars", 0)])
    found = DenseSIFT(colour="chroma", invariance="polarity").extract(images)
    assert found.descriptors.shape[1] == 128
    with pytest.raises(BadSetting, match=r"invariance.*polarity"):
        DenseSIFT(invariance="scale").check()
