"""The pyramid and the hard histogram, against counts made by hand and by a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpubof import BadSetting, Context, Features, Histogram, UserError, Vocabulary
from gpubof.ops.pooling.pyramid import Pyramid

WORDS = np.array([[0, 0], [100, 0], [0, 100]], np.uint8)
# x, y and word in an image 80 wide and 40 high, whose finest cells are 20 × 10.
POINTS = [
    (0, 0, 0),  # the first corner
    (19.99, 9.99, 0),  # just before two edges
    (20, 0, 1),  # on an edge of level 2
    (40, 20, 1),  # the centre: on edges of both levels
    (39.99, 20, 2),
    (60, 10, 2),
    (79, 39, 1),  # the last pixel
    (80, 40, 0),  # on the far edges, which have no cell after them
]
LEVEL_0 = [[3, 3, 2]]
LEVEL_1 = [[2, 1, 0], [0, 0, 1], [0, 0, 1], [1, 2, 0]]
LEVEL_2 = [
    *([2, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]),
    *([0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]),
    *([0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 0]),
    *([0, 0, 0], [0, 0, 0], [0, 0, 0], [1, 1, 0]),
]


def histogram(device, **settings):
    encoder = Histogram(**settings)
    encoder.vocabulary_ = Vocabulary(len(WORDS))
    encoder.vocabulary_.words_ = torch.from_numpy(WORDS).to(device)
    return encoder


def features_of(images, sizes, device):
    tables = [np.array(points, np.float32).reshape(-1, 3) for points in images]
    descriptors = [WORDS[table[:, 2].astype(int)] + 3 for table in tables]
    return Features.of(descriptors, [table[:, :2] for table in tables], sizes).to(device)


@pytest.mark.parametrize(
    ("levels", "weights", "factors"),
    [
        (0, None, [1]),
        (1, None, [0.5, 1]),
        (2, None, [0.25, 0.5, 1]),
        (2, [0.25, 0.25, 0.5], [0.25, 0.25, 0.5]),
        (2, (3, 0, 1), [3, 0, 1]),
    ],
)
def test_worked_example(levels, weights, factors, device, backend):
    features = features_of([[], POINTS, []], [(5, 5), (40, 80), (1, 1)], device)
    encoder = histogram(device, levels=levels, weights=weights)
    vectors = encoder.encode(features, Context(backend)).cpu().numpy()
    counts = (LEVEL_0, LEVEL_1, LEVEL_2)
    expected = np.concatenate([f * np.ravel(c) for f, c in zip(factors, counts, strict=False)])
    np.testing.assert_array_equal(vectors, [0 * expected, expected, 0 * expected])
    assert len(expected) == encoder.length(len(WORDS))
    assert encoder.words(features, Context(backend)).tolist() == [word for *_, word in POINTS]


@given(
    seed=st.integers(0, 2**32 - 1),
    levels=st.integers(0, 4),
    shapes=st.lists(
        st.tuples(st.integers(1, 400), st.integers(1, 400), st.integers(0, 60)),
        min_size=1,
        max_size=4,
    ),
)
def test_every_level_counts_every_point_once_and_in_its_cell(seed, levels, shapes, device, backend):
    rng = np.random.default_rng(seed)
    images = [rng.integers(0, [2 * w, 2 * h, 3], (n, 3)) / [2, 2, 1] for h, w, n in shapes]
    features = features_of(images, [shape[:2] for shape in shapes], device)
    encoder = histogram(device, levels=levels, weights=[1] * (levels + 1))
    vectors = encoder.encode(features, Context(backend))
    for vector, points, (height, width, count) in zip(vectors.cpu(), images, shapes, strict=True):
        for level, cells in enumerate(vector.split([3 * 4**n for n in range(levels + 1)])):
            assert cells.sum() == count
            side = 2**level
            expected = np.zeros((side, side, 3))
            for x, y, word in points:
                expected[int(side * y // height), int(side * x // width), int(word)] += 1
            np.testing.assert_array_equal(cells, expected.ravel())


def test_the_outer_half_of_a_border_pixel_is_in_its_cell(device):
    features = features_of(
        [[(-0.5, -0.5, 0), (79.5, -0.5, 0), (-0.5, 39.5, 0)]], [(40, 80)], device
    )
    assert Pyramid(1).finest_cells(features).tolist() == [0, 1, 2]
    assert histogram(device, levels=1).encode(features)[0, 3::3].tolist() == [1, 1, 1, 0]


def test_features_whose_parts_disagree_never_reach_the_kernel():
    features = features_of([POINTS], [(40, 80)], "cpu")
    with pytest.raises(UserError, match="do not agree"):
        histogram("cpu").encode(replace(features, offsets=2 * features.offsets))


def test_levels_are_merged_before_they_are_finished_and_weighted(device):
    finest = torch.tensor([[1.0], [4], [9], [16]], device=device)
    cells = Pyramid(1, [10, 1]).assemble(
        finest, torch.maximum, lambda level, weight, out: out.copy_(level.sqrt() * weight)
    )
    assert cells.flatten().tolist() == [40, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("levels", -1), ("levels", 7), ("levels", 1.0), ("weights", [1, 1]), ("weights", 1),
        ("weights", [0, 0, 0]), ("weights", [1, -1, 1]), ("weights", [1, np.nan, 1]),
    ],
)  # fmt: skip
def test_bad_settings_are_named(key, value):
    with pytest.raises(BadSetting, match=f"^{key}="):
        Histogram(**{key: value}).check()
