"""A report replaces and deletes only what an earlier report wrote."""

import errno
import os
import re

import pytest
from matplotlib.figure import Figure
from support import command
from written_results import contents, write_result

from gpubof.runtime.outputs import MARK, is_marked, written_in


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """One job, whose plots are left blank to save time."""
    for name in ("accuracy_against_time", "stage_times", "per_class_rates"):
        monkeypatch.setattr(f"gpubof.report.plots.{name}", lambda *_: Figure((1, 1), layout="none"))
    write_result(tmp_path / "sweep/0")
    return tmp_path / "sweep"


@pytest.mark.parametrize("name", ["results.tex", "report.html", "plots/per_class.pdf", "plots"])
def test_another_file_in_the_way_is_named_and_nothing_is_written(sweep, tmp_path, name):
    mine = tmp_path / "paper" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    done = command("report", sweep, "-o", tmp_path / "paper")
    assert done.returncode == 1 and f"{mine} is in the way" in done.stderr
    assert contents(tmp_path / "paper") == {name: b"mine"}


def test_only_our_outdated_files_go_and_an_edited_one_is_not_ours(sweep, tmp_path):
    paper = tmp_path / "paper"
    (paper / "plots").mkdir(parents=True)
    (paper / "plots/speedup.pdf").write_text("mine")
    assert command("report", sweep, "-o", paper).returncode == 0
    visible = {name for name in contents(paper) if not name.startswith(MARK)}
    assert is_marked(paper) and written_in(paper) == visible - {"plots/speedup.pdf"}

    (paper / "plots/per_class.png").write_text("retouched")
    write_result(tmp_path / "failed", status="failed")  # whose report has no plots
    assert command("report", tmp_path / "failed", "-o", paper).returncode == 0
    assert contents(paper / "plots") == {"speedup.pdf": b"mine", "per_class.png": b"retouched"}

    (paper / "results.tex").write_text("edited")
    assert "results.tex is in the way" in command("report", sweep, "-o", paper).stderr


def test_a_report_from_before_the_list_of_files_is_kept(sweep):
    command("report", sweep)
    (sweep / MARK / "files.json").unlink()
    (sweep / "results.md").write_text("edited")
    before = {name for name in contents(sweep) if not name.startswith((MARK, "0"))}
    assert f"moved the earlier report to {sweep}/earlier/1" in command("report", sweep).stderr
    assert written_in(sweep / "earlier/1") == before
    assert (sweep / "earlier/1/results.md").read_text() == "edited"
    done = command("report", sweep)
    assert done.returncode == 0 and not re.search("moved|unfinished", done.stdout + done.stderr)


def test_a_full_disk_is_named_and_leaves_the_earlier_report(sweep, monkeypatch):
    command("report", sweep)
    before = contents(sweep)

    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("gpubof.runtime.files.write_rows", full)
    assert f"{sweep}/results.csv: No space left" in command("report", sweep).stderr
    assert contents(sweep) == before
