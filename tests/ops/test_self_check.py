"""The self-check: its verdicts on broken kernels, their storage, and what jobs make of them."""

import io
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import REPOSITORY, SMALL, command, python, rows_of, run

from gpubof import UserError
from gpubof.ops import dispatch, faiss_search, self_check
from gpubof.ops.common.tuning import tuned
from gpubof.ops.self_check import supervisor, worker
from gpubof.ops.self_check.check import Verdict
from gpubof.ops.word_search import word_search
from gpubof.runtime import gpus

GPU, TRITON = torch.device("cuda", 0), self_check.operations_with("cuda")


def test_every_triton_kernel_has_a_check():
    assert len(TRITON) >= 6 and set(TRITON) <= set(self_check.operations_with("check"))


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A GPU whose checks only note that they ran, and give the verdicts that a test sets."""
    state = SimpleNamespace(name="H100", driver="580", verdicts={}, checked=[])

    def run_checks(device, names):
        state.checked += names
        time.sleep(0.02)
        return {name: state.verdicts.get(name, Verdict("passed", tuning=1)) for name in names}

    monkeypatch.setenv("GPUBOF_CACHE", str(tmp_path / "own"))
    monkeypatch.setattr(self_check, "run_checks", run_checks)
    monkeypatch.setattr(self_check, "known", {})
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: state.name)
    monkeypatch.setattr(gpus, "driver_name", lambda: state.driver)
    monkeypatch.setattr(dispatch, "triton_obstacle", lambda device: None)
    gpus.say_once.cache_clear()
    return state


def checked_by_a_new_job(gpu):
    self_check.known.clear()
    gpu.checked = []
    dispatch.resolve_backend("auto", GPU)
    return tuple(gpu.checked)


def test_verdicts_and_block_sizes_are_kept_for_one_setup(gpu, monkeypatch):
    assert checked_by_a_new_job(gpu) == TRITON
    assert checked_by_a_new_job(gpu) == ()
    assert tuned("sift", GPU, "abc") == "b"
    changes = [
        (gpu, "name", "A100"),
        (gpu, "driver", "590"),
        (torch, "__version__", "9.0"),
        (self_check, "version", lambda package: "9.0"),
        (self_check, "source_digest", lambda: "edited"),
    ]
    for change in changes:
        monkeypatch.setattr(*change)
        assert checked_by_a_new_job(gpu) == TRITON


def test_jobs_that_start_together_check_once(gpu):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: self_check.verdicts(GPU), range(8)))
    assert tuple(gpu.checked) == TRITON and all(one == found[0] for one in found)


def test_an_interrupted_check_is_made_again(gpu):
    gpu.verdicts = {"gram": Verdict("unchecked", "busy"), "sift": Verdict("hung", "it hung")}
    checked_by_a_new_job(gpu)
    assert checked_by_a_new_job(gpu) == ("gram",)


@pytest.mark.parametrize("damage", ["", "[]", '{"sift": 1}', '{"sift": {"colour": 1}}'])
def test_a_damaged_record_is_made_again(gpu, tmp_path, damage):
    checked_by_a_new_job(gpu)
    next(tmp_path.glob("own/self-checks/*.json")).write_text(damage)
    assert checked_by_a_new_job(gpu) == TRITON


def test_an_unwritable_cache_stops_nothing(gpu, tmp_path):
    (tmp_path / "own").write_text("a file is in the way")
    assert checked_by_a_new_job(gpu) == checked_by_a_new_job(gpu) == TRITON


def test_only_the_failed_operation_falls_back(gpu, caplog):
    gpu.verdicts = {"resize": Verdict("wrong", "it gave a wrong answer")}
    backend = dispatch.resolve_backend("auto", GPU)
    assert (backend.name, list(backend.fallbacks)) == ("fused", ["resize"])
    chosen = [dispatch.choose_kernel(n, GPU, backend.setting) for n in ("resize", "sift", "surf")]
    assert chosen == ["reference", "cuda", "reference"]
    assert sum("resize runs as library" in line for line in caplog.messages) == 1
    with pytest.raises(UserError, match=r"fused resize failed .* it gave a wrong answer"):
        dispatch.resolve_backend("fused", GPU)


def test_nothing_falls_back_on_a_wrong_reference(gpu):
    gpu.verdicts = {"sift": Verdict("wrong", "it is wrong", reference_failure="so is this")}
    with pytest.raises(UserError, match="Use device=cpu"):
        dispatch.resolve_backend("auto", GPU)


@pytest.mark.parametrize(("sees", "status"), [(0, "passed"), (1, "wrong"), (1, "passed")])
def test_faiss_serves_only_where_it_passed(gpu, monkeypatch, sees, status):
    monkeypatch.setattr("faiss.get_num_gpus", lambda: sees)
    gpu.verdicts = {self_check.FAISS: Verdict(status, "ties differ" * (status == "wrong"))}
    assert self_check.faiss_serves(GPU) == (sees and status == "passed")
    assert gpu.checked == [self_check.FAISS] * sees


def test_faiss_reads_and_writes_the_tensors_own_memory(monkeypatch):
    """FAISS's search on the CPU stands in for the one on the GPU, at the same addresses."""
    import faiss

    def knn_gpu(resources, queries, words, k, distances, indices, device):
        sizes, pointers = (words.shape[1], len(queries), len(words), k), (distances, indices)
        inputs, outputs = map(faiss.swig_ptr, (queries, words)), map(faiss.swig_ptr, pointers)
        faiss.knn_L2sqr(*inputs, *sizes, *outputs)

    resources = SimpleNamespace(setDefaultStream=lambda *_: None)
    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu, raising=False)
    monkeypatch.setattr(faiss, "cast_integer_to_cudastream_t", int, raising=False)
    monkeypatch.setattr(faiss_search, "_resources", lambda device: resources)
    monkeypatch.setattr(faiss_search, "_ROWS", 64)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    values = torch.tensor(np.random.default_rng(0).integers(0, 256, (230, 40), np.uint8))
    for k in (1, 3):
        found = faiss_search.FaissSearch(values[200:])(values[:200], k)
        assert all(map(torch.equal, found, word_search(values[200:], "fused")(values[:200], k)))


