"""The benchmarks' harness, without any peer."""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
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
        met, missed = harness.Race(0.001, "A", 0.003), harness.Race(2, "B", 3, scaled=True)
        page.races("sorting", [met, missed, None])

    everything = import_module("everything")
    monkeypatch.setattr(everything, "use_best_blas", lambda: None)
    monkeypatch.setitem(sys.modules, "words", None)  # as if its peer were not installed
    monkeypatch.setitem(sys.modules, "encoders", SimpleNamespace(run=rows))
    assert everything.main([str(tmp_path), "--only", "words", "encoders"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert "| sorting | A | 1 ms / 3 ms = 3.00× | 2 s / ≈3 s = **1.50×, missed** (B) |  |" in lines
    assert [line for line in lines if line.startswith("- ")] == [
        "- sorting, large, beside B, 2 s / ≈3 s: 1.50×, for a target of 2×",
        "- words failed: ModuleNotFoundError",
    ]
