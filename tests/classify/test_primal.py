"""The linear SVM's primal solver and its scratch file."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.svm import LinearSVC
from support import environment
from vectors import hellinger, histograms, l2, signed

import gpubof
from gpubof import SVM, Context, ResultWarning, UserError, VectorKind
from gpubof.classify import blocks, lbfgs, primal, scratch, svm, sweeps
from gpubof.classify.normalise import Normalisation
from gpubof.ops.gram.dense import Dense
from gpubof.runtime import devices
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import using_threads

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(blocks, "_ROWS", PerDevice(5, 5))  # the primal takes 40


def objectives(weights, biases, points, labels, C):
    signs = np.where(labels[:, None] == np.arange(len(weights)), 1, -1)
    hinges = (1 - signs * (points @ weights.T + biases)).clip(0)
    return (weights**2).sum(1) / 2 + C * (hinges**2).sum(0)


@pytest.mark.parametrize("C", [0.1, 10])
@pytest.mark.parametrize(("make", "normalised"), [(histograms, hellinger), (signed, l2)])
def test_reaches_the_minimum_that_scikit_learn_finds(make, normalised, C, device, backend):
    (train, labels), test = make(400), make(100, seed=1)[0]
    model = SVM(solver="primal", C=C).fit(
        torch.from_numpy(train).to(device), labels, Context(backend)
    )
    # A large constant entry leaves liblinear's bias all but free, as ours is.
    peer = LinearSVC(C=C, dual=False, intercept_scaling=100, tol=1e-10, max_iter=100_000)
    peer.fit(points := normalised(train), labels)
    ours = objectives(model.weights_.cpu().numpy(), model.biases_.cpu().numpy(), points, labels, C)
    theirs = objectives(peer.coef_, peer.intercept_, points, labels, C)
    np.testing.assert_allclose(ours, theirs, rtol=primal.TOLERANCE)
    expected = peer.decision_function(normalised(test))
    np.testing.assert_allclose(model.decision_function(test), expected, atol=0.05)


def excess_over_the_minimum(model, train, labels):
    """The largest share by which a class's objective is above that of liblinear's solution."""
    peer = LinearSVC(C=model.C_, dual=False, intercept_scaling=1000, tol=1e-12, max_iter=100_000)
    peer.fit(points := hellinger(train), labels)
    ours = objectives(model.weights_.numpy(), model.biases_.numpy(), points, labels, model.C_)
    return (ours / objectives(peer.coef_, peer.intercept_, points, labels, model.C_)).max() - 1


@pytest.mark.parametrize(("C", "window"), [(1e-4, 10**9), (10, 10**9), (100, 10**9), (10, 3000)])
def test_coordinate_descent_alone_reaches_the_minimum(C, window, monkeypatch):
    """Eighteen classes make two groups. The small windows each lack most of them."""
    monkeypatch.setattr(lbfgs, "minimise", lambda *_: pytest.fail("L-BFGS was needed"))
    monkeypatch.setattr(sweeps, "_WINDOW_ENTRIES", window)
    monkeypatch.setattr(blocks, "_ROWS", PerDevice(1, 1))
    train, labels = histograms(270, classes=18)
    train[7] = 0
    with using_threads(1):
        model = SVM(solver="primal", C=C).fit(train, labels)
    assert excess_over_the_minimum(model, train, labels) < 1e-4
    with using_threads(3):
        assert torch.equal(clone(model).fit(train, labels).weights_, model.weights_)


def test_l_bfgs_finishes_what_coordinate_descent_leaves(monkeypatch):
    monkeypatch.setattr(primal, "_MOST_SWEEPS", 2)
    train, labels = histograms(200)
    model = SVM(solver="primal").fit(train, labels)
    assert excess_over_the_minimum(model, train, labels) < primal.TOLERANCE


@pytest.mark.slow
def test_columns_beyond_two_bytes_are_swept():
    train, labels = histograms(60)
    wide = np.hstack([np.zeros((60, 70_000), np.float32), train])
    weights = [SVM(solver="primal").fit(vectors, labels).weights_ for vectors in (train, wide)]
    np.testing.assert_allclose(weights[1][:, 70_000:], weights[0], atol=1e-4)


@pytest.mark.slow
def test_is_as_accurate_as_the_dual(device):
    (train, labels), (test, truth) = (
        histograms(600, classes=35),
        histograms(1400, classes=35, seed=1),
    )
    on_device = torch.from_numpy(train).to(device)
    rates = [SVM(solver=s).fit(on_device, labels).score(test, truth) for s in ("dual", "primal")]
    assert 0.3 < rates[0] < 0.95
    assert rates[1] > rates[0] - 0.01


def test_scale_batches_and_threads_do_not_matter():
    train, labels = histograms(500)

    def scores(scale, batch, threads):
        vectors, model = torch.from_numpy(train) * scale, SVM(solver="primal", normalise="none")
        with using_threads(threads):
            model.fit_batches(iter(vectors.split(batch)), labels, 300, CPU, Context(), VectorKind())
        return model.decision_function(vectors)

    usual = scores(1, 500, 1)
    np.testing.assert_array_equal(scores(1, 23, 3), usual)
    for scale in (1e-6, 1e6):
        np.testing.assert_allclose(scores(scale, 500, 1), usual, atol=0.1)


def test_hold_out_lowers_the_cost_for_noisy_labels_and_then_learns_from_all(device):
    (train, labels), (test, truth) = histograms(800), histograms(400, seed=1)
    labels = np.where(np.arange(800) % 3, labels, np.random.default_rng(0).permutation(labels))
    train = torch.from_numpy(train).to(device)
    model = SVM(solver="primal", C="auto").fit(train, labels)
    assert model.C_ < 10
    assert model.score(test, truth) > SVM(solver="primal").fit(train, labels).score(test, truth)
    fixed = SVM(solver="primal", C=model.C_).fit(train, labels)
    np.testing.assert_allclose(
        model.decision_function(test), fixed.decision_function(test), atol=0.06
    )


def test_hold_out_raises_the_cost_for_classes_that_differ_faintly():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [300, 100])
    vectors = 1 + rng.normal(0, 0.005, (400, 8))
    vectors[:, 0] += 0.1 * labels
    model = SVM(solver="primal", C="auto").fit(vectors, labels)
    assert model.C_ > 10
    assert model.score(vectors, labels) > 0.95


def test_stops_and_warns_when_out_of_steps():
    with pytest.warns(ResultWarning, match=r"not converged .*classifier.max_primal_steps=2"):
        SVM(solver="primal", max_primal_steps=2).fit(*histograms(100))


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_vectors_all_alike_give_the_commonest_class(value, device):
    vectors = torch.full((9, 20), value, device=device)
    assert (SVM(solver="primal").fit(vectors, [0, 1, 1] * 3).predict(vectors) == 1).all()


def test_the_count_alone_chooses_the_solver(monkeypatch):
    monkeypatch.setattr(svm, "MOST_DUAL", 40)
    assert SVM().fit(*histograms(40)).solver_ == "dual"
    assert SVM().fit(*histograms(41)).solver_ == "primal"
    assert SVM(solver="dual").fit(*histograms(41)).solver_ == "dual"
    assert SVM("chi2").fit(*histograms(41)).solver_ == "dual"


def test_a_warm_up_copy_solves_a_few_vectors_as_it_would_many():
    model = SVM(C=3).fit(*histograms(20))
    copy = model.for_warm_up(20_001)
    assert not hasattr(copy, "weights_")
    assert (copy.fit(*histograms(20)).solver_, copy.C_, model.solver) == ("primal", 3, "auto")
    assert model.for_warm_up(20_000).fit(*histograms(20)).solver_ == "dual"


def test_in_the_pipeline_with_every_tensor_placed_and_saved(labelled, device, tmp_path):
    images, labels = labelled
    model = gpubof.BagOfFeatures(
        vocabulary=gpubof.Vocabulary(size=16),
        classifier=SVM(solver="primal", C="auto"),
        device=device,
    )
    with torch.device("meta"):
        model = clone(model).set_params(threads=1).fit(images[:18], labels[:18])
    model.save(tmp_path / "model")
    assert gpubof.load(tmp_path / "model", device=device).score(images[18:], labels[18:]) == 1


def test_room_is_checked_before_any_vector_is_read(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2**30))
    unread = (pytest.fail("a vector was read") for _ in range(1))
    with pytest.raises(
        UserError, match=r"8.0 GiB of scratch space.* 1.0 GiB free.*TMPDIR"
    ) as caught:
        SVM().fit_batches(unread, np.arange(100_000) % 2, 21504, CPU, Context(), VectorKind())
    assert str(tmp_path) in str(caught.value)


def test_memory_for_all_classes_is_checked_before_any_vector_is_read(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 2**30)
    model, unread = SVM(solver="primal"), (pytest.fail("a vector was read") for _ in range(1))
    model.check_problem(VectorKind(), 1000, 21504, CPU)
    with pytest.raises(UserError, match=r"1.1 GiB of memory.*fewer images, classes"):
        model.fit_batches(unread, np.arange(1000) % 500, 21504, CPU, Context(), VectorKind())


@pytest.mark.parametrize(
    "encoder", [gpubof.VLAD, pytest.param(gpubof.Fisher, marks=pytest.mark.slow)]
)
def test_the_true_length_is_refused_before_any_image_is_encoded(encoder, labelled, monkeypatch):
    """The descriptors' width, and so the vectors' length, is known only after fitting the words."""
    encoding, room = encoder(pca=None, levels=0), 4 * 24 * 8 * 100
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=room))
    monkeypatch.setattr(encoder, "encode", lambda *_: pytest.fail("an image was encoded"))
    model = gpubof.BagOfFeatures(
        vocabulary=gpubof.Vocabulary(8), encoding=encoding, classifier=SVM(solver="primal")
    )
    with pytest.raises(UserError, match="scratch space"):
        model.fit(*labelled)


def test_memory_that_the_solver_needs_is_not_taken_by_the_vectors(monkeypatch):
    monkeypatch.setattr(scratch, "free_bytes", lambda device: 10_000)
    for reserved, written in [(0, 0), (3000, 4000)]:
        file = io.BytesIO()
        scratch.Scratch(file, [Dense(torch.ones(10, 100))], CPU, reserved)
        assert len(file.getvalue()) == written


def test_a_disk_that_fills_up_is_named(monkeypatch):
    class Full(io.RawIOBase):
        def writable(self):
            return True

        def tell(self):
            return 0

        def write(self, data):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(scratch, "free_bytes", lambda device: 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: io.BufferedWriter(Full()))
    with pytest.raises(UserError, match=r"No space left on device.*TMPDIR"):
        SVM(solver="primal").fit(*histograms(8, length=20))


def test_scratch_returns_every_block_within_the_room_asked_for(device, monkeypatch):
    monkeypatch.setattr(scratch, "free_bytes", lambda device: 100_000)  # one block stays in memory
    vectors = torch.from_numpy(histograms(130)[0]).to(device)
    vectors[40:80], vectors[80:120] = vectors[40:80] + 1, 0
    parts, file = blocks.KernelSpec(Normalisation()).blocks([vectors], "auto", False), io.BytesIO()
    store = scratch.Scratch(file, parts, vectors.device)
    for index in (3, 1, 0, 2):
        assert torch.equal(store[index].dense(), vectors[store.spans[index]])
    assert 0 < len(file.getvalue()) <= vectors.nbytes


KILLED = """
import sys, torch
from gpubof.classify import scratch
from gpubof.ops.gram.dense import Dense
scratch.free_bytes = lambda device: 0
with scratch.spilled([Dense(torch.ones(99, 99))], torch.device("cpu")):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's open files")
def test_a_killed_run_leaves_no_scratch_file(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    variables = environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", KILLED], env=variables, **pipes) as child:
        assert child.stdout.readline()
        held = list(Path(f"/proc/{child.pid}/fd").iterdir())
        sizes = [fd.stat().st_size for fd in held if fd.readlink().parent == tmp_path]
        child.kill()
    assert sizes == [4 * 99 * 99]
    assert not list(tmp_path.iterdir())
