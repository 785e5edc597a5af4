"""Dense SIFT at several scales, and the resizing under it."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import texture

from gpubof import BadSetting, Context, DenseSIFT, Images, UserError, ops
from gpubof.ops.resize import resize_batch

SIZES = [((37, 53), (52, 75)), ((37, 53), (26, 37)), ((40, 30), (40, 30)), ((64, 90), (7, 11))]
SIZES += [((1, 1), (4, 4)), ((5, 300), (1, 150)), ((9, 7), (36, 5)), ((2, 1500), (1, 9))]


def literal_resize(image, target):
    def weights(old, new):
        j, i = np.ogrid[:new, :old]
        return np.maximum(0, 2 * max(old, new) - np.abs((2 * j + 1) * old - (2 * i + 1) * new))

    down, across = map(weights, image.shape, target)
    mass = np.outer(down.sum(1), across.sum(1))
    return ((2 * down @ image @ across.T + mass) // (2 * mass)).astype(np.uint8)


def resize_all(resize, device):
    greys = [np.random.default_rng(0).integers(0, 256, size, np.uint8) for size, _ in SIZES]
    images, targets = Images.of(greys).to(device), np.array([target for _, target in SIZES])
    resized = Images(resize(images.pixels, images.starts[:-1], images.sizes, targets), targets)
    return greys, [grey.cpu().numpy() for grey in resized]


def test_resizing_is_the_formula_and_within_rounding_of_pillow(kernels):
    backend, device = kernels
    for grey, resized in zip(
        *resize_all(lambda *a: resize_batch(*a, backend), device), strict=True
    ):
        np.testing.assert_array_equal(resized, literal_resize(grey, resized.shape))
        exact = Image.fromarray(grey.astype(np.float32)).resize(resized.shape[::-1], Image.BILINEAR)
        assert np.abs(resized - np.asarray(exact)).max() <= 0.501


@pytest.mark.parametrize("height", [1400, 3000])
def test_sums_near_and_past_32_bits_are_exact(height, backend):
    grey = np.tile(np.uint8([255, 254, 3]), (height, 1))
    sizes, targets = np.array([grey.shape]), np.array([[1, 2]])
    resized = resize_batch(
        torch.from_numpy(grey.ravel()), np.zeros(1, int), sizes, targets, backend
    )
    np.testing.assert_array_equal(resized, literal_resize(grey, (1, 2))[0])


def test_each_scale_is_dense_sift_of_the_resized_image(device, backend):
    greys = [texture(70, 91), texture(1, 1), texture(20, 60, 1), texture(64, 48, 2)]
    scales = [1.41, 1, 0.5]
    with torch.device("meta"):
        features = DenseSIFT(overlap=True, scales=scales).extract(
            Images.of(greys).to(device), Context(backend)
        )
    assert (features.counts == 0).tolist() == [False, True, False, False]
    for index, grey in enumerate(greys):
        expected = []
        for scale in scales:
            target = (np.array(grey.shape) * scale + 0.5).astype(int)
            copy = torch.from_numpy(literal_resize(grey, target)).to(device)
            descriptors, places = ops.dense_sift(copy, overlap=True, backend=backend)
            places = (places.cpu().numpy() + 0.5) * (grey.shape / target)[::-1] - 0.5
            expected.append((descriptors.cpu(), places, np.full(len(places), 16 / scale)))
        descriptors, places, radii = map(np.concatenate, zip(*expected, strict=True))
        actual = features.part(slice(index, index + 1)).to("cpu")
        np.testing.assert_array_equal(actual.descriptors, descriptors)
        np.testing.assert_allclose(actual.positions, places, atol=1e-4)
        np.testing.assert_allclose(actual.scales, radii, rtol=0.02)


@pytest.mark.parametrize("scale", [2, 1.41, 0.71, 0.5])
def test_positions_are_in_the_original_image(scale, device):
    y, x = np.mgrid[:200, :260]
    spot = (255 * np.exp(-((x - 150) ** 2 + (y - 90) ** 2) / 50)).astype(np.uint8)
    features = DenseSIFT(step=1, scales=[scale]).extract(Images.of([spot]).to(device))
    weights = features.strengths.double() / features.strengths.sum()
    np.testing.assert_allclose((weights @ features.positions.double()).cpu(), [150, 90], atol=0.1)


def test_a_batch_too_small_at_every_scale_has_no_points(device, backend):
    images = Images.of([texture(1, 1), texture(30, 30)]).to(device)
    features = DenseSIFT(scales=[0.5, 0.25]).extract(images, Context(backend))
    assert features.descriptors.shape == (0, 128) and features.offsets.tolist() == [0, 0, 0]


@pytest.mark.parametrize("scales", [4, [], [0], [1, 5], "1", [float("nan")], None])
def test_bad_scales_are_refused(scales):
    with pytest.raises(BadSetting, match=r"scales=.*a list of factors"):
        DenseSIFT(scales=scales).check()


def test_more_descriptors_than_memory_are_refused(monkeypatch):
    monkeypatch.setattr("gpubof.runtime.devices.free_bytes", lambda device: 1 << 30)
    with pytest.raises(UserError, match=r"descriptors would need .*features.scales"):
        DenseSIFT(step=1, scales=[4]).extract(Images.of([np.zeros((1000, 1000), np.uint8)]))
