"""The benchmarks' shortcuts and scaling, against straight counts, and their rows for a GPU."""

import sys

import pytest
import torch
from pretend_cuda import counting, with_shortcuts
from support import REPOSITORY, images_of, picture, write_folder

from gpubof import IKS, SVM, VLAD, BagOfFeatures, DenseSIFT, Vocabulary

sys.path.append(str(REPOSITORY / "benchmarks"))
import counted
import gpu
import gpu_measures
from inputs import Inputs


@pytest.mark.parametrize(
    "stages",
    [
        {"features": DenseSIFT(scales=[1.0, 0.7]), "encoding": VLAD(pca=16, neighbours=2)},
        {"selection": IKS(), "classifier": SVM("chi2")},
    ],
    ids=["VLAD", "IKS"],
)
def test_shortcuts_change_no_count(stages, backend, labelled):
    images, labels = images_of([picture("blobs", seed) for seed in range(12)], "cuda"), labelled[1]
    model = BagOfFeatures(
        **stages, vocabulary=Vocabulary(16, iterations=1), backend=backend, threads=1
    )
    model.fit(images, labels[:12]).predict(images)  # whatever a process prepares once
    with counting() as straight:
        expected = torch.from_numpy(model.fit(images, labels[:12]).decision_function(images))
    with with_shortcuts(backend), counting() as quick:
        model.set_params(backend="fused").fit(images, labels[:12])
        scores = torch.from_numpy(model.decision_function(images))
    assert quick.total.launches == pytest.approx(straight.total.launches, abs=5)
    assert quick.total.syncs == pytest.approx(straight.total.syncs, abs=2)
    assert quick.total.triton == straight.total.triton
    torch.testing.assert_close(scores, expected, atol=0.05, rtol=0)


def test_an_estimate_is_a_little_over_a_straight_count(tmp_path, monkeypatch):
    from gpubof.data import batches

    monkeypatch.setattr(batches, "_GPU_PIXELS", 1 << 17)
    split = Inputs(write_folder(tmp_path / "pictures", 40), tmp_path).split(16)
    settings = ["vocabulary.size=16", "vocabulary.iterations=3", "threads=1"]
    batch = counted.images_in_a_batch(split.train)
    assert 4 < batch < len(split.train) / 3
    for backend, estimate in counted.estimate_job(split, settings, batch).items():
        (folder := tmp_path / backend).mkdir()
        straight = counted.run_job(split, [*settings, f"backend={backend}"], folder).total
        assert straight.launches <= estimate.total.launches <= 1.5 * straight.launches
        assert straight.syncs <= estimate.total.syncs <= 1.5 * straight.syncs


@pytest.mark.parametrize("name", gpu.OPERATIONS)
def test_an_operation_of_the_gpu_section(name, folder, tmp_path):
    with counting() as counts:
        figures = gpu_measures.operation(Inputs(folder, tmp_path, quick=True), "cuda", name)
    assert figures["agree"]
    assert any(line.startswith(f"ops/{name}/cuda.py") for line in counts.lines)


def test_the_gpu_section_has_every_triton_kernel():
    kernels = (REPOSITORY / "gpubof/ops").glob("*/cuda.py")
    assert {file.parent.name for file in kernels} == set(gpu.OPERATIONS)


def test_the_warm_encode_of_the_gpu_section(folder, tmp_path):
    with counting() as counts:
        assert gpu_measures.encode(Inputs(folder, tmp_path, quick=True), "cuda")["rate"] > 0
    assert counts.total.triton > 0
