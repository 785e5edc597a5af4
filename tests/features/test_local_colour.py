"""Local colour statistics, against their definition."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from support import images_of

from gpubof import BadSetting, BagOfFeatures, Context, Images, LocalColour, Vocabulary
from gpubof.ops.common import grids
from gpubof.ops.resize import resize_batch


def noise(height, width):
    """The contrast grows from none at the top to the most at the bottom."""
    values = np.random.default_rng([height, width]).normal(size=(height, width, 3))
    spread = np.geomspace(0.1, 300, height)[:, None, None]
    return ((200, 120, 30) + spread * values).clip(0, 255).astype(np.uint8)


def literal(rgb, step, cell):
    """Rows of descriptors and of x, y, in exact arithmetic."""
    descriptors, places = [], []
    for top, left in product(*(range(0, side - 4 * cell + 1, step) for side in rgb.shape[:2])):
        places.append((left + 2 * cell - 0.5, top + 2 * cell - 0.5))
        for y, x in product(range(4), repeat=2):
            block = (
                rgb[top + y * cell :, left + x * cell :][:cell, :cell].reshape(-1, 3).astype(int)
            )
            means = [Fraction(int(total), cell**2) for total in block.sum(0)]
            squares = [Fraction(int(total), cell**2) for total in (block**2).sum(0)]
            descriptors += [math.floor(mean + Fraction(1, 2)) for mean in means]
            for mean, square in zip(means, squares, strict=True):
                variance, stored = square - mean**2, round(2 * math.sqrt(square - mean**2))
                descriptors.append(stored + (4 * variance >= (stored + Fraction(1, 2)) ** 2))
    return np.reshape(descriptors, (-1, 96)), np.reshape(places, (-1, 2))


@pytest.mark.parametrize(
    ("step", "cell"),
    [(4, 4), *(pytest.param(*grid, marks=pytest.mark.slow) for grid in [(3, 5), (7, 2), (2, 1)])],
)
def test_descriptors_are_the_definition(step, cell, device, backend):
    colours = [noise(*size) for size in [(23, 29), (1, 1), (16, 16), (3, 90), (40, 17)]]
    with torch.device("meta"):
        found = LocalColour(step, cell, [1]).extract(images_of(colours, device), Context(backend))
    for rgb, own in zip(colours, found.to("cpu").split(), strict=True):
        descriptors, places = literal(rgb, step, cell)
        np.testing.assert_array_equal(own.descriptors, descriptors)
        np.testing.assert_array_equal(own.positions, places)
        np.testing.assert_array_equal(
            own.strengths, descriptors.reshape(-1, 16, 6)[..., 3:].sum((1, 2))
        )
        assert (own.scales == 2 * cell).all()


@pytest.mark.parametrize(("step", "cell"), [(4, 4), (3, 2), (1, 3), (50, 6)])
def test_kernels_give_the_same_bytes_in_any_bands(step, cell, device, monkeypatch):
    monkeypatch.setattr(grids, "_BAND_PIXELS", 1)
    images, extractor = (
        images_of([noise(210, 41), noise(9, 9), noise(33, 150)]),
        LocalColour(step, cell),
    )
    fused = extractor.extract(images, Context("fused"))
    library = extractor.extract(images.to(device), Context("library")).to("cpu")
    for name in ("descriptors", "positions", "scales", "strengths", "offsets"):
        assert torch.equal(getattr(fused, name), getattr(library, name)), name


def test_the_largest_cell_and_contrast_do_not_overflow(device, backend):
    rgb = np.full((512, 512, 3), 255, np.uint8)
    rgb[::2, :, 1], rgb[..., 2] = 0, 0
    found = LocalColour(cell=128, scales=[1]).extract(images_of([rgb], device), Context(backend))
    assert found.descriptors.tolist() == [[255, 128, 0, 0, 255, 0] * 16]


def test_a_scale_describes_the_resized_picture(device, backend):
    rgb, sizes = noise(32, 48), np.array([[32, 48], [16, 24]])
    planes = [torch.from_numpy(rgb[..., plane].flatten()) for plane in range(3)]
    halves = [
        resize_batch(one, np.zeros(1, int), sizes[:1], sizes[1:], "library") for one in planes
    ]
    descriptors, places = literal(np.stack(halves, 1).reshape(16, 24, 3), 4, 4)
    images = images_of([noise(5, 7), rgb], device)
    found = LocalColour(scales=[0.25, 0.5]).extract(images, Context(backend)).to("cpu")
    np.testing.assert_array_equal(found.descriptors, descriptors)
    np.testing.assert_array_equal(found.positions, 2 * places + 0.5)
    assert found.counts.tolist() == [0, 3] and (found.scales == 16).all()


def test_grey_and_tiny_images_are_ordinary_input(device, backend):
    grey = noise(20, 20)[..., 0]
    found = LocalColour().extract(Images.of([grey]).to(device), Context(backend))
    np.testing.assert_array_equal(found.descriptors.cpu(), literal(np.dstack([grey] * 3), 4, 4)[0])
    for scales in ([1], [1, 0.5]):
        tiny = LocalColour(scales=scales).extract(
            images_of([noise(1, 2)], device), Context(backend)
        )
        assert tiny.descriptors.shape == (0, 96) and tiny.offsets.tolist() == [0, 0]


def test_a_model_tells_apart_pictures_that_differ_only_in_colour():
    pictures = [noise(24, 24 + index)[..., :: 1 if index % 2 else -1] for index in range(8)]
    model = BagOfFeatures(LocalColour(), vocabulary=Vocabulary(4)).fit(pictures[:6], [0, 1] * 3)
    assert model.predict(pictures[6:]).tolist() == [0, 1]


@pytest.mark.parametrize("setting", [{"cell": 129}, {"step": 0}, {"scales": []}], ids=str)
def test_bad_settings_are_refused(setting):
    with pytest.raises(BadSetting, match=next(iter(setting))):
        LocalColour(**setting).check()
