"""What fitting and scoring ask of a GPU."""

import pytest
import torch
from pretend_cuda import counting
from vectors import histograms

from gpubof import SVM, Context, NaiveBayes, VectorKind

KERNELS = ["linear", "gaussian", "htrbf", "intersection", "chi2"]


def cost(model, count, classes):
    train, labels = histograms(count, 64, classes)
    vectors, context = torch.from_numpy(train).to("cuda"), Context("fused")
    with counting() as counts:
        model.fit_batches([vectors], labels, 64, vectors.device, context, VectorKind())
        model.scores(vectors, context)
    return counts.total


@pytest.mark.parametrize("model", [*map(SVM, KERNELS), NaiveBayes()], ids=repr)
def test_the_cost_is_small_and_does_not_grow_with_vectors_or_classes(model):
    cost(model, 8, 2)  # the first use of a GPU may check its kernels
    few, many = cost(model, 8, 2), cost(model, 250, 25)
    assert many.launches <= min(few.launches, 120)
    assert many.syncs <= min(few.syncs, 10)
