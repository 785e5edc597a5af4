"""The two saliency models, and selection by them."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import correlate1d
from skimage.draw import disk, line_aa
from sklearn.decomposition import PCA
from support import batches_of, images_of, picture, texture

import gpubof
from gpubof import (
    Context,
    Features,
    Images,
    IttiKoch,
    Saliency,
    SaliencyModel,
    TwoStepPCA,
    UserError,
)
from gpubof.ops.common import stacked_maps, stacks
from gpubof.ops.itti_koch import reference as itti_koch
from gpubof.runtime.devices import PerDevice

CENTRES = [(y, x) for y in range(30, 240, 45) for x in range(35, 300, 46)]
ODD_PLACES = [CENTRES[7], *(pytest.param(CENTRES[at], marks=pytest.mark.slow) for at in (16, 24))]


def coloured(height, width, seed):
    return np.stack([texture(height, width, 3 * seed + channel) for channel in range(3)], 2)


@pytest.fixture(scope="module")
def two_step():
    return TwoStepPCA().fit(batches_of([coloured(60, 70, seed) for seed in range(4)]))


@pytest.fixture(params=["pca", "itti_koch"])
def model(request, two_step):
    return two_step if request.param == "pca" else IttiKoch()


def patches_of(colour, side=8, stride=2):
    windows = sliding_window_view(colour.astype(float), (side, side), (0, 1))[::stride, ::stride]
    return windows.reshape(*windows.shape[:2], -1)


def two_step_formula(model, colour):
    patches = patches_of(colour, model.patch, model.stride)
    basis, mean = model.basis_.flatten(1).numpy(force=True), model.mean_.flatten().numpy(force=True)
    weights = (patches.reshape(-1, len(mean)) - mean) @ basis.T
    weights -= weights.mean(0)
    own = np.linalg.svd(weights, full_matrices=False)[2][: model.image_components]
    residuals = np.linalg.norm(weights - weights @ own.T @ own, axis=1).reshape(patches.shape[:2])
    sigma = model.smoothing * max(colour.shape[:2])

    def gaussians(axis):
        centres = np.arange(residuals.shape[axis]) * model.stride + (model.patch - 1) / 2
        weights = np.exp(-((np.arange(colour.shape[axis])[:, None] - centres) ** 2) / 2 / sigma**2)
        return weights / weights.sum(1, keepdims=True)

    return gaussians(0) @ residuals @ gaussians(1).T


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"patch": 5, "stride": 3, "components": 9, "image_components": 3},
        {"patch": 3, "stride": 4, "components": 2, "image_components": 0},
        {"patch": 4, "stride": 1, "components": 5},
    ],
)
def test_two_step_pca_follows_its_formula(settings, device, backend):
    colours = [coloured(97, 120, 0), coloured(110, 101, 1), picture("checks", 2)]
    model = TwoStepPCA(**settings).fit(batches_of(colours, device=device))
    maps = model.maps(images_of(colours, device), Context(backend))
    for colour, found in zip(colours, maps, strict=True):
        # The model interpolates the smoothed map between samples σ/4 apart.
        np.testing.assert_allclose(found.cpu(), two_step_formula(model, colour), rtol=0.01)


def test_first_basis_is_that_of_the_training_patches(two_step):
    patches = [patches_of(coloured(60, 70, seed), stride=1).reshape(-1, 192) for seed in range(4)]
    reference, basis = PCA(16).fit(np.concatenate(patches)), two_step.basis_.flatten(1).numpy()
    np.testing.assert_allclose(two_step.mean_.flatten(), reference.mean_, atol=1.5)
    np.testing.assert_allclose(basis @ basis.T, np.eye(16), atol=1e-5)
    explained = (np.concatenate(patches) @ basis.T).var(0).sum()
    assert explained == pytest.approx(reference.explained_variance_.sum(), rel=0.005)


def odd_colour(odd):
    colour = np.full((240, 300, 3), 128, np.uint8)
    for centre in CENTRES:
        colour[disk(centre, 10)] = (220, 40, 40) if centre == odd else (40, 160, 40)
    return colour


def odd_orientation(odd):
    colour = np.full((240, 300, 3), 40, np.uint8)
    for y, x in CENTRES:
        for shift in range(-2, 3):
            ends = (y + shift, x - 12, y + shift, x + 12)
            if (y, x) != odd:
                ends = (y - 12, x + shift, y + 12, x + shift)
            colour[line_aa(*ends)[:2]] = 220
    return colour


def peak_distance(model, colour, centre, device):
    found = model.maps(images_of([colour], device))[0].cpu().numpy()
    return np.hypot(*np.subtract(np.unravel_index(found.argmax(), found.shape), centre))


@pytest.mark.parametrize("odd", ODD_PLACES)
def test_an_odd_colour_stands_out(model, odd, device):
    assert peak_distance(model, odd_colour(odd), odd, device) <= 14


@pytest.mark.parametrize("odd", ODD_PLACES)
def test_an_odd_orientation_stands_out_for_itti_and_koch(odd, device):
    assert peak_distance(IttiKoch(), odd_orientation(odd), odd, device) <= 14


def test_itti_and_koch_tell_opposite_contrasts_apart(device):
    colour = np.full((240, 300, 3), 128, np.uint8)
    for centre in CENTRES:
        colour[disk(centre, 10)] = 255 if centre == CENTRES[9] else 0
    assert peak_distance(IttiKoch(), colour, CENTRES[9], device) <= 14


def test_flat_and_tiny_images_give_maps_of_zero(model, device, backend):
    sizes = [(70, 90), (1, 1), (7, 300), (300, 2)]
    flats = [np.full((*size, 3), (200, 90, 31), np.uint8) for size in sizes]
    flats.append(np.zeros((40, 40, 3), np.uint8))
    maps = model.maps(images_of(flats, device), Context(backend))
    for flat, found in zip(flats, maps, strict=True):
        assert (found.shape, found.dtype) == (flat.shape[:2], torch.float32)
        assert not found.any()


def test_both_backends_give_the_same_maps(model, device):
    sizes = [(97, 120), (300, 203), (9, 170), (200, 31)]
    images = images_of([coloured(*size, seed) for seed, size in enumerate(sizes)], device)
    fused, library = (model.maps(images, Context(name)) for name in ("fused", "library"))
    for found, expected in zip(fused, library, strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * float(expected.max()))


@pytest.mark.parametrize("name", ["pca", "finely smoothed pca", "itti_koch"])
def test_padding_into_one_stack_changes_no_map(name, two_step, device, monkeypatch):
    fine = deepcopy(two_step).set_params(smoothing=0.005)  # its grid depends on an image's size
    model = {"pca": two_step, "finely smoothed pca": fine, "itti_koch": IttiKoch()}[name]
    sizes = [(50, 64), (64, 33), (5, 9), (280, 100), (1, 1), (37, 300), (90, 56), (50, 64)]
    colours, library = (
        [coloured(*size, seed) for seed, size in enumerate(sizes)],
        Context("library"),
    )
    alone = [model.maps(images_of([colour], device), library)[0] for colour in colours]
    monkeypatch.setattr(stacked_maps, "group_by_size", lambda *_: [[7, 1, 2, 3, 4, 5, 6, 0]])
    for found, expected in zip(model.maps(images_of(colours, device), library), alone, strict=True):
        assert found.is_contiguous()
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * float(expected.max()))


@pytest.mark.parametrize(("stride", "largest"), [(2, 4), (1, 1)])
def test_a_stack_of_patch_weights_has_bounded_memory(stride, largest, two_step, monkeypatch):
    counts, stack_images = [], stacked_maps.stack_images

    def recorded(pixels, starts, sizes):
        counts.append(len(sizes))
        return stack_images(pixels, starts, sizes)

    monkeypatch.setattr(stacked_maps, "stack_images", recorded)
    monkeypatch.setattr(stacks, "_STACK_PIXELS", PerDevice(4 * 120**2, 0))
    model = deepcopy(two_step).set_params(stride=stride)
    model.maps(Images.of([texture(120, 120)] * 5), Context("library"))
    assert (max(counts), sum(counts)) == (largest, 5)


def test_a_batch_without_colour_is_read_as_grey(model, device, backend):
    greys = [texture(50, 64), texture(61, 40, 1)]
    colours = images_of([np.stack([grey] * 3, 2) for grey in greys], device)
    found = model.maps(Images.of(greys).to(device), Context(backend))
    torch.testing.assert_close(found, model.maps(colours, Context(backend)))


@pytest.fixture
def normalise(backend):
    """The operator N, on one (rows, columns) map."""
    if backend == "library":
        return lambda one: itti_koch.normalise(one[None, None])[0, 0]
    from gpubof.ops.itti_koch.cpu import _normalised_sum

    return lambda one: torch.from_numpy(_normalised_sum(one[None].numpy()))


@pytest.mark.parametrize(
    ("others", "mean"),
    [
        ({}, 0),
        ({(6, 6): 4, (0, 7): 2}, (0.5 + 0.25) / 2),
        ({(6, 6): 8}, 1),
        ({(6, 6): 4, (0, 7): 0.7}, 0.5),  # too low to count
        ({(4, 7): 4, (5, 0): 2}, (0.5 + 0.25) / 2),  # neighbours in memory, but not in the map
        ({(4, 7): 2, (5, 0): 4}, (0.5 + 0.25) / 2),
        *(({(6, 5): 4, (6, 6): 4 + error}, 0.5) for error in (-2e-6, 0, 2e-6)),  # one plateau
    ],
)
def test_normalisation_weighs_a_map_by_its_other_peaks(others, mean, normalise):
    one = torch.zeros(8, 8)
    for place, height in {(2, 2): 8, **others}.items():
        one[place] = height
    torch.testing.assert_close(normalise(one + 3), one / 8 * (1 - mean) ** 2)


@pytest.mark.parametrize("shape", [(12, 16), (7, 3), (1, 1)])
def test_pyramid_levels_are_binomial_means(shape):
    expected = level = texture(*shape).astype(np.float32)
    for axis in (0, 1):
        smooth = correlate1d(
            expected, [1 / 8, 3 / 8, 3 / 8, 1 / 8], axis, mode="nearest", origin=-1
        )
        expected = smooth.take(range(0, shape[axis], 2), axis)
    found = itti_koch._halved(torch.from_numpy(level)[None, None])[0, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


class Brightness(SaliencyModel):
    def maps(self, images, context=None):
        return [grey.float() - 100 for grey in images]


@pytest.mark.parametrize("keep", [0.001, 0.25, 0.5, 0.75, 1])
def test_points_in_the_most_salient_area_are_kept(keep, device, backend):
    rng = np.random.default_rng(0)
    greys = [texture(40, 60), texture(1, 1), texture(50, 30, 1), np.zeros((9, 9), np.uint8)]
    places = [
        rng.uniform(-0.4, np.array(grey.shape[::-1]) - 0.6, (count, 2))
        for grey, count in zip(greys, [300, 0, 200, 5], strict=True)
    ]
    features = Features.of(places, places, [grey.shape for grey in greys]).to(device)
    images = Images.of(greys).to(device)
    kept = Saliency(Brightness(), keep).select(features, images, Context(backend))
    expected = []
    for grey, (x, y) in zip(greys, (p.round().astype(int).T for p in places), strict=True):
        brighter = (grey.ravel() > grey[y, x][:, None]).sum(1)
        expected.append(brighter < max(1, int(keep * grey.size)))
    assert kept.counts.tolist() == [mask.sum() for mask in expected]
    assert torch.equal(kept.positions.cpu(), features.positions.cpu()[np.concatenate(expected)])


def test_the_cut_is_exact_and_a_point_outside_takes_the_nearest_pixel(device, backend):
    grey = np.random.default_rng(0).permutation(240).astype(np.uint8).reshape(15, 16)
    y, x = np.mgrid[-2:17, -2:18].reshape(2, -1)
    places = np.column_stack([x, y])
    inside = Features.of([places * 1.0], [places.clip(0, 14)], [grey.shape])
    features = replace(inside, positions=torch.from_numpy(places).float()).to(device)
    rule = Saliency(Brightness(), 0.25)
    kept = rule.select(features, Images.of([grey]).to(device), Context(backend))
    assert kept.positions.tolist() == places[np.pad(grey, 2, "edge").ravel() >= 180].tolist()


def test_a_map_with_nan_is_refused(device, backend):
    class Holed(SaliencyModel):
        def maps(self, images, context=None):
            return [(grey.float() - grey.max()) / (grey.max() - grey) for grey in images]

    features = Features.of([np.eye(3)], [np.zeros((3, 2))], [(40, 60)]).to(device)
    with pytest.raises(UserError, match="gave NaN"):
        Saliency(Holed()).select(
            features, Images.of([texture(40, 60)]).to(device), Context(backend)
        )


def test_learning_saliency_reads_colour_and_runs_no_extractor():
    def fail(batch):
        raise AssertionError("the extractor ran")

    training = batches_of([coloured(40, 40, 0)]).then(fail)
    basis = Saliency().fit(training).model_.basis_
    assert not torch.allclose(basis[:, 0], basis[:, 1], atol=0.01)


@pytest.mark.parametrize("name", ["pca", "itti_koch"])
def test_ready_made_features_are_refused(name):
    features = Features.of([np.eye(3)], [np.zeros((3, 2))], [(9, 9)])
    with pytest.raises(UserError, match="saliency needs images"):
        gpubof.BagOfFeatures(selection=Saliency(name)).fit(features)


def test_a_basis_of_another_patch_is_refused():
    model = TwoStepPCA().fit(batches_of([coloured(40, 40, 0)])).set_params(patch=9)
    with pytest.raises(UserError, match="not fitted with patch=9"):
        model.maps(images_of([coloured(40, 40, 0)]))


def test_training_images_must_hold_a_patch():
    with pytest.raises(UserError, match="as large as a saliency patch"):
        TwoStepPCA().fit(batches_of([coloured(7, 50, 0)]))


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        (Saliency("gbvs"), "model="),
        (Saliency(keep=50), "keep="),
        (Saliency(TwoStepPCA(image_components=16)), "model.image_components="),
        (Saliency(TwoStepPCA(patch=2)), "model.components="),
    ],
)
def test_bad_settings_are_named(rule, key):
    with pytest.raises(gpubof.BadSetting, match=f"^{key}"):
        rule.check_all()
