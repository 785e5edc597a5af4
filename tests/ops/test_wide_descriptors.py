"""Descriptors of 384 bytes, whose squared distances pass the whole numbers of float32."""

import numpy as np
import pytest
import torch

from gpubof import Features, ops
from gpubof.encoding.projection import Projection
from gpubof.ops.projection import project


@pytest.fixture(params=[0, 255])
def far_apart(request):
    """One corner of the cube, and 40 points near the opposite one, each nearer by exactly 1."""
    values = np.full((41, 384), 255, np.uint8)
    values[0], values[1:, :40] = 0, np.triu(np.ones((40, 40)))
    values ^= request.param
    squared = np.square(values[1:].astype(np.int64) - values[0]).sum(1)
    assert squared.min() > 2**24 and (np.diff(squared) == -1).all()
    return values, squared


@pytest.mark.parametrize("k", [1, 4])
def test_words_that_differ_by_one_are_told_apart(kernels, far_apart, k):
    values, squared = torch.tensor(far_apart[0], device=kernels.device), far_apart[1]
    for size in range(37, 41):
        found = ops.nearest_words(values[:1], values[1 : 1 + size], k, backend=kernels.backend)
        expected = squared[:size].argsort()[:k]
        assert found[0][0].tolist() == expected.tolist()
        assert found[1][0].tolist() == squared[expected].astype(np.float32).tolist()


def test_iks_tells_a_distance_on_the_threshold_from_the_next(kernels, far_apart):
    values, squared = torch.tensor(far_apart[0], device=kernels.device), far_apart[1]
    for point in range(1, 5):
        pair, limits = values[[0, point]], squared[point - 1] + np.array([-0.5, 0.25])
        kept = [len(ops.iks(pair, limit**0.5, backend=kernels.backend)) for limit in limits]
        assert kept == [2, 1]


def test_the_projection_sums_exactly(device, backend):
    rng = np.random.default_rng(0)
    values = rng.choice(np.uint8([254, 255]), (50, 384))
    axes = rng.choice([254, 255], (17, 384)) * rng.choice([-1, 1], (17, 1))
    exact = values.astype(np.int64) @ axes.T
    assert np.abs(exact).min() > 2**24
    gains = (1 / np.sqrt(np.square(exact).sum(1, keepdims=True) + 9.0) * 127).astype(np.float32)
    expected = exact.astype(np.float32) * gains
    values, axes = torch.tensor(values, device=device), torch.tensor(axes, device=device).float()
    for points, wanted in (
        (values[:, :17].clone(), expected.round() + 128),
        (values[:, :17].float(), expected),
    ):
        project(values, axes[0] * 0, axes, 9.0, 127.0, values[:, :0].float(), points, backend)
        np.testing.assert_array_equal(points.cpu(), wanted)


def test_real_axes_of_an_older_model_are_not_rounded(backend):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, (30, 300), np.uint8)
    mean, axes = torch.full((300,), 127.3), torch.tensor(rng.normal(size=(16, 300)) / 9).float()
    features = Features.of([values], [np.ones((30, 2))], [(9, 9)])
    points = Projection(mean, axes, 0.0, 0.0, 0.0, 0.0, True).apply(features, backend).descriptors
    expected = (values - 127.3) @ axes.numpy().T
    expected *= 127 / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(points, expected + 128, atol=0.51)


@pytest.mark.parametrize("largest", [127, 255], ids=["8-bit axes", "an older model's axes"])
@pytest.mark.parametrize(("count", "width", "kept"), [(1, 1, 1), (9, 131, 17), (43, 384, 80)])
def test_the_fused_projection_gives_the_references_bytes(largest, count, width, kept):
    generator = torch.Generator().manual_seed(count)
    values, mean = torch.randint(256, (count + 1, width), generator=generator).split(count)[:2]
    axes = torch.randint(-largest, largest + 1, (kept, width), generator=generator).float()
    appended = torch.rand((count, 3), generator=generator) * 200 - 100
    points = torch.zeros((2, count, kept + 3), dtype=torch.uint8)
    for backend, result in (("library", points[1]), ("fused", points[0])):
        project(values.byte(), mean[0].float(), axes, 50.0, 127.0, appended, result, backend)
    assert torch.equal(*points)
