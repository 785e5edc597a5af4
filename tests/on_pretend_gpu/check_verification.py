"""What spatial verification and finding duplicates ask of a GPU."""

import numpy as np
from matched_points import GRAZING, points_of, scene, view_of
from pretend_cuda import counting
from support import texture

from gpubof import find_duplicates
from gpubof.retrieval.verification import verify


def test_verification_on_a_gpu_is_the_cpus_and_its_launches_do_not_grow_with_the_pairs():
    queries = [scene(40, seed) for seed in range(4)]
    sides = queries, [view_of(query, GRAZING, 20) for query in queries]
    on_gpu = [points_of(side, "cuda") for side in sides]
    pairs = np.array([(q, c) for q in range(4) for c in range(4)])
    launches = []
    for count in (2, 16):
        with counting() as counts:
            found = verify(*on_gpu, pairs[:count], "library")
        launches.append(counts.total.launches)
    assert launches[1] <= launches[0] <= 450
    expected = verify(*map(points_of, sides), pairs, "library")
    assert found.inliers.tolist() == expected.inliers.tolist()
    np.testing.assert_allclose(found.transforms, expected.transforms, atol=1e-6)


def test_duplicates_are_found_on_a_gpu_with_launches_that_do_not_grow_with_the_pictures():
    launches = []
    for count in (2, 4):
        originals = [texture(90, 120, seed) for seed in range(count)]
        pictures = [*originals, *(one[10:, :20:-1] for one in originals)]
        with counting() as counts:
            found = find_duplicates(pictures, device="cuda", backend="library")
        assert found.groups == [[at, count + at] for at in range(count)]
        launches.append(counts.total.launches)
    assert launches[1] <= 1.1 * launches[0]
