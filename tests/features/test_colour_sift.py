"""SIFT of colour planes, on the grid and at keypoints."""

from itertools import product

import numpy as np
import pytest
import torch
from support import images_of, texture

from gpubof import (
    BadSetting,
    BagOfFeatures,
    Channel,
    Context,
    DenseSIFT,
    DoGSIFT,
    HessianSIFT,
    Images,
    Vocabulary,
)
from gpubof.ops.colour_planes import planes_of

KINDS = [DenseSIFT, DoGSIFT, pytest.param(HessianSIFT, marks=pytest.mark.slow)]
WIDTHS = {"opponent": 384, "chroma": 256, "rgb": 384}
RGB = np.dstack([texture(64, 75, seed) for seed in range(3)])


def literal_planes(rgb, space):
    r, g, b = np.moveaxis(rgb.astype(float), -1, 0)
    opponent = [128 + (r - g) / 2, 128 + (r + g - 2 * b) / 4, (r + g + b) / 3]
    planes = {"opponent": opponent, "chroma": opponent[:2], "rgb": [r, g, b]}[space]
    return np.ceil(np.array(planes) - 0.5).astype(np.uint8)


def by_planes(features):
    return features.unit_descriptors().unflatten(1, (-1, 128)).cpu()


@pytest.mark.parametrize("space", WIDTHS)
def test_planes_are_their_formulas(space, device, backend):
    extremes = [*product([0, 1, 2, 127, 128, 253, 254, 255], repeat=3)]
    rgb = np.concatenate([np.uint8(extremes), RGB.reshape(-1, 3)[:999]])
    planes = planes_of(images_of([rgb[None]], device), space, backend)
    np.testing.assert_array_equal(planes.cpu(), literal_planes(rgb, space))


@pytest.mark.parametrize("space", WIDTHS)
def test_dense_colour_sift_is_the_weighted_sift_of_each_plane(space, device, backend):
    colours, settings = [RGB, RGB[:5], RGB[::-1, :40].copy()], {"step": 8, "scales": [1, 0.6]}
    with torch.device("meta"):
        extractor = DenseSIFT(colour=space, **settings)
        found = extractor.extract(images_of(colours, device), Context(backend)).to("cpu")
    planes = zip(*(literal_planes(rgb, space) for rgb in colours), strict=True)
    alone = [DenseSIFT(**settings).extract(Images.of(plane)) for plane in planes]
    strengths = torch.stack([one.strengths for one in alone], 1)
    weights = torch.ones_like(strengths) if space == "rgb" else strengths
    gains = (weights / weights.sum(1, keepdim=True)).sqrt()
    expected = torch.stack([one.descriptors for one in alone], 1) * gains[..., None]
    rounding = 0.501 if (backend, device) == ("fused", "cpu") else 1.501
    np.testing.assert_allclose(found.descriptors, expected.flatten(1), atol=rounding)
    np.testing.assert_allclose(found.strengths, strengths.norm(dim=1), rtol=1e-4)
    assert torch.equal(found.positions, alone[0].positions)
    assert torch.equal(found.offsets, alone[0].offsets)
    np.testing.assert_allclose(found.unit_descriptors().norm(dim=1), 1, atol=0.02)


@pytest.mark.parametrize("upright", [True, False])
def test_keypoints_are_found_on_the_grey_and_described_on_each_plane(upright, device, backend):
    """Red is the grey, green is flat, and blue is the negative, whose gradients are reversed."""
    grey = texture(64, 75)
    rgb = np.dstack([grey, np.full_like(grey, 77), 255 - grey])
    images, context = Images.of([grey[:9], grey], [rgb[:9], rgb]).to(device), Context(backend)
    with torch.device("meta"):
        found = DoGSIFT(upright, colour="rgb").extract(images, context)
    plain = DoGSIFT(upright).extract(images, context)
    for name in ("positions", "scales", "strengths", "offsets", *["orientations"] * (not upright)):
        assert torch.equal(getattr(found, name), getattr(plain, name)), name
    red, green, blue = by_planes(found).unbind(1)
    assert len(red) > 10 and not green.any()
    np.testing.assert_allclose(red, by_planes(plain)[:, 0] / 2**0.5, atol=0.51 / 512)
    np.testing.assert_allclose(blue, red.roll(64, 1), atol=1.01 / 512)


@pytest.mark.parametrize("kind", KINDS)
class TestEveryKind:
    @pytest.mark.parametrize("space", WIDTHS)
    def test_kernels_agree(self, kind, space, device):
        images, extractor = images_of([RGB, RGB[:1], RGB[:50, :40]]), kind(colour=space)
        fused = extractor.extract(images, Context("fused")).descriptors
        library = extractor.extract(images.to(device), Context("library")).descriptors.cpu()
        assert fused.shape == library.shape and fused.shape[1] == WIDTHS[space]
        gaps = (fused.int() - library).abs()
        assert gaps.max() <= 1 and gaps.float().mean() < 0.005

    def test_a_grey_picture_has_no_chroma(self, kind, device, backend):
        grey, context = texture(64, 75), Context(backend)
        for images in (Images.of([grey]).to(device), images_of([np.dstack([grey] * 3)], device)):
            plain = kind().extract(images, context).descriptors
            assert not kind(colour="chroma").extract(images, context).descriptors.any()
            opponent = kind(colour="opponent").extract(images, context).descriptors
            assert not opponent[:, :256].any() and torch.equal(opponent[:, 256:], plain)

    def test_faint_chroma_is_not_amplified(self, kind, device, backend):
        grey = texture(64, 75).clip(2, 253)
        specks = 2 * (np.random.default_rng(0).random((*grey.shape, 3)) < 0.02)
        images = images_of([(grey[..., None] + specks).astype(np.uint8)], device)
        chroma = kind(colour="chroma").extract(images, Context(backend))
        opponent = kind(colour="opponent").extract(images, Context(backend))
        assert 0 < by_planes(chroma).norm(dim=(1, 2)).max() < 0.5
        assert by_planes(opponent)[:, :2].norm(dim=(1, 2)).max() < 0.15

    def test_a_batch_without_points_keeps_the_width(self, kind, device, backend):
        found = kind(colour="chroma").extract(images_of([RGB[:2]], device), Context(backend))
        assert found.descriptors.shape == (0, 256)

    def test_the_setting_decides_whether_colour_is_read(self, kind):
        assert kind(colour="rgb").needs_colour and not kind().needs_colour
        with pytest.raises(BadSetting, match=r"colour=.*hsv.*null, opponent, chroma, rgb"):
            kind(colour="hsv").check()

    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore::gpubof.ResultWarning")
    def test_a_model_of_grey_pictures_fits_and_predicts(self, kind, labelled):
        greys, labels = [rgb[..., 0] for rgb in labelled[0][:9]], labelled[1][:9]
        channels = [Channel(kind(colour=space), vocabulary=Vocabulary(8)) for space in WIDTHS]
        for chosen in (channels[1:2], channels):  # chroma alone has nothing to go by
            model = BagOfFeatures(channels=chosen).fit(greys, labels)
            assert np.isfinite(model.decision_function([greys[0], labelled[0][0]])).all()
        assert model.score(greys, labels) == 1


def test_rgb_sift_ignores_the_colour_of_the_light(device, backend):
    dim = RGB // 4
    images = images_of([dim, dim * np.uint8([3, 1, 2]) + np.uint8([5, 90, 0])], device)
    one, other = DenseSIFT(colour="rgb").extract(images, Context(backend)).split()
    assert (one.descriptors.int() - other.descriptors).abs().max() <= 1
