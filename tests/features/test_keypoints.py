"""What all three keypoint extractors promise."""

from functools import partial

import numpy as np
import pytest
import torch
from keypoint_support import agreement, blob, extract, points_of, warp
from scipy.spatial.distance import cdist
from support import texture

from gpubof import SURF, BadSetting, DoGSIFT, HessianSIFT, UserError
from gpubof.ops.common import keypoints, stacks
from gpubof.ops.common.distances import is_compact
from gpubof.ops.keypoint_sift import reference as keypoint_sift
from gpubof.runtime.devices import PerDevice

KINDS = [DoGSIFT, HessianSIFT, SURF]
VARIANTS = [kind(upright=upright) for kind in KINDS for upright in (True, False)]
VARIANTS += [SURF(128), SURF(128, upright=False), SURF(256), SURF(256, upright=False)]
SIZES = [(90, 131), (1, 1), (64, 47), (31, 31), (8, 300), (120, 97), (15, 200), (33, 80), (90, 131)]
MIXED = [texture(*size, seed) for seed, size in enumerate(SIZES)]


def assert_alike(actual, expected):
    """Rounding may swap or move the odd point, and change the odd entry by one."""
    np.testing.assert_allclose(actual.counts.cpu(), expected.counts.cpu(), atol=1)
    same = []
    for image in range(len(expected)):
        one, other = (found.part(slice(image, image + 1)).to("cpu") for found in (actual, expected))
        if len(one.scales) and len(other.scales):
            distances = cdist(*(torch.column_stack([f.positions, f.scales]) for f in (other, one)))
            twins = distances.argmin(1)
            gaps = (one.descriptors[twins].int() - other.descriptors).abs().amax(1)
            strong = torch.isclose(one.strengths[twins], other.strengths, rtol=1e-3, atol=1e-3)
            if other.orientations is not None:
                strong &= (one.orientations[twins] - other.orientations).cos() > 0.9999
            same += ((gaps <= 1) & strong & torch.from_numpy(distances.min(1) < 1e-3)).tolist()
    assert len(same) > 100 and np.mean(same) >= 0.995


@pytest.mark.parametrize("extractor", VARIANTS, ids=repr)
def test_every_kernel_gives_the_same_points(extractor, device):
    with torch.device("meta"):  # a tensor made without saying where raises, as it would on CUDA
        library = extract(extractor, MIXED, device, "library")
    assert library.device.type == device and is_compact(library.descriptors)
    assert_alike(library, extract(extractor, MIXED, "cpu", "fused"))


@pytest.mark.parametrize("kind", [DoGSIFT, HessianSIFT])
def test_the_faintest_dot_in_the_smallest_image(kind, device, backend):
    """A bright corner puts nearly all the gradient into three entries, which saturate."""
    image = np.zeros((31, 31), np.uint8)
    image[15, 15], image[27:, 27:] = 1, 255
    found = extract(kind(), [image], device, backend)
    assert found.positions.tolist() == [[15, 15]]
    assert (found.descriptors == 255).sum() == 3


def test_a_ridge_has_no_strict_maximum(device, backend):
    ridge = blob((40, 1), 0, 20, 2).repeat(101, 1)
    assert extract(DoGSIFT(), [ridge], device, backend).counts.tolist() == [0]


@pytest.mark.parametrize(("kind", "sigma"), [(DoGSIFT, 14), (SURF, 26)])
def test_a_large_blob_is_found_at_a_coarse_level(kind, sigma, device, backend):
    found = points_of(kind(), blob((330, 330), 165, 165, sigma), device, backend)
    assert np.abs(found.positions[0] - 165).max() < sigma / 3
    assert abs(np.log2(found.scales[0] / sigma / 7)) < 0.5


