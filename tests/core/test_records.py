"""Mirrored images, and the orientations of points."""

import numpy as np
import pytest
import torch

from gpubof import Features, Images, Precomputed, UserError
from gpubof.data.sources.base import fail

ANGLES = [[0.5, -1.0, 3.0], [], [2.0]]


def oriented(orientations=ANGLES):
    """Each point's descriptor is its angle."""
    descriptors = [np.reshape(angles, (-1, 1)) for angles in ANGLES]
    positions = [np.zeros((len(angles), 2)) for angles in ANGLES]
    return Features.of(descriptors, positions, [(9, 9)] * 3, orientations=orientations)


def test_mirroring_flips_each_image_in_grey_and_colour(device):
    rng = np.random.default_rng(0)
    sizes = [(5, 70), (1, 1), (4, 1), (1, 6), (3, 33)]
    colours = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    images = Images.of([one[..., 1] for one in colours], colours).to(device)
    mirrored = images.mirrored()
    for index, colour in enumerate(colours):
        np.testing.assert_array_equal(mirrored.rgb(index).cpu(), colour[:, ::-1])
        np.testing.assert_array_equal(mirrored.grey(index).cpu(), colour[:, ::-1, 1])
    assert Images(images.pixels, images.sizes).mirrored().colour is None
    assert len(images.part(slice(2, 2)).mirrored().pixels) == 0


def test_orientations_follow_their_points(device):
    features = oriented().to(device)
    parts = [features.keep(features.strengths > 1.5), features.part(slice(1, 3)), *features.split()]
    for part in (*parts, Features.join(parts)):
        assert torch.equal(part.orientations, part.descriptors[:, 0])
    assert parts[0].orientations.tolist() == [3, 2]


def test_upright_points_have_no_orientations_until_joined_to_others():
    upright = oriented(None)
    assert Features.join(upright.to("cpu").split()).part(slice(0, 2)).orientations is None
    assert Features.join([upright, oriented()]).orientations.tolist() == [0] * 4 + [0.5, -1, 3, 2]


@pytest.mark.parametrize(
    ("last", "message"), [([90.0], "radians"), ([np.nan], "NaN"), ([1, 2], "one entry")]
)
def test_bad_orientations_are_refused(last, message):
    with pytest.raises(UserError, match=f"orientations.*{message}"):
        oriented([*ANGLES[:2], last])


def test_files_of_descriptors_may_have_orientations(tmp_path):
    points = {"descriptors": np.eye(2), "positions": np.ones((2, 2)), "size": (9, 9)}
    np.savez(tmp_path / "one.npz", orientations=[0.25, -2], **points)
    source = Precomputed().source([tmp_path / "one.npz"], None, False, fail)
    assert next(source.chunks(slice(0, 1))).points.orientations.tolist() == [0.25, -2]
