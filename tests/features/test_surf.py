"""SURF against its paper's formulas, summed pixel by pixel, and against mahotas."""

from functools import partial

import numpy as np
import pytest
from keypoint_support import Points, agreement, blob, extract, points_of
from mahotas.features import surf as mahotas_surf
from scipy.ndimage import maximum_filter
from scipy.signal import fftconvolve
from scipy.spatial.distance import cdist
from support import texture

from gpubof import SURF, BadSetting
from gpubof.ops.surf.filters import MARGIN

IMAGE = texture(100, 123)
PAD = 100
PADDED = np.pad(IMAGE, PAD, mode="edge").astype(float)


def determinants(image, size):
    lobe, half = size // 3, size // 2
    offsets = np.arange(-half, half + 1)
    yy = np.outer(np.repeat([1, -2, 1], lobe), np.abs(offsets) < lobe)
    sides = np.sign(offsets) * (np.abs(offsets) <= lobe)
    padded = np.pad(image, half, mode="edge").astype(float)
    dxx, dyy, dxy = (
        fftconvolve(padded, box, "valid").round() / size**2
        for box in (yy.T, yy, np.outer(sides, sides))
    )
    return dxx * dyy - (0.9 * dxy) ** 2


def interpolated_maxima(image):
    """Rows of x, y, filter size and response."""
    for step in (1, 2, 4, 8):
        sizes = 3 + 6 * step * np.arange(1, 5)
        volume = np.stack([determinants(image, size)[::step, ::step].T for size in sizes], 2)
        maxima = (volume == maximum_filter(volume, 3)) & (volume > 0.1)
        for x, y, layer in np.argwhere(maxima[1:-1, 1:-1, 1:-1]):
            cube = volume[x : x + 3, y : y + 3, layer : layer + 3]
            slopes = np.gradient(cube)
            hessian = np.array([np.gradient(slope) for slope in slopes])[..., 1, 1, 1]
            lines = cube[:, 1, 1], cube[1, :, 1], cube[1, 1, :]
            np.fill_diagonal(hessian, [line @ [1, -2, 1] for line in lines])
            shift = -np.linalg.solve(hessian, np.array(slopes)[:, 1, 1, 1])
            if np.abs(shift).max() <= 1 and sizes[layer + 1] <= min(image.shape):
                peak = np.array([(x + 1) * step, (y + 1) * step, sizes[layer + 1]])
                yield *(peak + shift * [step, step, 6 * step]), cube[1, 1, 1]


def wavelet(x, y, side):
    column, row, half = round(x + 0.5), round(y + 0.5), round(side / 2)
    if not (0 <= column <= IMAGE.shape[1] and 0 <= row <= IMAGE.shape[0]):
        return np.zeros(2)
    box = PADDED[PAD + row - half : PAD + row + half, PAD + column - half : PAD + column + half]
    return np.array(
        [box[:, half:].sum() - box[:, :half].sum(), box[half:].sum() - box[:half].sum()]
    )


def orientation(x, y, s):
    disc = [(i, j) for i in range(-6, 7) for j in range(-6, 7) if i * i + j * j < 36]
    responses = np.array([wavelet(x + i * s, y + j * s, 4 * s) for i, j in disc])
    responses *= np.round(4096 * np.exp(-np.square(disc).sum(1, keepdims=True) / 8))
    degrees = np.degrees(np.arctan2(responses[:, 1], responses[:, 0]))
    sums = [responses[(degrees - start) % 360 < 60].sum(0) for start in np.arange(-2.5, 355, 5)]
    longest = max(sums, key=np.linalg.norm)
    return longest / np.linalg.norm(longest)


