"""Soft, LLC, VLAD and Fisher against literal formulas, scikit-learn and scikit-image."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage.feature import fisher_vector
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import gpubof
from gpubof import LLC, VLAD, BadSetting, Context, Features, Fisher, Soft, UserError, Vocabulary
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.runtime.devices import PerDevice

SIZES, COUNTS = [(60, 80), (9, 9), (100, 50), (30, 30)], [260, 0, 141, 1]
ENCODERS = [Soft, LLC, VLAD, Fisher]
PLAIN, PROJECTED = {"pca": None, "positions": 0}, {"pca": 20, "positions": 1.5}
# The descriptors' type and width, the encoder's space, and the number of words.
CASES = {
    "uint8": (np.uint8, 128, PLAIN, 12),
    "uint8 projected": (np.uint8, 128, PROJECTED, 12),
    "uint8 odd width, positions only": (np.uint8, 37, {"pca": None, "positions": 1}, 12),
    "uint8 wide": (np.uint8, 300, PLAIN, 6),
    "uint8 wide projected": (np.uint8, 300, PROJECTED, 6),
    "uint8 narrower than the PCA": (np.uint8, 3, PROJECTED, 6),
    "float": (np.float32, 24, PLAIN, 12),
    "float projected": (np.float32, 384, PROJECTED, 12),
    "float wide, positions only": (np.float32, 300, {"pca": None, "positions": 1}, 6),
    "float narrower than the neighbours": (np.float32, 1, {"pca": 64, "positions": 0}, 6),
    "three words": (np.uint8, 32, PLAIN, 3),
    "one word": (np.float32, 32, PROJECTED, 1),
}
every_case = pytest.mark.parametrize("case", CASES)


def random_features(dtype, width, device, seed=0):
    """Overlapping clusters with unequal axes. Floats are far from unit length and from 0."""
    shared, rng = np.random.default_rng(width), np.random.default_rng(seed)
    centres, mixing = shared.normal(size=(7, width)), shared.normal(size=(width, width))
    mixing *= 0.9 ** np.arange(width)[:, None] / 2
    descriptors, positions = [], []
    for (height, across), count in zip(SIZES, COUNTS, strict=True):
        values = 0.3 * centres[rng.integers(0, 7, count)] + rng.normal(size=(count, width)) @ mixing
        values = (100 + 35 * values).clip(0, 255) if dtype == np.uint8 else 40 + 5 * values
        descriptors.append(values.astype(dtype))
        positions.append(rng.uniform(0, [across, height], (count, 2)))
    return Features.of(descriptors, positions, SIZES).to(device)


@pytest.fixture
def fit(device, backend, monkeypatch):
    """Fits an encoder to a known sample, and gives it with that sample and fresh features."""

    def fitted(kind, case, **settings):
        dtype, width, space, words = CASES[case]
        sample = random_features(dtype, width, device)
        monkeypatch.setattr("gpubof.encoding.base.sample_points", lambda *_: sample)
        with torch.device("meta"):
            encoder = kind(**{**space, **settings})
            encoder.fit(None, Vocabulary(words, iterations=3), Context(backend))
        return encoder, sample, random_features(dtype, width, device, seed=1)

    return fitted


def numbers(values):
    return values.cpu().double().numpy()


def encoded(encoder, features, backend):
    with torch.device("meta"):
        vectors = encoder.encode(features, Context(backend))
    assert vectors.dtype == torch.float32 and vectors.device == features.device
    assert vectors.shape == (len(features), encoder.length(*encoder.vocabulary_.words_.shape))
    return numbers(vectors)


def over_the_pyramid(encoder, features, weights, pool):
    """`pool(points of a cell, points in the image)`, cell by cell, for every image."""
    points, positions = numbers(encoder.project(features).descriptors), numbers(features.positions)
    vectors = []
    for image, (height, width) in enumerate(features.sizes):
        own, cells = features.owners.cpu().numpy() == image, []
        for level, weight in enumerate(weights):
            side = 2**level
            column, row = (positions * side // [width, height]).T
            for cell in range(side * side):
                cells.append(weight * pool(points[own & (row * side + column == cell)], own.sum()))
        vectors.append(np.concatenate(cells))
    return np.array(vectors)


def nearest(words, point, k):
    distances = ((words - point) ** 2).sum(1)
    chosen = distances.argsort(kind="stable")[:k]
    return chosen, distances[chosen]


def max_pooled(words, code):
    def pool(points, _):
        peaks = np.zeros(len(words))
        for point in points:
            chosen, distances = nearest(words, point, 5)
            weights = code(point, words[chosen], distances)
            peaks[chosen] = np.maximum(peaks[chosen], weights / weights.sum())
        return peaks

    return pool


@every_case
def test_soft_is_the_formula(case, fit, backend):
    encoder, sample, features = fit(Soft, case)
    squared_unit = encoder.project(sample).unit ** 2
    if CASES[case][2] is PLAIN:
        squared_unit = (numbers(sample.descriptors) ** 2).sum(1).mean()
    pool = max_pooled(
        numbers(encoder.vocabulary_.words_), lambda x, near, d: np.exp(-10 * d / squared_unit)
    )
    expected = over_the_pyramid(encoder, features, [1, 1, 1], pool)
    np.testing.assert_allclose(encoded(encoder, features, backend), expected, atol=1e-5)


@every_case
def test_llc_is_the_formula(case, fit, backend):
    def code(point, near, _):
        covariance = (near - point) @ (near - point).T
        steadied = covariance + 1e-4 * np.trace(covariance) * np.eye(len(near))
        return np.linalg.solve(steadied, np.ones(len(near)))

    encoder, _, features = fit(LLC, case, levels=1, weights=[2, 0.5])
    pool = max_pooled(numbers(encoder.vocabulary_.words_), code)
    expected = over_the_pyramid(encoder, features, [2, 0.5], pool)
    np.testing.assert_allclose(encoded(encoder, features, backend), expected, atol=2e-3)


@pytest.mark.parametrize("kind", [Soft, LLC])
@pytest.mark.parametrize("case", ["uint8", "float"])
def test_a_point_on_its_only_neighbour_has_the_code_1(kind, case, fit, backend):
    encoder, *_ = fit(kind, case, levels=0, neighbours=1)
    words = encoder.vocabulary_.words_
    features = Features.of([words[2:3]], [np.zeros((1, 2))], [(9, 9)])
    assert encoded(encoder, features, backend).tolist() == [np.eye(len(words))[2].tolist()]


@every_case
@pytest.mark.parametrize(("neighbours", "intra"), [(1, 1), (4, 1), (2, 0.5)])
def test_vlad_is_the_formula(case, neighbours, intra, fit, backend):
    encoder, _, features = fit(VLAD, case, levels=1, neighbours=neighbours, intra=intra)
    words = numbers(encoder.vocabulary_.words_)

    def pool(points, _):
        sums = np.zeros_like(words)
        for point in points:
            chosen = nearest(words, point, neighbours)[0]
            sums[chosen] += point - words[chosen]
        roots = np.sign(sums) * np.sqrt(np.abs(sums))
        lengths = np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1e-30)
        return (roots / lengths**intra).ravel()

    expected = over_the_pyramid(encoder, features, [0.5, 1], pool)
    np.testing.assert_allclose(encoded(encoder, features, backend), expected, atol=1e-4)


def as_scikit_learn(encoder, **settings):
    """Our mixture in the units of the points themselves, as both start and state."""
    learnt = {key: numbers(value) for key, value in encoder.mixture_.items()}
    priors = learnt["priors"] / learnt["priors"].sum()
    means = learnt["means"] * learnt["spread"] + learnt["centre"]
    variances = learnt["variances"] * learnt["spread"] ** 2
    mixture = GaussianMixture(
        len(means), covariance_type="diag", init_params="random", random_state=0, reg_covar=0,
        weights_init=priors, means_init=means, precisions_init=1 / variances, **settings,
    )  # fmt: skip
    mixture.weights_, mixture.means_, mixture.covariances_ = priors, means, variances
    mixture.precisions_cholesky_ = variances**-0.5
    return mixture


@every_case
def test_fisher_vectors_are_scikit_images(case, fit, backend):
    encoder, _, features = fit(Fisher, case, levels=1, iterations=2)
    mixture = as_scikit_learn(encoder)

    def pool(points, total):
        if not len(points):
            return np.zeros(mixture.n_components + 2 * mixture.means_.size)
        return fisher_vector(points, mixture) * len(points) / total

    expected = over_the_pyramid(encoder, features, [0.5, 1], pool)
    np.testing.assert_allclose(encoded(encoder, features, backend), expected, rtol=1e-3, atol=1e-4)


def test_the_classifiers_map_gives_improved_fisher_vectors(fit, backend):
    encoder, _, features = fit(Fisher, "uint8 projected")
    mixture, first = as_scikit_learn(encoder), features.part(slice(0, 1))
    improved = fisher_vector(numbers(encoder.project(first).descriptors), mixture, improved=True)
    ours = NORMALISATIONS[encoder.kind.normalisation](encoder.encode(first, Context(backend)))
    np.testing.assert_allclose(numbers(ours[0]), improved, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("case", ["three words", "uint8 projected"])  # no variance at its floor
def test_em_takes_scikit_learns_steps_from_the_words_clusters(case, fit):
    start, sample, _ = fit(Fisher, case, iterations=0)
    points, words = numbers(start.project(sample).descriptors), start.words(sample).cpu().numpy()
    mixture = as_scikit_learn(start, max_iter=3, tol=0)
    np.testing.assert_allclose(mixture.weights_, np.bincount(words) / len(words), atol=1e-3)
    mixture.fit(points)
    ours = as_scikit_learn(fit(Fisher, case, iterations=3)[0])
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(mixture, name), rtol=2e-3)


@pytest.mark.parametrize("whiten", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        ("uint8 projected", 0.02),  # the rounding of the mean, the axes and the result
        ("uint8 narrower than the PCA", 0.04),
        ("float projected", 0.5 / 127 + 1e-4),
        ("float narrower than the neighbours", 1e-5),
    ],
)
def test_the_projection_is_scikit_learns_pca(case, tolerance, whiten, fit, backend):
    encoder, sample, features = fit(VLAD, case, whiten=whiten)
    pca = PCA(min(encoder.pca, CASES[case][1]), svd_solver="full").fit(numbers(sample.descriptors))
    variances = pca.explained_variance_ * (1 - 1 / sum(COUNTS))
    gains = (variances + 0.01 * variances[0]) ** (-whiten / 2)
    y = pca.transform(numbers(features.descriptors)) * gains
    expected = y / np.sqrt((y**2).sum(1, keepdims=True) + (variances * gains**2).mean())
    if encoder.positions:
        extents = np.repeat(np.array(SIZES)[:, ::-1], COUNTS, 0)
        expected = np.hstack([expected, 1.5 * (numbers(features.positions) / extents - 0.5)])
    actual = encoder.project(features, Context(backend)).unit_descriptors()
    np.testing.assert_allclose(numbers(actual), expected, atol=tolerance)


@pytest.mark.parametrize("case", ["uint8", "uint8 projected", "float narrower than the neighbours"])
def test_radii_are_appended_in_octaves_from_the_samples(case, fit, backend, device):
    encoder, _, features = fit(VLAD, case, radii=0.3)  # every radius in the sample is 1
    radii = torch.tensor([0, 0.5, 1, 2, 8, 1000], device=device).repeat(sum(COUNTS) // 6)
    plain, scaled = (
        encoder.project(points, Context(backend)).unit_descriptors()
        for points in (features, replace(features, scales=radii))
    )
    assert torch.equal(scaled[:, :-1], plain[:, :-1])
    np.testing.assert_allclose(
        numbers(scaled[:6, -1]), [-0.3, -0.3, 0, 0.3, 0.9, 1], atol=0.5 / 127
    )


@pytest.mark.parametrize("case", ["uint8 projected", "uint8 odd width, positions only"])
def test_8_bit_points_and_words_are_equal_on_every_backend_and_device(case, fit, backend):
    encoder, _, features = fit(VLAD, case)
    extremes = features.descriptors.clone()
    extremes[:3] = torch.tensor([[0], [255], [128]])
    features = replace(features, descriptors=extremes)
    here, reference = (features, Context(backend)), (features.to("cpu"), Context("library"))
    points = encoder.project(*here).descriptors.cpu()
    assert points.dtype == torch.uint8
    assert torch.equal(points, encoder.project(*reference).descriptors)
    assert torch.equal(encoder.words(*here).cpu(), encoder.words(*reference))


@pytest.mark.parametrize("kind", ENCODERS)
class TestEveryEncoder:
    def test_words_are_the_nearest_in_its_own_space(self, kind, fit, backend):
        encoder, _, features = fit(kind, "uint8 projected")
        words, points = encoder.vocabulary_.words_, encoder.project(features).descriptors
        expected = [nearest(numbers(words), point, 1)[0][0] for point in numbers(points)]
        assert encoder.words(features, Context(backend)).tolist() == expected

    @pytest.mark.parametrize("case", ["uint8 projected", "float"])
    def test_a_batch_without_points_gives_zeros(self, kind, case, fit, backend):
        encoder, _, features = fit(kind, case)
        assert not encoded(encoder, features.part(slice(1, 2)), backend).any()

    def test_blocks_change_nothing(self, kind, fit, backend, monkeypatch):
        encoder, _, features = fit(kind, "uint8 projected", levels=1)
        whole = encoded(encoder, features, backend)
        monkeypatch.setattr("gpubof.ops.moments.cpu._PART", 37)
        monkeypatch.setattr("gpubof.ops.common.segments._BLOCK", PerDevice(2000, 2000))
        for operation in ("projection", "local_codes"):
            monkeypatch.setattr(f"gpubof.ops.{operation}.cpu.POINTS_A_THREAD", 37)
        np.testing.assert_allclose(encoded(encoder, features, backend), whole, rtol=1e-4, atol=1e-5)

    @pytest.mark.parametrize("case", ["uint8", "uint8 projected"])
    def test_other_descriptors_are_refused(self, kind, case, fit, device):
        encoder, *_ = fit(kind, case)
        for dtype, width in ((np.uint8, 64), (np.float32, 128)):
            with pytest.raises(UserError, match=r"128 entries of torch.uint8, but these"):
                encoder.encode(random_features(dtype, width, device))

    def test_flat_training_images_are_refused(self, kind, device, backend):
        model = gpubof.BagOfFeatures(encoding=kind(pca=8), device=device, backend=backend)
        with pytest.raises(UserError, match="the 0 distinct descriptors"):
            model.fit([np.zeros((50, 50), np.uint8)] * 2)


def test_vectors_that_prove_too_long_are_refused_before_clustering(fit):
    with pytest.raises(UserError, match=r"19,692,366 entries, over the limit"):
        fit(Fisher, "uint8 wide", levels=6)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (VLAD, "pca", 0), (VLAD, "whiten", 2), (VLAD, "positions", True), (VLAD, "positions", -1),
        (Fisher, "iterations", -1), (Fisher, "levels", 9), (Soft, "neighbours", 0),
        (Soft, "beta", "high"), (LLC, "ridge", 0), (LLC, "weights", [1]),
    ],
)  # fmt: skip
def test_bad_settings_are_named(kind, key, value):
    with pytest.raises(BadSetting, match=f"^{key}="):
        kind(**{key: value}).check()
