"""The operations of image search, against literal loops."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from gpubof.ops.cell_search import cell_search
from gpubof.ops.inner_products import inner_products, quantise
from gpubof.ops.inverted_file import Lists, Terms, vote
from gpubof.ops.signatures import residual_signs


def on(device, *arrays):
    return [torch.from_numpy(np.ascontiguousarray(values)).to(device) for values in arrays]


@pytest.mark.parametrize(("width", "levels"), [(3, 2), (128, 256), (384, 2)])
def test_cells_give_their_nearest_words_and_ties_go_to_the_lowest(kernels, width, levels):
    rng = np.random.default_rng(width)
    words, points = (
        (rng.integers(0, levels, (count, width)) * (255 // (levels - 1))).astype(np.uint8)
        for count in (70, 301)
    )
    groups = np.split(rng.permutation(70), [1, 2, 18, 35])
    members = np.array([[*sorted(group)] + [-1] * (35 - len(group)) for group in groups])
    cells = rng.permuted(np.tile(np.arange(5), (301, 1)), axis=1)[:, :2]
    expected = []
    for distances, visited in zip(cdist(points, words, "sqeuclidean"), cells, strict=True):
        found = sorted((distances[word], word) for cell in visited for word in groups[cell])
        expected.append([word for _, word in (found + found[:1])[:3]])
    search = cell_search(*on(kernels.device, words, members), kernels.backend)
    assert search(*on(kernels.device, points, cells), 3).tolist() == expected


@pytest.mark.slow
def test_cells_without_the_processors_byte_product(monkeypatch):
    monkeypatch.setattr("gpubof.ops.cell_search.cpu.has_byte_product", lambda: False)
    plain = SimpleNamespace(backend="fused", device="cpu")
    test_cells_give_their_nearest_words_and_ties_go_to_the_lowest(plain, 128, 256)


def test_cells_of_float_words(kernels):
    words, points = np.random.default_rng(0).normal(size=(2, 40, 9)).astype(np.float32)
    search = cell_search(*on(kernels.device, words, np.arange(40).reshape(4, 10)), kernels.backend)
    found = search(*on(kernels.device, points, np.tile([3, 1, 0, 2], (40, 1))), 2)
    assert found.tolist() == cdist(points, words).argsort()[:, :2].tolist()


@pytest.mark.parametrize("bits", [32, 128])
def test_signs_of_summed_residuals(kernels, bits):
    rng = np.random.default_rng(0)
    points, centres = (rng.integers(-3, 4, (count, bits), np.int32) for count in (9, 4))
    rows, words, offsets = (
        rng.integers(0, 9, 12),
        np.array([3, 0, 3, 1]),
        np.array([0, 1, 1, 7, 12]),
    )
    sums = [
        (points[rows[a:b]] - centres[w]).sum(0)
        for w, a, b in zip(words, offsets, offsets[1:], strict=False)
    ]
    expected = np.packbits(np.array(sums) > 0, axis=1, bitorder="little").view(np.int32)
    given = on(kernels.device, points, centres, rows, words, offsets)
    assert residual_signs(*given, kernels.backend).tolist() == expected.tolist()


@pytest.mark.parametrize("columns", [0, 2])
def test_votes(kernels, columns):
    rng = np.random.default_rng(0)
    starts, rows = np.array([0, 0, 7, 8, 20], np.int32), rng.integers(0, 5, 20, np.int16)
    asked, stored = (rng.integers(-(2**63), 2**63, (count, columns)) for count in (6, 20))
    asked[0], asked[1] = stored[0], ~stored[8]
    words, weights = np.array([1, 3, 0, 2, 3, 3]), rng.integers(1, 2**20, 6)
    offsets, table = np.array([0, 4, 4, 6]), rng.integers(0, 2**20, 64 * columns + 1)
    expected = np.zeros((3, 5), np.int64)
    for term, query in enumerate([0, 0, 0, 0, 2, 2]):
        for entry in range(starts[words[term]], starts[words[term] + 1]):
            differing = np.unpackbits((asked[term] ^ stored[entry]).view(np.uint8)).sum()
            expected[query, rows[entry]] += weights[term] * table[differing]
    terms = Terms(*on(kernels.device, words, asked, weights, offsets))
    lists = Lists(*on(kernels.device, starts, rows, stored), 5)
    found = vote(terms, lists, *on(kernels.device, table), kernels.backend)
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("length", [5, pytest.param(40_000, marks=pytest.mark.slow)])
def test_quantised_vectors_keep_their_cosines_and_multiply_exactly(device, length):
    vectors = np.random.default_rng(0).normal(size=(60, length)) + np.linspace(-2, 2, 60)[:, None]
    vectors[0] = 0
    small = quantise(*on(device, vectors))
    whole = small.cpu().numpy().astype(np.float64)
    assert not whole[0].any()
    assert inner_products(small[:25], small).tolist() == (whole[:25] @ whole.T).tolist()
    cosines = (cdist(values[1:9], values[1:], "cosine") for values in (whole, vectors))
    np.testing.assert_allclose(*cosines, atol=0.01)
