"""k-means against FAISS's own loop."""

import numpy as np
import pytest
import torch
from faiss.contrib.clustering import DatasetAssign, kmeans
from scipy.spatial.distance import cdist

from gpubof import Context
from gpubof.vocabulary.kmeans import _cluster


class WholeWords(DatasetAssign):
    """FAISS's data object in float64, with a given start and words rounded as ours are."""

    def __init__(self, points, start):
        self.x, self.start = points.astype(float), start

    def get_subset(self, indices):
        return self.start

    def assign_to(self, centres):
        squared = cdist(self.x, centres.round().clip(0, 255), "sqeuclidean")
        words, sums = squared.argmin(1), np.zeros(centres.shape)
        np.add.at(sums, words, self.x)
        return words, squared.min(1), sums


@pytest.mark.parametrize("empty", [0, 5], ids=["no empty clusters", "empty clusters"])
def test_centres_are_faisss(device, backend, empty):
    points = np.random.default_rng(0).integers(0, 256, (900, 7), np.uint8)
    start = points[:30].astype(float)
    start[30 - empty :] = start[0]
    expected = kmeans(30, WholeWords(points, start), 6, seed=3, verbose=False)
    tensors = (torch.tensor(values, device=device) for values in (points, start))
    np.testing.assert_array_equal(_cluster(*tensors, 6, Context(backend, 3)).cpu(), expected)
