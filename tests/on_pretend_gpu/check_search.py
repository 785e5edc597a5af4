"""What an index asks of a GPU."""

import numpy as np
import pytest
from pretend_cuda import counting
from search_support import points, results

from gpubof import VLAD, Channel, Features, ImageIndex, TfIdf, Vocabulary


@pytest.mark.parametrize("fused", [False, True])
def test_a_gpu_gives_the_cpus_results_with_launches_that_do_not_grow(fused, tmp_path):
    stored, channels = points(64), [Channel(vocabulary=Vocabulary(1100, iterations=2))]
    if fused:
        vectors = Channel(vocabulary=Vocabulary(4), encoding=VLAD(pca=None, positions=0))
        channels = [Channel(encoding=TfIdf()), vectors]
    on_gpu, on_cpu = (
        ImageIndex(channels=channels, verify=4, device=device, backend="library").fit(stored)
        for device in ("cuda", "cpu")
    )
    on_gpu.remove(5).save(tmp_path / "index")
    on_gpu = ImageIndex.load(tmp_path / "index", "cuda", "library")
    assert results(on_gpu, stored[:8]) == results(on_cpu.remove(5), stored[:8])
    inliers = [
        [one.inliers for one in index.match(stored[0], [0, 1])] for index in (on_gpu, on_cpu)
    ]
    assert inliers[0] == inliers[1] and inliers[0][0] == 30
    for work in (
        on_gpu.search,
        lambda some: on_gpu.neighbours(6 + np.arange(len(some))),
        on_gpu.add,
    ):
        launches = []
        for batch in (Features.join(stored[:4]), Features.join(stored[:48])):
            with counting() as counts:
                work(batch)
            launches.append(counts.total.launches)
        assert launches[1] <= launches[0] + 10


def test_thousands_of_pairs_with_few_matches_are_verified_in_one_block():
    stored = points(64)
    index = ImageIndex(vocabulary=Vocabulary(64), device="cuda", backend="library").fit(stored)
    launches = []
    for batch in (Features.join(stored[:4]), Features.join(stored)):  # 200 and 3,200 pairs
        with counting() as counts:
            index.search(batch)
        launches.append(counts.total.launches)
    assert launches[1] <= launches[0] + 10