def descriptor(x, y, s, dimensions, cos, sin):
    regions, side = (8, 24) if dimensions == 256 else (4, 20)
    turn, sums = (
        np.array([[cos, -sin], [sin, cos]]),
        np.zeros((dimensions // regions**2, regions**2)),
    )
    for row, column in np.ndindex(side, side):
        offset = (np.array([column, row]) + 0.5) * 20 / side - 10
        response = wavelet(*((x, y) + s * turn @ offset), 2 * s)
        dx, dy = turn.T @ response * np.exp(-offset @ offset / (2 * 3.3**2))
        parts = [dx, dy]
        if dimensions == 128:
            parts = [dx * (dy >= 0), dy * (dx >= 0), dx * (dy < 0), dy * (dx < 0)]
        region = row * regions // side * regions + column * regions // side
        sums[:, region] += [*parts, *np.abs(parts)]
    return sums.ravel() / np.linalg.norm(sums)


def test_points_are_all_the_interpolated_maxima_of_the_box_hessian(device, backend):
    """The faint image has responses near the threshold, and the narrow ones fit few filters."""
    images = [IMAGE, IMAGE[:60, :77] // 8, texture(15, 300), texture(301, 20), texture(30, 200)]
    found = extract(SURF(max_points=None), images, device, backend).to("cpu")
    for image, own in zip(images, found.split(), strict=True):
        expected = np.array(list(interpolated_maxima(image)))
        distances = cdist(expected[:, :3], np.column_stack([own.positions, own.scales * 9 / 12]))
        assert len(own.scales) == len(expected) and distances.min(1).max() < 2e-3
        np.testing.assert_allclose(own.strengths[distances.argmin(1)], expected[:, 3], rtol=1e-4)


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("dimensions", [64, 128, 256])
def test_descriptors_follow_the_formula(dimensions, upright, device, backend):
    found = points_of(SURF(dimensions, upright, max_points=8), IMAGE, device, backend)
    assert found.descriptors.shape == (8, dimensions)
    for (x, y), radius, actual in zip(
        found.positions, found.scales, found.descriptors, strict=True
    ):
        place = float(x), float(y), float(radius) / 10
        expected = descriptor(*place, dimensions, *((1, 0) if upright else orientation(*place)))
        np.testing.assert_allclose(actual, expected, atol=0.51 / 127)


@pytest.mark.parametrize("backend", ["fused", pytest.param("library", marks=pytest.mark.slow)])
def test_integral_image_is_exact_past_32_bits(device, backend):
    """The same picture, where a white page's sums overflow, gives the same points."""
    small, large = np.full((400, 400), 255, np.uint8), np.full((3008, 3008), 255, np.uint8)
    small[150:250, 150:273] = large[-250:-150, -250:-127] = IMAGE
    assert 255 * (MARGIN + 3008 - 250) ** 2 < 2**31 < 255 * (MARGIN + 3008 - 150) ** 2
    near, far = (points_of(SURF(max_points=50), page, device, backend) for page in (small, large))
    np.testing.assert_array_equal(far.strengths, near.strengths)
    np.testing.assert_allclose(far.positions - (3008 - 400), near.positions, atol=1e-3)
    assert (far.descriptors == near.descriptors).all(1).mean() >= 0.9


@pytest.mark.parametrize("place", [(8, 50), (60, 91), (111, 8)])
def test_points_near_the_border_are_kept(place, device, backend):
    found = points_of(SURF(), blob((100, 120), *place, 3), device, backend)
    np.testing.assert_allclose(found.positions[0], place, atol=0.1)


def test_a_peak_between_pixels_is_found_once(device, backend):
    found = points_of(SURF(), blob((100, 100), 50.5, 40.5, 3), device, backend)
    assert (np.linalg.norm(found.positions - (50.5, 40.5), axis=1) < 0.2).sum() == 1


@pytest.mark.slow
@pytest.mark.parametrize(("degrees", "zoom"), [(30, 1), (90, 1), (0, 1.4), (160, 0.75), (70, 1.25)])
def test_as_repeatable_as_mahotas_with_as_many_points(degrees, zoom, device):
    def theirs(image):
        rows = mahotas_surf.surf(image)
        return Points(rows[:, 1::-1], rows[:, 2], rows[:, 3], rows[:, 6:])

    image = texture(240, 240)
    ours = partial(points_of, SURF(64, False, len(theirs(image).scales)), device=device)
    found, matched = agreement(ours, image, degrees, zoom)
    their_found, their_matched = agreement(theirs, image, degrees, zoom)
    assert found >= their_found > 0.1 and matched >= their_matched


def test_other_dimensions_are_refused():
    with pytest.raises(BadSetting, match="64, 128, 256"):
        extract(SURF(dimensions=100), [IMAGE])