@pytest.mark.parametrize("kind", KINDS)
class TestEveryExtractor:
    def test_batch_does_not_matter(self, kind, device, backend):
        together = extract(kind(upright=False), MIXED, device, backend)
        alone = [extract(kind(upright=False), [image], device, backend) for image in MIXED]
        assert_alike(together, type(together).join(alone))

    def test_working_in_small_pieces_changes_nothing(self, kind, device, monkeypatch):
        images = [texture(330, 70), *MIXED]
        whole = extract(kind(), images, device, "library")
        monkeypatch.setattr(stacks, "_STACK_PIXELS", PerDevice(100, 100))
        monkeypatch.setattr(keypoints, "_BLOCK_POINTS", PerDevice(100, 100))
        monkeypatch.setattr(keypoint_sift, "_BAND_PIXELS", PerDevice(1, 1))
        assert_alike(extract(kind(), images, device, "library"), whole)

    def test_cap_keeps_the_strongest(self, kind, device, backend):
        every = points_of(kind(max_points=None), MIXED[0], device, backend)
        capped = points_of(kind(max_points=20), MIXED[0], device, backend)
        assert len(every.scales) > 40 and (np.diff(every.strengths) <= 0).all()
        for few, many in zip(capped, every, strict=True):
            np.testing.assert_array_equal(few, many[:20])

    def test_a_tie_goes_to_the_earlier_point(self, kind, device, backend):
        twins = np.tile(blob((40, 64), 32, 20, 3), 2)
        found = points_of(kind(max_points=2), twins, device, backend)
        assert found.strengths[0] == found.strengths[1]
        np.testing.assert_allclose(found.positions, [(32, 20), (96, 20)], atol=0.01)

    def test_the_callers_autocast_changes_nothing(self, kind, device):
        with torch.autocast(device, torch.float16):
            inside = extract(kind(), MIXED[:1], device, "library").descriptors
        assert torch.equal(inside, extract(kind(), MIXED[:1], device, "library").descriptors)

    def test_flat_and_tiny_images_have_no_points(self, kind, device, backend):
        flat = [np.full((80, 70), grey, np.uint8) for grey in (0, 77, 255)]
        for images in (flat, [texture(1, 1), texture(8, 300)]):
            found = extract(kind(upright=False), images, device, backend)
            assert found.counts.tolist() == [0] * len(images)
            assert found.descriptors.shape == (0, 64 if kind is SURF else 128)

    def test_descriptors_have_unit_length(self, kind, device, backend):
        found = points_of(kind(), MIXED[0], device, backend)
        np.testing.assert_allclose(np.linalg.norm(found.descriptors, axis=1), 1, atol=0.02)

    @pytest.mark.parametrize("contrast", [100, -100])
    @pytest.mark.parametrize("sigma", [3, 4, 6])
    def test_finds_a_blob_of_known_place_and_size(self, kind, sigma, contrast, device, backend):
        found = points_of(kind(), blob((170, 190), 90.3, 81.6, sigma, contrast), device, backend)
        error, radius = np.abs(found.positions[0] - (90.3, 81.6)).max(), found.scales[0]
        if kind is SURF:  # it interpolates; the others give a pixel of one of two flanking levels
            assert error < 0.05 and radius == pytest.approx(7 * sigma, rel=0.1)
        else:
            assert error <= radius / 12 / 2
            assert abs(np.log2(radius / sigma / (7 if kind is DoGSIFT else 8))) < 0.5

    @pytest.mark.parametrize(("degrees", "zoom"), [(90, 1), (35, 1), (0, 1.4), (200, 1.25)])
    def test_oriented_points_match_across_rotation_and_scaling(self, kind, degrees, zoom, device):
        def matched(extractor):
            find = partial(points_of, extractor, device=device)
            return agreement(find, texture(220, 220), degrees, zoom)[1]

        assert matched(kind(upright=False, max_points=None)) > (0.9 if degrees == 90 else 0.4)
        if degrees >= 90:
            assert matched(kind(max_points=None)) < 0.1

    @pytest.mark.parametrize(
        "degrees", [35, *(pytest.param(d, marks=pytest.mark.slow) for d in (90, -110))]
    )
    def test_turning_a_picture_turns_the_orientations(self, kind, degrees, device, backend):
        image = texture(120, 120)
        turned, move = warp(image, degrees, 1)
        found = extract(kind(upright=False), [image, turned], device, backend)
        before, after = found.to("cpu").split()
        places = cdist(move(before.positions.numpy()), after.positions)
        twins = places.argmin(1)
        same = (places.min(1) < 1.5) & (
            (after.scales[twins] / before.scales - 1).abs() < 0.1
        ).numpy()
        turns = np.degrees((after.orientations[twins] - before.orientations).numpy()[same])
        errors = (turns - degrees + 180) % 360 - 180
        assert len(errors) >= 20 and np.median(np.abs(errors)) < 8 and abs(np.median(errors)) < 3

    def test_an_orientation_points_up_the_slope(self, kind, device, backend):
        y, x = np.mgrid[-30:31, -30:31]
        angles = [0.0, 1.0, -2.0, 2.8]
        bump = 10 * np.exp(-(x**2 + y**2) / 12)  # faint, so that the slope decides
        slopes = [(120 + bump + 2.4 * (x * np.cos(a) + y * np.sin(a))).round() for a in angles]
        images = [slope.astype(np.uint8) for slope in slopes]
        found = extract(kind(upright=False, max_points=1), images, device, backend)
        assert found.orientations.dtype == torch.float32
        np.testing.assert_allclose(found.orientations.cpu(), angles, atol=0.15)
        assert extract(kind(), images[:1], device, backend).orientations is None

    @pytest.mark.parametrize(
        "setting", [{"upright": "yes"}, {"max_points": 0}, {"max_points": 2.5}], ids=str
    )
    def test_bad_settings_are_refused(self, kind, setting):
        with pytest.raises(BadSetting, match=next(iter(setting))):
            extract(kind(**setting), MIXED)

    def test_an_image_too_large_for_memory_is_refused(self, kind, monkeypatch):
        monkeypatch.setattr("gpubof.runtime.devices.free_bytes", lambda device: 1 << 20)
        with pytest.raises(UserError, match=r"9,000,000 pixels.*max_side"):
            extract(kind(), [np.zeros((3000, 3000), np.uint8)])
