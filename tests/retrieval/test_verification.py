"""Spatial verification, on made-up points under known transforms."""

import numpy as np
import pytest
import torch
from matched_points import GRAZING, SIZE, mapped, points_of, scene, similarity, view_of

from gpubof.core.errors import UserError
from gpubof.retrieval.verification import rerank_scores, verify
from gpubof.runtime.devices import PerDevice

CORNERS = np.array([[100.0, 80], [300, 80], [300, 220], [100, 220]])


def corner_error(found, true):
    return np.abs(mapped(found, CORNERS) - mapped(true, CORNERS)).max()


@pytest.mark.parametrize(
    "true",
    [np.eye(3), similarity(1, 180), similarity(0.4, 35), similarity(2.5, -100), GRAZING],
    ids=["same", "upside down", "smaller", "larger", "perspective"],
)
def test_a_known_transform_is_found_among_four_times_as_many_wrong_matches(true, kernels):
    query = scene(300)
    candidate = view_of(query, true, right=60)
    sides = (points_of([side], device=kernels.device) for side in (query, candidate))
    found = verify(*sides, [[0, 0]], kernels.backend)
    assert 57 <= found.inliers[0] <= 62
    assert corner_error(found.transforms[0], true) < 1
    source, target = found.points(0).transpose(1, 0, 2)
    assert np.median(np.abs(mapped(true, source) - target)) < 0.5


def test_the_transform_is_in_the_pixels_of_pictures_of_different_sizes():
    query, true = scene(100), np.array([[0, -3.0, 900], [3, 0, 0], [0, 0, 1]])
    candidates = points_of([view_of(query, true, 100)])._replace(sizes=np.array([[1200, 900]]))
    found = verify(points_of([query]), candidates, [[0, 0]])
    assert corner_error(found.transforms[0], true) < 0.5


@pytest.mark.slow
def test_the_homography_agrees_with_opencv():
    cv2 = pytest.importorskip("cv2")
    query = scene(300)
    candidate = view_of(query, GRAZING, right=150)
    theirs, inside = cv2.findHomography(query[:, :2], candidate[:, :2], cv2.RANSAC, 3)
    found = verify(points_of([query]), points_of([candidate]), [[0, 0]])
    assert corner_error(found.transforms[0], theirs) < 0.3
    assert abs(found.inliers[0] - inside.sum()) <= 3


@pytest.mark.parametrize("block", [1 << 20, 1 << 14])
def test_the_kernels_agree_on_a_ragged_batch_with_several_words_a_point(block, monkeypatch):
    monkeypatch.setattr("gpubof.ops.spatial_verification.reference._BLOCK", PerDevice(block, block))
    queries = [scene(count, seed, words=60) for seed, count in enumerate([200, 0, 3, 700])]
    candidates = [view_of(query, similarity(0.8, 20), len(query) // 2) for query in queries]
    asking, stored = points_of(queries), points_of(candidates)
    asking = asking._replace(  # the right word comes second
        words=torch.cat([(asking.words + 1) % 60, asking.words], 1),
        signatures=torch.cat([~asking.signatures, asking.signatures], 1),
    )
    pairs = np.array([(q, c) for q in (3, 0, 1, 2, 0) for c in range(4)])
    fused, library = (verify(asking, stored, pairs, backend) for backend in ("fused", "library"))
    assert pairs[fused.inliers > 20].tolist() == [[3, 3], [0, 0], [0, 0]]
    assert fused.inliers.tolist() == library.inliers.tolist()
    np.testing.assert_array_equal(fused.positions, library.positions)
    np.testing.assert_allclose(fused.transforms, library.transforms, atol=1e-6)
    assert np.isnan(fused.transforms[fused.inliers == 0]).all()
    alone = verify(asking, stored, pairs[4:5])
    np.testing.assert_array_equal(alone.points(0), fused.points(4))


def test_a_point_is_an_inlier_at_most_once(kernels):
    query = scene(30)
    doubled = points_of([np.concatenate([query, query])], device=kernels.device)
    assert verify(doubled, doubled, [[0, 0]], kernels.backend).inliers.tolist() == [30]


def test_matches_in_the_right_places_with_wrong_orientations_are_no_inliers():
    query = scene(100)
    candidate = query.copy()
    candidate[50:, 3] += np.pi / 2
    assert verify(points_of([query]), points_of([candidate]), [[0, 0]]).inliers.tolist() == [50]


def test_one_word_repeated_everywhere_is_matched_only_16_times(kernels):
    texture = points_of([scene(30_000, words=1)], device=kernels.device)
    assert verify(texture, texture, [[0, 0]], kernels.backend).inliers.tolist() == [16]


def test_points_on_a_line_give_the_similarity_of_their_frames():
    query, true = scene(20), similarity(1.2, 30)
    query[:, 1] = SIZE[0] / 2
    found = verify(points_of([query]), points_of([view_of(query, true, 20, noise=0)]), [[0, 0]])
    assert corner_error(found.transforms[0], true) < 0.1


def test_no_points_and_no_pairs_give_no_inliers(kernels):
    some, none = points_of([scene(9)]), points_of([scene(0)])
    for sides in ((some, none), (none, some)):
        found = verify(*sides, [[0, 0]], kernels.backend)
        assert (found.scores.tolist(), found.points(0).shape) == ([0], (0, 2, 2))
    assert verify(some, some, [], kernels.backend).transforms.shape == (0, 3, 3)


@pytest.mark.parametrize("pair", [[1, 0], [0, -1]])
def test_a_pair_must_name_pictures_that_exist(pair):
    points = points_of([scene(9)])
    with pytest.raises(UserError, match="one of 1 queries"):
        verify(points, points, [pair])


def test_many_inliers_overturn_a_ranking_and_a_chance_few_do_not():
    new = rerank_scores(np.float32([1.3, 1, 1, -1]), np.float32([0, 2, 20, 5]))
    assert new.dtype == np.float32
    assert np.argsort(-new).tolist() == [2, 0, 1, 3]
    assert new[3] > -1
