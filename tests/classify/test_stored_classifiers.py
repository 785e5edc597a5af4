"""What a model file holds of a classifier. Version 0.2.0 wrote the files in `format_1`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from scipy.sparse import csr_array
from vectors import histograms, l1, signed

from gpubof import SVM, BagOfFeatures, Context, NaiveBayes, UserError, Vocabulary, load
from gpubof.classify import blocks
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import _from_tree, read_stage, write_stage
from gpubof.runtime.devices import PerDevice

FORMAT_1 = Path(__file__).parent / "format_1"


def read_format_1(path, device):
    """The files hold an SVM alone, with several blocks of support vectors, and no pipeline."""
    with safe_open(path, "pt") as file:
        tree = json.loads(file.metadata()["model"])
    return _from_tree(tree, load_file(path), [], device, 1)


@pytest.mark.parametrize(
    ("name", "make", "length", "offset"),
    [
        ("sparse", histograms, 520, 0),
        ("split", signed, 130, 0),
        ("dense", signed, 10, 0),
        ("centred", signed, 10, 1000),
    ],
)
def test_format_1_gives_the_same_scores(name, make, length, offset, device, backend, tmp_path):
    expected = json.loads((FORMAT_1 / "scores.json").read_text())[name]
    vectors = torch.from_numpy(make(6, length, 3, seed=1)[0] + offset).to(device)
    old = read_format_1(FORMAT_1 / f"{name}.safetensors", vectors.device)
    write_stage(old, tmp_path / "model")
    for model in (old, read_stage(tmp_path / "model", vectors.device)):
        check_fitted(model)
        scores = model.scores(vectors, Context(backend)).cpu()
        np.testing.assert_allclose(scores, expected, atol=2e-5)


@pytest.mark.parametrize("length", [300, 70_000])  # with indices of two bytes, and of four
def test_sparse_support_vectors_are_plain_csr_whatever_the_blocks(length, monkeypatch):
    train, labels = histograms(30, length)
    train[5] = 0
    for rows in (7, 64):
        monkeypatch.setattr(blocks, "_ROWS", PerDevice(rows, rows))
        model = SVM("chi2").fit(train, labels)
        arrays = tuple(model.support_[key] for key in ("data", "indices", "indptr"))
        matrix = csr_array(arrays, shape=(30, length))
        assert matrix.has_canonical_format
        np.testing.assert_allclose(matrix.toarray(), l1(train), rtol=1e-6)
        assert model.score(train, labels) == 1


def swapped(array):
    return array[np.r_[0, 2, 1, 3 : len(array)]]


def assert_refused(model):
    with pytest.raises(ValueError, match=f"^{type(model).__name__}[.]"):
        check_fitted(model)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("indptr", lambda array: array[1:]),
        ("indptr", lambda array: np.r_[array, array[-1]]),
        ("indptr", lambda array: np.r_[-1, array[1:]]),
        ("indptr", swapped),
        ("indices", swapped),
        ("indices", lambda array: array + 200),
        ("indices", lambda array: array.astype(np.float32)),
        ("data", lambda array: array[:-1]),
        ("data", lambda array: array.astype(np.float64)),
        ("data", torch.from_numpy),
    ],
)
def test_a_damaged_sparse_matrix_is_refused(key, damage):
    model = SVM("chi2").fit(*histograms(12))
    model.support_[key] = damage(model.support_[key])
    assert_refused(model)


@pytest.mark.parametrize(
    ("model", "offset"),
    [(SVM(), 0), (SVM("gaussian", normalise="none"), 1000), (NaiveBayes(), 1000)],
    ids=repr,
)
def test_every_learnt_tensor_must_fit_the_others(model, offset):
    train, labels = signed(12)
    learnt = dict(vars(model.fit(train + offset, labels)))
    tensors = {key: value for key, value in learnt.items() if isinstance(value, torch.Tensor)}
    assert len(tensors) >= 2
    check_fitted(model)
    for key, tensor in tensors.items():
        for damaged in (tensor[1:], tensor[..., 1:], tensor.double()):
            vars(model).update(learnt | {key: damaged})
            assert_refused(model)


def test_load_refuses_a_column_beyond_the_vectors(labelled, tmp_path):
    model = BagOfFeatures(vocabulary=Vocabulary(8), classifier=SVM("chi2"), device="cpu")
    svm = model.fit(*labelled).classifier_
    svm.support_["indices"][-1] = svm.n_features_in_
    model.save(tmp_path / "model")
    with pytest.raises(UserError, match="support_ is not a matrix"):
        load(tmp_path / "model")
