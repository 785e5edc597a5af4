"""Every kernel of the hot operations, against references that share no code with them."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kornia.feature import DenseSIFTDescriptor
from llvmlite.binding import get_host_cpu_features
from scipy.spatial.distance import cdist
from support import python, texture

from gpubof import Context, DenseSIFT, Images, UserError, ops
from gpubof.core.ragged import shuffled, starts_of
from gpubof.ops.iterative_selection import select_batch
from gpubof.ops.projection import project
from gpubof.ops.residuals import sum_residuals
from gpubof.ops.sift import describe_batch
from gpubof.ops.sift.grid import Grid
from gpubof.ops.word_search import cpu as cpu_words


def kornia_sift(image, step, cell, root=True, overlap=False):
    model = DenseSIFTDescriptor(spatial_bin_size=cell, stride=step, padding=0, rootsift=root)
    if overlap:
        wide = DenseSIFTDescriptor(spatial_bin_size=2 * cell - cell % 2)
        model.bin_pooling_kernel = wide.bin_pooling_kernel
    with torch.no_grad():
        grid = model(torch.from_numpy(image)[None, None] / 255)[0]
    y, x = np.mgrid[: grid.shape[1], : grid.shape[2]] * step + 1.5 * cell - 0.5 * (1 - cell % 2)
    return (512 * grid.flatten(1).T).clamp(max=255).numpy(), np.stack([x.ravel(), y.ravel()], 1)


def assert_is_kornias(descriptors, positions, expected):
    assert np.abs(descriptors.cpu().numpy() - expected[0]).max() <= 1
    assert (descriptors.cpu().numpy() != expected[0].round()).mean() < 0.005
    np.testing.assert_array_equal(positions.cpu(), expected[1])


def papers_loop(descriptors, threshold, order):
    """Iterative Keypoint Selection as Ranathunga and Ramanan state it."""
    remaining, representatives = np.asarray(order), []
    values = np.asarray(descriptors, np.float64)
    while len(remaining):
        representatives.append(remaining[0])
        distances = np.sqrt(((values[remaining] - values[remaining[0]]) ** 2).sum(1))
        remaining = remaining[distances > threshold]
    return sorted(representatives)


def order_of(count, seed):
    return shuffled(torch.tensor([0, count]), count, seed).numpy()


@pytest.fixture(scope="module")
def sift():
    return ops.dense_sift(texture(150, 170), backend="library")[0]


class TestDenseSift:
    @pytest.mark.parametrize(
        ("height", "width", "step", "cell"),
        [
            (61, 97, 4, 8), (24, 24, 4, 8), (24, 155, 4, 8), (90, 25, 4, 8), (40, 53, 3, 5),
            (13, 21, 1, 1), (19, 23, 1, 4), (50, 141, 7, 2), (64, 70, 8, 4), (45, 60, 5, 6),
            (60, 45, 50, 3), (16, 16, 2, 5), pytest.param(55, 52, 6, 16, marks=pytest.mark.slow),
        ],
    )  # fmt: skip
    def test_is_kornias(self, kernels, height, width, step, cell):
        image = texture(height, width)
        found = ops.dense_sift(
            torch.tensor(image, device=kernels.device), step, cell, backend=kernels.backend
        )
        assert_is_kornias(*found, kornia_sift(image, step, cell))

    @pytest.mark.parametrize(("root", "overlap", "cell"), [(0, 0, 4), (1, 1, 4), (0, 1, 3)])
    @pytest.mark.slow
    def test_options_are_kornias(self, kernels, root, overlap, cell):
        image, options = texture(41, 50), {"root": bool(root), "overlap": bool(overlap)}
        found = ops.dense_sift(
            torch.tensor(image, device=kernels.device), 3, cell, backend=kernels.backend, **options
        )
        assert_is_kornias(*found, kornia_sift(image, 3, cell, **options))

    def test_hard_edges_and_flat_regions(self, kernels):
        y, x = np.mgrid[:70, :120]
        image = (255 * ((x > 100) | (x + y < 20) | (y > 62))).astype(np.uint8)
        found = ops.dense_sift(torch.tensor(image, device=kernels.device), backend=kernels.backend)
        assert_is_kornias(*found, kornia_sift(image, 4, 8))
        assert (found[0].amax(1) == 0).any()

    def test_a_batch_of_mixed_sizes(self, kernels):
        images = [
            texture(*size, 1) for size in [(1, 1), (40, 70), (23, 90), (75, 60), (40, 70), (5, 5)]
        ]
        sizes = np.array([image.shape for image in images])
        pixels = torch.tensor(
            np.concatenate([image.ravel() for image in images]), device=kernels.device
        )
        points = describe_batch(pixels, sizes, Grid(), kernels.backend)
        expected = [kornia_sift(images[index], 4, 8) for index in (1, 3, 4)]
        assert_is_kornias(
            *points[:2], [np.concatenate(part) for part in zip(*expected, strict=True)]
        )

    @pytest.mark.slow
    def test_an_image_gives_the_same_bytes_in_any_batch(self, kernels):
        images = [texture(*size) for size in [(33, 58), (61, 30), (29, 29)]]

        def describe(*batch):
            record = Images.of(batch).to(kernels.device)
            return describe_batch(record.pixels, record.sizes, Grid(3, 5), kernels.backend)

        for together, *alone in zip(describe(*images), *map(describe, images), strict=True):
            assert torch.equal(together, torch.cat(alone))

    def test_strength_is_the_norm_before_normalising(self, kernels):
        ramp = torch.arange(0, 180, 3, dtype=torch.uint8, device=kernels.device).repeat(60, 1)
        points = describe_batch(ramp.flatten(), np.array([[60, 60]]), Grid(), kernels.backend)
        # 16 cells, each with the gradient 3/255 under a window whose weights sum to 16.
        assert float(points.strengths.view(10, 10)[4, 4]) == pytest.approx(4 * 16 * 3 / 255)

    def test_too_small_an_image_has_no_points(self, kernels):
        image = torch.zeros((23, 500), dtype=torch.uint8, device=kernels.device)
        assert [part.shape for part in ops.dense_sift(image, backend=kernels.backend)] == [
            (0, 128),
            (0, 2),
        ]

    def test_a_large_image_in_bands(self, device):
        image = texture(700, 1100)
        found = ops.dense_sift(torch.tensor(image, device=device), 12, 8, backend="fused")
        assert_is_kornias(*found, kornia_sift(image, 12, 8))


class TestIks:
    @pytest.mark.parametrize(
        ("count", "threshold"),
        [
            (0, 300),
            (1, 300),
            (63, 250),
            (64, 0),
            (65, 200),
            (129, 150),
            (1184, 0.6 * 512),
            (500, 256),
        ],
    )
    def test_is_the_papers_loop(self, kernels, sift, count, threshold):
        kept = ops.iks(sift[:count].to(kernels.device), threshold, seed=3, backend=kernels.backend)
        assert kept.tolist() == papers_loop(sift[:count], threshold, order_of(count, 3))

    @pytest.mark.parametrize("width", [1, 3, 33, 256, 384, 385])
    def test_any_width_and_the_full_range(self, kernels, width):
        values = np.random.default_rng(width).choice(np.uint8([0, 1, 128, 255]), (150, width))
        threshold = np.quantile(cdist(values, values), 0.05, method="lower")  # some are just on it
        kept = ops.iks(
            torch.tensor(values, device=kernels.device), threshold, backend=kernels.backend
        )
        assert kept.tolist() == papers_loop(values, threshold, order_of(150, 0))

    def test_a_ragged_batch(self, kernels, sift):
        edges = starts_of(np.array([0, 200, 1, 0, 64, 310, 129, 0]))
        offsets = torch.tensor(edges, device=kernels.device)
        mask = select_batch(
            sift[: edges[-1]].to(kernels.device), offsets, 260.0, 5, kernels.backend
        ).cpu()
        for start, stop in pairwise(edges):
            expected = papers_loop(sift[start:stop], 260, order_of(stop - start, 5))
            assert mask[start:stop].nonzero()[:, 0].tolist() == expected

    @pytest.mark.parametrize("scale", [1, 0.137], ids=["uint8", "float"])
    def test_extremes(self, kernels, sift, scale):
        thrice = (sift[:40] * scale).repeat(3, 1).to(kernels.device)
        assert sorted((ops.iks(thrice, 0, backend=kernels.backend) % 40).tolist()) == list(
            range(40)
        )
        assert len(ops.iks(thrice, 1e200, backend=kernels.backend)) == 1

    def test_floats(self, device):
        values = torch.randn(700, 10, generator=torch.Generator().manual_seed(0)) + 50
        assert ops.iks(values.to(device), 3.0).tolist() == papers_loop(values, 3, order_of(700, 0))

    @given(st.integers(0, 300), st.integers(1, 40), st.floats(1, 400), st.integers(0, 2**32 - 1))
    def test_representatives_are_apart_and_cover_all(self, backend, count, width, threshold, seed):
        values = np.random.default_rng(seed).integers(0, 256, (count, width), np.uint8)
        kept = ops.iks(values, threshold, seed, backend=backend).numpy()
        near = cdist(values, values[kept]) <= threshold
        assert near.any(1).all()
        assert (near[kept] == np.eye(len(kept))).all()

    def test_the_order_is_a_fair_shuffle(self, device):
        orders = np.array([order_of(8, seed) for seed in range(500)])
        assert (np.sort(orders) == np.arange(8)).all()
        assert (abs(np.bincount(orders[:, 0]) - 62.5) < 25).all()
        there = shuffled(torch.tensor([0, 3, 11], device=device), 11, 7)
        assert (there[3:] - 3).tolist() == orders[7].tolist()


def assert_is_exhaustive(descriptors, words, k, backend, device):
    squared = cdist(descriptors, words, "sqeuclidean")
    expected = squared.argsort(1, kind="stable")[:, :k]
    on_device = (torch.as_tensor(values).to(device) for values in (descriptors, words))
    indices, distances = ops.nearest_words(*on_device, k, backend=backend)
    np.testing.assert_array_equal(indices.cpu(), expected)
    np.testing.assert_array_equal(
        distances.cpu(), np.take_along_axis(squared, expected, 1).astype(np.float32)
    )


class TestNearestWord:
    @pytest.fixture(autouse=True)
    def pruning_from_the_start(self, monkeypatch):
        monkeypatch.setattr(cpu_words, "_FEWEST_TO_SKETCH", 0)

    @pytest.mark.parametrize(
        ("count", "words", "k"),
        [
            (0, 5, 1),
            (1, 1, 1),
            (127, 63, 1),
            (128, 64, 5),
            (129, 65, 3),
            (1000, 300, 1),
            (30, 5, 5),
            (70, 513, 2),
        ],
    )
    def test_is_a_float64_search(self, kernels, sift, count, words, k):
        centres = (sift[-words:].float() + sift[-words - 9 : -9]).div(2).to(torch.uint8)
        assert_is_exhaustive(sift[:count], centres, k, *kernels)

    @pytest.mark.parametrize("width", [1, 2, 31, 39, 40, 64, 100, 256, 257, 384, 385])
    def test_any_width_and_the_full_range(self, kernels, width):
        values = np.random.default_rng(width).choice(np.uint8([0, 255, 254]), (330, width))
        values[0], values[200] = 0, 255
        for k in (1, 2):
            assert_is_exhaustive(values[:200], values[200:], k, *kernels)

    @pytest.mark.parametrize("k", [1, 4])
    def test_a_tie_goes_to_the_lowest_index(self, kernels, sift, k):
        assert_is_exhaustive(sift[:300], sift[:70].repeat(3, 1), k, *kernels)
        small = np.random.default_rng(0).integers(0, 3, (700, 6), np.uint8)
        assert_is_exhaustive(small[:500], small[500:], k, *kernels)

    @given(st.integers(100, 600), st.integers(20, 384), st.integers(1, 50), st.integers(0, 999))
    def test_pruning_never_loses_a_word(self, words, width, rank, seed):
        """Low-rank data makes the bounds tight, which is where rounding would show."""
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(words + 200, rank)) @ rng.normal(size=(rank, width))
        values = (128 + values * rng.choice([0.3, 3, 60])).clip(0, 255).astype(np.uint8)
        assert_is_exhaustive(values[:200], values[200:], min(words, 1 + seed % 3), "fused", "cpu")

    @pytest.mark.parametrize(("words", "k"), [(1024, 1), (1025, 5), (2100, 16), (2100, 40)])
    def test_several_panels_of_words(self, sift, words, k):
        pairs = np.random.default_rng(0).integers(len(sift), size=(2, words))
        centres = sift[pairs].float().mean(0).to(torch.uint8)
        assert_is_exhaustive(sift[:333], centres, k, "fused", "cpu")

    def test_several_panels_of_words_too_narrow_to_sketch(self):
        values = np.random.default_rng(0).integers(0, 256, (2200, 8), np.uint8)
        assert_is_exhaustive(values[:100], values[100:], 2, "fused", "cpu")

    @pytest.mark.parametrize("spread", [0, 1, 4, 30])
    def test_descriptors_far_outside_the_words(self, spread):
        """Their sketches are clamped, and their bounds overflow."""
        rng = np.random.default_rng(spread)
        axes = rng.normal(size=(5, 128)) / 2
        words = 128 + spread * rng.normal(size=(300, 5)) @ axes
        points = 128 + np.geomspace(0.1, 300, 900)[:, None] * rng.normal(size=(900, 5)) @ axes
        points[::7] += rng.normal(size=128) * 9
        values = (part.clip(0, 255).astype(np.uint8) for part in (points, words))
        assert_is_exhaustive(*values, 2, "fused", "cpu")

    def test_most_words_are_never_measured_against_sift(self, sift):
        """A word that is made to seem the nearest wins only in the groups that measure it."""
        words = (sift[-300:].float() + sift[-309:-9]).div(2).to(torch.uint8)
        wins = []
        for word in range(0, 300, 30):
            search = cpu_words.WordSearch(words)
            search._words.norms[word] = -(10**7)
            wins.append((search(sift[-300:], 1)[0] == word).float().mean())
        assert 0 < np.mean(wins) < 0.5

    @pytest.mark.parametrize(("width", "rank"), [(384, 1), (384, 70), (200, 30), (27, 3)])
    def test_the_corners_of_the_cube_overflow_no_bound(self, width, rank):
        rng = np.random.default_rng(rank)
        values = rng.choice(np.uint8([0, 255]), (900, rank))[:, rng.integers(rank, size=width)]
        values[rng.random(values.shape) < 0.002] = 128
        assert len(cpu_words.WordSearch(torch.tensor(values[300:]))._sketches.rests)
        for k in (1, 3):
            assert_is_exhaustive(values[:300], values[300:], k, "fused", "cpu")

    def test_floats(self, device):
        values = torch.randn(900, 20, generator=torch.Generator().manual_seed(0)) + 1000
        found = ops.nearest_word(values[:800].to(device), values[800:].to(device))
        np.testing.assert_array_equal(found.cpu(), cdist(values[:800], values[800:]).argmin(1))

    @pytest.mark.parametrize(("words", "k"), [(1, 1), (3, 3), (300, 1), (1100, 4)])
    @pytest.mark.parametrize(("rank", "width", "unit"), [(8, 70, 1e-9), (300, 300, 1e9)])
    def test_floats_are_a_float64_search(self, words, k, rank, width, unit):
        """Near twins among the words, and outliers, are beyond the grid and need the library."""
        rng = np.random.default_rng(words)
        values = rng.normal(size=(400 + words, rank)) @ rng.normal(size=(rank, width))
        values[:20] *= 30
        values[401:410] = values[400] + rng.normal(size=values[401:410].shape) / 999
        points, centres = np.split((unit * values).astype(np.float32), [400])
        squared = cdist(points, centres, "sqeuclidean")
        indices, distances = ops.nearest_words(points, centres, k, backend="fused")
        expected = np.sort(squared)[:, :k]
        np.testing.assert_allclose(np.take_along_axis(squared, indices.numpy(), 1), expected, 2e-6)
        np.testing.assert_allclose(distances, expected, 1e-5)

    def test_a_tie_of_floats_goes_to_the_lowest_index(self, backend):
        small = np.random.default_rng(0).integers(0, 3, (756, 6)).astype(np.float32)
        assert_is_exhaustive(small[:500], small[500:], 2, backend, "cpu")

    @pytest.mark.slow
    @pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avxvnni", "+avx512bw"])
    def test_on_processors_with_fewer_instructions(self, features):
        host = get_host_cpu_features().flatten().split(",")
        if not set(features.split(",")) <= {"", *host}:
            pytest.skip("this processor cannot run them")
        script = """
