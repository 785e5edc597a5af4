"""Resizing a ragged batch, against torch's `interpolate` in float64."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from gpubof.core.ragged import starts_of
from gpubof.ops.common import stacks
from gpubof.ops.common.resampling import resample, resampling_weights
from gpubof.runtime.devices import PerDevice

SIZES = np.array([(40, 61), (1, 1), (2, 300), (17, 23), (90, 3), (16, 24), (9, 11)])
FILTERS = pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
ANTIALIASING = pytest.mark.parametrize("antialias", [True, False])


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))


@FILTERS
@ANTIALIASING
@pytest.mark.parametrize("capacity", [1, 6000, 1 << 25])
def test_every_image_is_resized_as_if_alone(filter, antialias, capacity, device, monkeypatch):
    monkeypatch.setattr(stacks, "_STACK_PIXELS", PerDevice(capacity, capacity))
    starts = starts_of(SIZES.prod(1))
    pixels = noise(starts[-1], 3)
    with torch.autocast(device, torch.float16):
        resized = resample(pixels.to(device), starts, SIZES, (17, 23), filter, antialias).cpu()
    assert resized.shape == (len(SIZES), 3, 17, 23) and resized.dtype == torch.float32
    for actual, start, stop, size in zip(resized, starts[:-1], starts[1:], SIZES, strict=True):
        image = pixels[start:stop].T.reshape(1, 3, *size).double()
        expected = interpolate(image, (17, 23), mode=filter, antialias=antialias)[0]
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=0.01)


@FILTERS
@ANTIALIASING
def test_weights_of_mixed_lengths(filter, antialias, device):
    old, new = np.array([1, 5, 40, 7, 30_000, 2]), np.array([4, 5, 9, 31, 24, 1])
    weights = resampling_weights(old, new, filter, antialias, torch.device(device)).cpu()
    line = noise(old.max()).double()
    for matrix, before, after in zip(weights, old, new, strict=True):
        row = line[None, None, None, :before]
        expected = interpolate(row, (1, after), mode=filter, antialias=antialias).flatten()
        torch.testing.assert_close(matrix[:after].double() @ line, expected, rtol=0, atol=1e-3)
        assert not matrix[after:].any() and not matrix[:, before:].any()
