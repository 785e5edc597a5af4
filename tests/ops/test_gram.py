"""Every form of the sums behind the kernels, against literal formulas."""

import numpy as np
import pytest
import torch
from vectors import hellinger, histograms, l1, l2, signed

from gpubof import UserError
from gpubof.classify import blocks
from gpubof.classify.normalise import NORMALISATIONS, Normalisation
from gpubof.ops.gram.cpu import Sparse
from gpubof.ops.gram.reference import Dense
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import using_threads

CPU = torch.device("cpu")
TERMS = ["product", "minimum", "harmonic", 0.5, 0.3, 1.7]
SHAPES = [(1, 1, 1), (5, 33, 17), (65, 31, 256), (97, 130, 257), (3, 64, 700)]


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
        space = blocks.Space(Normalisation(), term)
        return space.block(torch.from_numpy(vectors).to(device), backend)

    return make


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize(("rows", "columns", "length"), SHAPES)
def test_sums_equal_the_formula(rows, columns, length, term, block_of, backend):
    left, right = sample(rows, length, 0, term), sample(columns, length, 1, term)
    first, second = block_of(left, term), block_of(right, term)
    assert_close(blocks.pair_sums(first, second, term, backend), literal(left, right, term))
    assert_close(blocks.pair_sums(first, first, term, backend), literal(left, left, term))
    assert_close(first.own_sums(term), literal(left, left, term).diagonal())


@pytest.mark.parametrize("term", ["minimum", "harmonic", 0.7])
def test_triton_sums_equal_the_formula(term):
    pytest.importorskip("triton")
    from gpubof.ops.gram.cuda import pair_sums

    place = "cuda" if torch.cuda.is_available() else "cpu"  # interpreted without a GPU
    left, right = sample(67, 21, 0, term), sample(130, 21, 1, term)
    dense = (torch.from_numpy(vectors).to(place) for vectors in (left, right))
    assert_close(pair_sums(*dense, term), literal(left, right, term))


@pytest.mark.parametrize("power", [0.05, 0.5, 0.9, 1.99])
def test_series_for_powers_holds_over_the_range_of_floats(power):
    values = np.geomspace(1e-18, 1e18, 400, dtype=np.float32)[:, None]
    block = Sparse.of(torch.from_numpy(values))
    found = block.pair_sums(block, power).diagonal()
    np.testing.assert_allclose(found, values[:, 0].astype(np.float64) ** power, rtol=2e-5)


@pytest.mark.parametrize("columns", [1, 32, 33, 102])
def test_products_with_tables(columns, block_of, device):
    rng, vectors = np.random.default_rng(0), sample(37, 300, 0)
    table, weights = rng.normal(size=(300, columns)), rng.normal(size=(37, columns))
    weights[::3, :20] = 0
    wide, shares = (
        blocks.widened(torch.tensor(t, device=device).float()) for t in (table, weights)
    )
    block = block_of(vectors)
    assert_close(block.times(wide, columns), vectors @ table)
    block.add_weighted(shares, wide)
    assert_close(wide[:, :columns], table + vectors.T @ weights)


@pytest.mark.parametrize(
    ("name", "formula"), [("hellinger", hellinger), ("l1", l1), ("l2", l2), ("none", np.copy)]
)
def test_normalisations(name, formula, device, backend):
    vectors = sample(9, 270, 0, "product") * 1000
    given = torch.tensor(vectors, device=device)
    block = blocks.Space(NORMALISATIONS[name]).block(given, backend)
    np.testing.assert_allclose(block.dense().cpu(), formula(vectors), rtol=1e-5)
    np.testing.assert_array_equal(given.cpu(), vectors)


def test_split_vectors_keep_city_block_distances(device, backend):
    vectors = signed(12)[0]
    space = blocks.Space(Normalisation(split=True), "minimum", non_negative=False)
    block = space.block(torch.from_numpy(vectors).to(device), backend)
    own, sums = block.own_sums("minimum"), blocks.pair_sums(block, block, "minimum", backend)
    assert_close(own[:, None] + own - 2 * sums, abs(vectors[:, None] - vectors).sum(2))


@pytest.mark.parametrize("term", TERMS[:3])
def test_matrix_is_the_same_whatever_the_batches_blocks_and_threads(term, monkeypatch):
    vectors, space = torch.from_numpy(histograms(150)[0]), blocks.Space(NORMALISATIONS["l1"], term)

    def matrix(batch, rows, threads):
        monkeypatch.setattr(blocks, "_ROWS", PerDevice(rows, rows))
        with using_threads(threads):
            parts = list(space.blocks(vectors.split(batch), "fused"))
            return blocks.all_pair_sums(parts, term, CPU, "fused")

    whole = matrix(150, 1024, 1)
    assert_close(whole, literal(l1(vectors.numpy()), l1(vectors.numpy()), term))
    assert torch.equal(whole, whole.T)
    for layout in [(23, 64, 2), (1, 7, 1), (100, 40, 3)]:
        assert torch.equal(matrix(*layout), whole)


def test_stored_blocks_come_back_as_either_kind(block_of, device):
    vectors = sample(9, 300, 0)
    saved = blocks.stored(block_of(vectors))
    for sparse in {False, device == "cpu"}:
        again = blocks.restored(saved, 300, sparse, torch.device(device))
        assert isinstance(again, Sparse if sparse else Dense)
        np.testing.assert_array_equal(again.dense().cpu(), vectors)


def test_damaged_blocks_are_refused():
    starts, places, values, length = blocks.stored(Sparse.of(torch.from_numpy(sample(9, 300, 0))))
    for damaged in [
        (starts + 1, places, values, length),
        (starts[:1], places, values, length),
        (starts, places.astype(np.int32), values, length),
        (starts, places, values[:-1], length),
        torch.zeros(9, 299),
    ]:
        with pytest.raises(UserError, match="damaged"):
            blocks.restored(damaged, 300, True, CPU)