def test_a_worker_that_cannot_start_blames_no_kernel(monkeypatch):
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    found = supervisor.run_checks(torch.device("cpu"), ["sift", "gram"])
    assert [verdict.status for verdict in found.values()] == ["unchecked"] * 2


@pytest.mark.slow
def test_a_gpu_that_cannot_start_blames_no_kernel():
    [verdict] = supervisor.run_checks(torch.device("cuda", 63), ["sift"]).values()
    assert verdict.status == "unchecked" and "Error (" in verdict.failure


@pytest.mark.parametrize(
    ("failing", "error", "status"),
    [
        ("neither", None, "passed"),
        ("fused", ValueError(), "crashed"),
        ("fused", OSError("the disk is full"), "unchecked"),
        ("fused", MemoryError(), "unchecked"),
        ("library", ImportError(), "unchecked"),
    ],
)
def test_only_a_kernels_own_error_counts_against_it(failing, error, status, monkeypatch):
    from gpubof.ops.resize import check

    def run(*arguments):
        if arguments[-1] == failing:
            raise error
        return (torch.zeros(len(arguments) - 1),)

    monkeypatch.setattr(check, "CHECK", replace(check.CHECK, run=run, workload=lambda *_: ()))
    monkeypatch.setattr(worker.faulthandler, "dump_traceback_later", lambda *_, exit: None)
    worker._Examination("resize", torch.device("cpu"), report := io.StringIO(), 90).run()
    assert json.loads(report.getvalue().splitlines()[-1])[1][0] == status


