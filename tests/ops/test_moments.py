"""A mixture's moments, against a plain loop in float64."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from gpubof.ops.moments import sum_moments


@pytest.mark.parametrize(("count", "width", "size"), [(0, 3, 2), (1, 1, 1), (101, 65, 33)])
def test_moments_are_a_plain_loops(device, backend, count, width, size, monkeypatch):
    monkeypatch.setattr("gpubof.ops.moments.cpu._PART", 37)
    rng = np.random.default_rng(count)
    points, cells = rng.integers(0, 256, (count, width), np.uint8), rng.integers(1, 4, count)
    centre, spread = rng.uniform(60, 130, (2, width)).astype(np.float32)
    factors = rng.normal(0, 0.5, (size, 1 + 2 * width)).astype(np.float32)
    expected = np.zeros((5, *factors.shape))
    for point, cell in zip(points.astype(float), cells, strict=True):
        x = (point - centre) / spread
        powers = np.r_[1, x, x * x]
        expected[cell] += np.outer(softmax(factors @ powers), powers)
    tensors = (torch.tensor(x, device=device) for x in (points, centre, spread, factors, cells))
    np.testing.assert_allclose(sum_moments(*tensors, 5, backend).cpu(), expected, 1e-4, 2e-5)