import numpy as np
from gpubof import ops
from gpubof.ops.common.cpu_products import has_byte_product
from gpubof.ops.word_search import cpu
cpu._FEWEST_TO_SKETCH = 0
rng = np.random.default_rng(0)
near_a_subspace = 128 + 9 * rng.normal(size=(2200, 20)) @ rng.normal(size=(20, 127))
values = np.r_[rng.integers(0, 256, (200, 127)), near_a_subspace.clip(0, 255)].astype(np.uint8)
x, w = np.split(values, [1300])
exact = ((w**2.0).sum(1) - 2.0 * x @ w.T).argsort(1, kind="stable")
found = [ops.nearest_words(x, w, k, backend="fused")[0].numpy() for k in (1, 3, 20)]
print(has_byte_product(), all((one == exact[:, : one.shape[1]]).all() for one in found))
"""
        done = python("-c", script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)
        assert done.stdout.split() == [str("vnni" in features), "True"], done.stderr


@pytest.mark.parametrize(("count", "width", "k"), [(0, 5, 1), (33, 1, 1), (200, 83, 3)])
def test_residual_sums_are_a_plain_loops(kernels, count, width, k):
    rng = np.random.default_rng(count)
    points, words = (rng.integers(0, 256, (rows, width), np.uint8) for rows in (count, 7))
    nearest, cells = rng.random((count, 7)).argsort(1)[:, :k], rng.integers(4, size=count)
    expected = np.zeros((4, 7, width))
    for point, own, cell in zip(points, nearest, cells, strict=True):
        expected[cell, own] += point - words[own].astype(int)
    tensors = (torch.tensor(x, device=kernels.device) for x in (points, words, nearest, cells))
    np.testing.assert_array_equal(sum_residuals(*tensors, 4, kernels.backend).cpu(), expected)


def test_the_projections_floor_shortens_faint_points(device, backend):
    descriptors = torch.tensor([[3, 4], [0, 0]], dtype=torch.uint8, device=device)
    mean, axes = torch.zeros(2, device=device), torch.eye(2, device=device)
    points, nothing = torch.empty_like(descriptors), torch.empty((2, 0), device=device)
    project(descriptors, mean, axes, 75.0, 100.0, nothing, points, backend)
    assert points.tolist() == [[128 + 30, 128 + 40], [128, 128]]  # the length is √(25 + 75)


def test_the_kernels_fixture_reaches_the_kernels_that_it_names(kernels, request, monkeypatch):
    from triton.runtime.jit import KernelInterface

    launched, launcher = set(), KernelInterface.__getitem__
    monkeypatch.setattr(
        KernelInterface,
        "__getitem__",
        lambda kernel, grid: launched.add(kernel.fn.__name__) or launcher(kernel, grid),
    )
    images = Images.of([texture(30, 30)]).to(kernels.device)
    points = DenseSIFT(scales=[0.9]).extract(images, Context(kernels.backend)).descriptors
    ops.iks(points, 9, backend=kernels.backend)
    ops.nearest_word(points, points, backend=kernels.backend)
    every = {"_resize", "_pool_cells", "_describe", "_select", "_nearest"}
    assert launched == (every if request.node.callspec.id == "triton" else set())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.dense_sift(torch.zeros(40, 40)), "uint8 image"),
        (lambda: ops.dense_sift(texture(40, 40), step=0), "step=0"),
        (lambda: ops.iks(texture(9, 9), 0.6), "pass 307.2"),
        (lambda: ops.iks(texture(9, 9), -1), "threshold=-1"),
        (lambda: ops.iks(torch.full((3, 3), torch.nan), 1), "NaN"),
        (lambda: ops.nearest_word(texture(9, 9), texture(9, 8)), "own width"),
        (lambda: ops.nearest_words(texture(9, 9), texture(2, 9), 3), "k=3"),
        (lambda: ops.iks(texture(9, 9), 5, backend="fast"), "auto, fused, library"),
    ],
)
def test_slips_are_refused(call, message):
    with pytest.raises(UserError, match=message):
        call()
