"""The library shares its process: it works after a fork and on threads, and changes nothing."""

import sys

import numpy as np
import pytest
import torch
from joblib import parallel_config
from PIL import Image
from sklearn.model_selection import cross_val_score
from support import python

from gpubof import BagOfFeatures, Vocabulary

AFTER_A_FORK = """
import multiprocessing, sys, numpy as np, torch
from gpubof import BagOfFeatures, Vocabulary

images = np.random.default_rng(0).integers(0, 256, (8, 200, 200), np.uint8)

def fit(_=None):
    words = Vocabulary(128, iterations=2)
    model = BagOfFeatures(vocabulary=words, device="cpu", backend=sys.argv[1], threads=2)
    return model.fit(images, [0, 1] * 4).decision_function(images).tolist()

expected = fit()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(fit).get(100) == expected)
loader = torch.utils.data.DataLoader(
    [0], num_workers=1, collate_fn=fit, multiprocessing_context="fork", timeout=100
)
print(list(loader) == [expected], fit() == expected)
"""


@pytest.mark.slow
def test_a_forked_worker_fits_as_its_parent_did(backend):
    done = python("-c", AFTER_A_FORK, backend)
    assert done.stdout.split() == ["True"] * 3, done.stderr


def test_fitting_on_threads_leaves_the_process_as_it_was(labelled):
    def state():
        return sys.stdout, sys.stderr, torch.get_num_threads(), Image.MAX_IMAGE_PIXELS

    model, before = BagOfFeatures(vocabulary=Vocabulary(16, iterations=3)), state()
    expected = cross_val_score(model, *labelled, cv=4)
    with parallel_config("threading", n_jobs=4):
        np.testing.assert_array_equal(cross_val_score(model, *labelled, cv=4), expected)
    assert state() == before
