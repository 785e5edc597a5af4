"""The benchmarks' harness, and the sections that need no peer."""

import os
import re
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
from support import REPOSITORY, python

BENCHMARKS = REPOSITORY / "benchmarks"


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("harness")


def test_a_race_takes_the_fastest_peer_and_checks_them_all(harness):
    peers = {"slow": harness.Timed(9, "wrong"), "fast": harness.Timed(2, "right")}
    done = harness.race(lambda: "right", peers, str.__eq__)
    assert (done.peer, done.theirs, done.agree) == ("fast", 2, False)


def test_a_process_has_its_own_peak_memory(harness):
    done = harness.process("-S", "-c", "print(len(b'x' * 2**26))")
    assert done.result == f"{2**26}\n"
    assert 64 < done.peak_mb < 128  # this process, with torch, has far more


def test_misses_are_listed_and_a_failed_section_loses_no_other(
    harness, monkeypatch, tmp_path, capsys
):
    def rows(inputs, page):
        page.table("operation", "peer", "small", "large", "huge")
        met, missed = harness.Race(0.01, "A", 0.03), harness.Race(2, "B", 3, scaled=True)
        page.races("sorting", [met, missed, harness.Race(0.004, "A", 0.002)])

    everything = import_module("everything")
    monkeypatch.setattr(everything, "use_best_blas", lambda: None)
    monkeypatch.setitem(sys.modules, "words", None)  # as if its peer were not installed
    monkeypatch.setitem(sys.modules, "encoders", SimpleNamespace(run=rows))
    assert everything.main([str(tmp_path), "--only", "words", "encoders"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert (
        "| sorting | A | 10 ms / 30 ms = 3.00× | 2 s / ≈3 s = **1.50×, missed** (B) |  |" in lines
    )
    assert [line for line in lines if line.startswith("- ")] == [
        "- sorting, large, beside B, 2 s / ≈3 s: 1.50×, for a target of 2×",
        "- words failed: ModuleNotFoundError",
    ]


def test_a_count_past_its_budget_is_a_fault(harness, capsys):
    launches, page = import_module("launches"), import_module("page").Page()

    def cost(count, syncs=0):
        return launches.Summary(count, 0, syncs, 0, 0, 0, "the costliest lines")

    launches.job_row(page, "default", "fused", cost(5000, syncs=500))
    launches.stage_row(page, "rule", "both", cost(10), cost(30))
    assert not page.faults
    launches.job_row(page, "default", "fused", cost(5000, syncs=501))
    launches.stage_row(page, "rule", "both", cost(10), cost(31))
    assert page.faults == [
        "default, fused, syncs: 501, for a budget of 500",
        "rule, both, launches: 10 → 31, for a budget of 3 times",
    ]
    assert capsys.readouterr().err.count("the costliest lines") == 2


@pytest.mark.slow
def test_small_jobs_and_every_stage_are_within_their_launch_budgets(harness, folder):
    done = python(BENCHMARKS / "everything.py", folder, "--only", "launches", "--quick")
    assert done.returncode == 0, done.stdout + done.stderr[-8000:]
    names = {line.split("|")[1].strip(" `") for line in done.stdout.splitlines() if "|" in line}
    stages = map(" ".join, import_module("launches").stage_settings())
    assert names >= {"default", "fast", "accurate", "features=cnn", "selection=iks", *stages}


@pytest.mark.slow
def test_the_gpu_section_goes_on_past_rows_that_fail_or_hang(
    harness, folder, tmp_path, monkeypatch, capsys
):
    gpu = import_module("gpu")
    for missing in ("mahotas", "imagecodecs"):  # as on a GPU machine with few packages
        (tmp_path / f"{missing}.py").write_text("raise ImportError")
    (tmp_path / "hang.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(BENCHMARKS.parent)]))
    job, encode, _, decode, sift, *_ = gpu.ROWS
    broken = sift._replace(name="broken", measure=("operation", "missing"))
    hung = sift._replace(name="hung", measure=("hang",))
    monkeypatch.setattr(gpu, "ROWS", [broken, hung, job, encode, decode, sift])

    def run_within(seconds, *arguments):
        hangs = arguments[-1] == "hang"
        return harness.run_within(
            *((0.2, tmp_path / "hang.py") if hangs else (seconds, *arguments))
        )

    monkeypatch.setattr(gpu, "run_within", run_within)
    assert import_module("everything").main([str(folder), "--only", "gpu", "--quick"]) == 1
    output = capsys.readouterr().out
    assert output.partition("## Faults")[2].strip().splitlines() == [
        "- broken failed: CalledProcessError",
        "- hung failed: TimeoutExpired",
    ]
    cells = dict(re.findall(r"^\| (.+?) \| (.+?) \|", output, re.M))
    assert cells["broken"] == cells["hung"] == "**failed**"
    assert re.search(r"\d s.*\(fused, [\d.]+%", cells[job.name])
    assert "images/s" in cells[encode.name] and "files/s" in cells[decode.name]
    assert "×" in cells[sift.name] and "verdict" in output


def test_the_gpu_section_ends_in_time_even_if_everything_hangs(harness, monkeypatch, tmp_path):
    gpu, page, limits = import_module("gpu"), import_module("page").Page(), []

    def hang(seconds, *arguments):
        limits.append(seconds)
        raise TimeoutError

    monkeypatch.setattr(gpu, "run_within", hang)
    monkeypatch.setattr(gpu, "time", SimpleNamespace(monotonic=lambda: sum(limits)))
    monkeypatch.setattr(gpu.torch.cuda, "is_available", lambda: True)
    gpu.run(import_module("inputs").Inputs(tmp_path, tmp_path), page)
    assert len(page.faults) == 1 + len(gpu.ROWS) and sum(limits) < 8 * 60
    assert limits[1:] == [row.seconds for row in gpu.ROWS]
