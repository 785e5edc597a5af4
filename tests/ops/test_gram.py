"""Every kernel of the sums behind the SVMs, against literal formulas."""

import numpy as np
import pytest
import torch
from vectors import hellinger, histograms, l1, l2, signed

from gpubof import UserError
from gpubof.classify import blocks
from gpubof.classify.normalise import NORMALISATIONS, Normalisation
from gpubof.ops.gram import block_type, pair_sums, reference
from gpubof.ops.gram.block import padded_table
from gpubof.ops.gram.cpu import Sparse
from gpubof.ops.gram.dense import Dense
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import using_threads

CPU = torch.device("cpu")
TERMS = ["product", "minimum", "harmonic", 0.5, 0.3, 1.7]
SHAPES = [(1, 1, 1), (5, 33, 17), (65, 31, 256), (3, 64, 700)]
SHAPES += [pytest.param(97, 130, 257, marks=pytest.mark.slow)]


def literal(left, right, term):
    x, y = left.astype(np.float64)[:, None], right.astype(np.float64)
    if term == "product":
        return (x * y).sum(2)
    if term == "minimum":
        return np.minimum(x, y).sum(2)
    if term == "harmonic":
        return (2 * x * y / np.where(x + y > 0, x + y, 1)).sum(2)
    return (abs(x) ** term + abs(y) ** term - abs(x - y) ** term).sum(2) / 2


def sample(count, length, seed, term="minimum"):
    """Values over six orders of size, with a vector of zeros and a full one."""
    rng = np.random.default_rng(seed)
    values = 10 ** rng.uniform(-6, 0, (count, length))
    values[2:] *= rng.random((count, length))[2:] < 0.3
    values[1:2] = 0
    if term not in ("minimum", "harmonic"):
        values *= rng.choice([-1, 1], values.shape)
    return values.astype(np.float32)


def assert_close(actual, expected):
    actual = actual.cpu().numpy()
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5 * abs(expected).max() + 1e-9)


@pytest.fixture
def block_of(device, backend):
    def make(vectors, term="product"):
        spec = blocks.KernelSpec(Normalisation(), term)
        return spec.block(torch.from_numpy(vectors).to(device), backend)

    return make


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize(("rows", "columns", "length"), SHAPES)
def test_sums_equal_the_formula(rows, columns, length, term, block_of, backend):
    left, right = sample(rows, length, 0, term), sample(columns, length, 1, term)
    first, second = block_of(left, term), block_of(right, term)
    assert_close(first.pair_sums(second, term, backend), literal(left, right, term))
    assert_close(first.pair_sums(first, term, backend), literal(left, left, term))
    assert_close(first.own_sums(term), literal(left, left, term).diagonal())
    assert_close(
        pair_sums(first.dense(), second.dense(), term, backend), literal(left, right, term)
    )


@pytest.mark.parametrize("term", ["minimum", "harmonic", 0.7])
def test_triton_sums_equal_the_formula(term):
    pytest.importorskip("triton")
    from gpubof.ops.gram import cuda

    place = "cuda" if torch.cuda.is_available() else "cpu"  # interpreted without a GPU
    left, right = sample(67, 21, 0, term), sample(130, 21, 1, term)
    dense = (torch.from_numpy(vectors).to(place) for vectors in (left, right))
    assert_close(cuda.pair_sums(*dense, term), literal(left, right, term))


@pytest.mark.parametrize("power", [0.05, 0.5, 0.9, 1.99])
def test_series_for_powers_holds_over_the_range_of_floats(power):
    values = np.geomspace(1e-18, 1e18, 400, dtype=np.float32)[:, None]
    block = Sparse.normalised(torch.from_numpy(values))
    found = block.pair_sums(block, power, "fused").diagonal()
    np.testing.assert_allclose(found, values[:, 0].astype(np.float64) ** power, rtol=2e-5)