BREAKS = {
    "gram": ('TERM == "minimum":', 'TERM = = "minimum":'),
    "iterative_selection": ("first += BLOCK", "first += 0"),
    "residuals": ("tl.load(cells + rows,", "tl.load(cells + (1 << 43) + rows,"),
    "word_search": ("(key | (TILE - 1)) < (best", "(key | (TILE - 1)) <= (best"),  # ties only
}


@pytest.fixture
def broken(tmp_path):
    """Runs the command from a copy of the package in which four Triton kernels are broken."""
    pytest.importorskip("triton")
    for part in ("gpubof", "conf"):
        shutil.copytree(REPOSITORY / part, tmp_path / part)
    for name, (right, wrong) in BREAKS.items():
        source = (file := tmp_path / f"gpubof/ops/{name}/cuda.py").read_text()
        assert right in source
        file.write_text(source.replace(right, wrong))
    return tmp_path


@pytest.mark.slow
def test_kernels_that_are_wrong_crash_or_hang(broken, folder, tmp_path):
    script = f"""
import sys
from gpubof.cli.main import main
from gpubof.ops.self_check import supervisor
supervisor.STEP_SECONDS = 20
run = ["data.root={folder}", "device=cpu", "selection=iks", "encoding=vlad", "features.step=8",
       "features.cell=4", "split.train=2", "split.test=1", *{SMALL}, "hydra.run.dir=out",
       "threads=1"]
for arguments in (["doctor", "--device", "cpu"], run, [*run, "backend=fused"]):
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as stop:
        print("status", stop.code)
"""
    done = python("-c", script, cwd=broken, TRITON_INTERPRET="1", GPUBOF_INTERPRET="1")
    doctor, job, _ = done.stdout.split("\nstatus ", 2)
    assert [line for line in done.stdout.splitlines() if line.startswith("status")] == [
        "status 1",
        "status 0",
        "status 1",
    ], done.stdout + done.stderr
    rows = [line.split() for line in doctor.splitlines() if line.partition(" ")[0] in TRITON]
    assert {row[0]: row[1] for row in rows} == {
        "gram": "crashed",
        "iterative_selection": "hung",
        "residuals": "crashed",
        "resize": "passed",
        "sift": "passed",
        "word_search": "wrong",
    }
    assert "SyntaxError" in doctor and "SIGSEGV" in doctor
    assert job.count(" runs as library") == len(BREAKS)
    assert "gpubof: error: the fused gram failed its self-check" in done.stderr
    result = json.loads((broken / "out/result.json").read_text())
    assert (result["backend"], result["fallbacks"]) == ("fused", sorted(BREAKS))
    assert result["accuracy"] == 1


@pytest.mark.slow
def test_the_triton_kernels_pass_and_give_the_cpus_predictions(folder, tmp_path):
    pytest.importorskip("triton")
    settings = f"data.root={folder}", "device=cpu", "experiment=accurate", "selection=iks"
    settings += "features.scales=[0.5]", "features.cell=4", "split.train=2", "split.test=1"
    settings += ("threads=1",)  # Triton's interpreter keeps its state in globals
    done = python(
        "-m", "gpubof", *settings, *SMALL, "backend=fused", f"hydra.run.dir={tmp_path}/triton",
        TRITON_INTERPRET="1", GPUBOF_INTERPRET="1",
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    run(tmp_path / "numba", *settings, "cache=false")
    triton, numba = (rows_of(tmp_path / name / "predictions.csv") for name in ("triton", "numba"))
    assert [row["predicted"] for row in triton] == [row["predicted"] for row in numba]
    scores = [[float(row["score"]) for row in rows] for rows in (triton, numba)]
    np.testing.assert_allclose(*scores, atol=0.05)


@pytest.mark.slow
def test_the_doctor_passes_this_machine(device):
    done = command("doctor", "--device", device)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = {line.split()[0] for line in done.stdout.splitlines() if " passed " in line}
    assert passed >= set(TRITON) and torch.__version__ in done.stdout