@pytest.mark.parametrize("columns", [1, 32, 33, 102])
def test_products_with_tables(columns, block_of, device):
    """The vectors are long enough for two threads to share their entries."""
    rng, vectors = np.random.default_rng(0), sample(37, 4500, 0)
    table, weights = rng.normal(size=(4500, columns)), rng.normal(size=(37, columns))
    weights[::3, :20] = 0
    wide, shares = (padded_table(torch.tensor(t, device=device).float()) for t in (table, weights))
    block = block_of(vectors)
    assert_close(block.times(wide, columns), vectors @ table)
    with using_threads(2):
        block.add_weighted(shares, wide)
    assert_close(wide[:, :columns], table + vectors.T @ weights)


@pytest.mark.parametrize(
    ("name", "formula"), [("hellinger", hellinger), ("l1", l1), ("l2", l2), ("none", np.copy)]
)
def test_normalisations(name, formula, device, backend):
    vectors = sample(9, 270, 0, "product") * 1000
    given = torch.tensor(vectors, device=device)
    block = blocks.KernelSpec(NORMALISATIONS[name]).block(given, backend)
    np.testing.assert_allclose(block.dense().cpu(), formula(vectors), rtol=1e-5)
    np.testing.assert_array_equal(given.cpu(), vectors)


def test_split_vectors_keep_city_block_distances(device, backend):
    vectors = signed(12)[0]
    spec = blocks.KernelSpec(Normalisation(split=True), "minimum", non_negative=False)
    block = spec.block(torch.from_numpy(vectors).to(device), backend)
    own, sums = block.own_sums("minimum"), block.pair_sums(block, "minimum", backend)
    assert_close(own[:, None] + own - 2 * sums, abs(vectors[:, None] - vectors).sum(2))


@pytest.mark.parametrize("term", TERMS[:3])
def test_matrix_is_the_same_whatever_the_batches_blocks_and_threads(term, monkeypatch):
    vectors, spec = (
        torch.from_numpy(histograms(150)[0]),
        blocks.KernelSpec(NORMALISATIONS["l1"], term),
    )

    def matrix(batch, rows, threads):
        monkeypatch.setattr(blocks, "_ROWS", PerDevice(rows, rows))
        with using_threads(threads):
            parts = list(spec.blocks(vectors.split(batch), "fused"))
            return blocks.all_pair_sums(parts, term, CPU, "fused")

    whole = matrix(150, 1024, 1)
    assert_close(whole, literal(l1(vectors.numpy()), l1(vectors.numpy()), term))
    assert torch.equal(whole, whole.T)
    for layout in [(23, 64, 2), (1, 7, 1), (100, 40, 3)]:
        assert torch.equal(matrix(*layout), whole)


def test_exported_blocks_come_back_as_either_kind(block_of, device):
    vectors, keep = sample(19, 600, 0), np.arange(19) % 3 < 2
    keep[9:12] = False
    parts = [block_of(part) for part in np.split(vectors, [9, 12])]
    matrix = type(parts[0]).export(parts, keep)
    assert not parts
    for kind in (Dense, block_type(torch.device(device))):
        again = kind.restored(matrix[1:], torch.device(device))
        np.testing.assert_array_equal(again.dense().cpu(), vectors[keep][1:])


def test_only_the_fused_cpu_kernels_take_sparse_blocks():
    assert (block_type(CPU, "fused"), block_type(CPU, "library")) == (Sparse, Dense)


def test_blocks_of_different_lengths_are_refused():
    short, long = (Sparse.normalised(torch.ones(2, length)) for length in (200, 300))
    with pytest.raises(UserError, match="length 300, not 200"):
        long.pair_sums(short, "minimum", "fused")


def test_large_products_are_right_in_every_layout_and_stay_float32(monkeypatch):
    monkeypatch.setattr(reference, "_WORTH_ONEDNN", 1)
    left, right = (sample(count, 300, count, "product") for count in (37, 20))
    x, y, expected = (
        torch.from_numpy(left),
        torch.from_numpy(right),
        literal(left, right, "product"),
    )
    with_gaps = padded_table(y.T).T[:20]
    assert not reference.suits_onednn(x, with_gaps)
    with torch.autocast("cpu"):
        for other in (y, y.T.contiguous().T, with_gaps):
            assert_close(reference.products(x, other), expected)
        assert_close(Dense(x).times(padded_table(y.T), 20), expected)
        sums = blocks.all_pair_sums([*map(Dense, x.split(5))], "product", CPU, "auto")
    assert_close(sums, literal(left, left, "product"))
