"""A run replaces only what a run wrote, and keeps an earlier job's files."""

import errno
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from support import RUN_FILES, SMALL, command, refusal, run, start
from written_results import contents

from gpubof.report.sweep import Sweep
from gpubof.runtime.outputs import MARK, written_in

JOB_FILES = [*RUN_FILES, ".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml"]


@pytest.fixture(scope="module")
def first(folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("first")
    run(output, f"data.root={folder}", "cache=false")
    return output


@pytest.fixture
def used(first, tmp_path):
    """A folder that holds a finished run."""
    return shutil.copytree(first, tmp_path / "used")


@pytest.mark.parametrize("name", [*JOB_FILES, "gpubof.log", "demo/bars_above/00.png", ".hydra"])
def test_another_file_in_the_way_is_named_and_nothing_is_written(tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text('{"mine": 1}')
    named = tmp_path / "out" / ("demo" if name.startswith("demo") else name)
    assert f"{named} is in the way" in refusal(tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b'{"mine": 1}'}


def test_a_sweep_spares_another_applications_settings(tmp_path):
    (tmp_path / "multirun.yaml").write_text("mine: 1")
    done = command("-m", f"hydra.sweep.dir={tmp_path}", "seed=0,1")
    assert done.returncode == 1 and "multirun.yaml is in the way" in done.stderr
    assert contents(tmp_path) == {"multirun.yaml": b"mine: 1"}


def test_the_same_job_again_replaces_its_files_and_no_others(used, folder):
    mine = {".thesis.pdf.part": b"1", "failure.json": b"2", "earlier/1": b"3"}
    (used / "earlier").mkdir()
    for name, content in mine.items():
        (used / name).write_bytes(content)
    before = contents(used)
    run(used, f"data.root={folder}", "cache=false", "classifier.C=10")
    assert contents(used).keys() == before.keys()
    assert contents(used).items() >= mine.items()
    assert (used / "result.json").read_bytes() != before["result.json"]

    (used / "split.csv").write_text("my own split")
    assert "split.csv is in the way" in refusal(used, f"data.root={folder}", "cache=false")


def test_another_job_moves_the_earlier_one_and_its_report(used, folder):
    assert command("report", used).returncode == 0
    (used / "notes.txt").write_text("mine")
    before = {name: data for name, data in contents(used).items() if not name.startswith(MARK)}
    done = command(f"hydra.run.dir={used}", f"data.root={folder}", *SMALL, "seed=1")
    assert f"moved the earlier job's files to {used}/earlier/1" in done.stdout
    del before["notes.txt"]
    assert contents(used / "earlier/1").items() >= before.items()
    assert written_in(used) == {*JOB_FILES, "gpubof.log", "earlier/1"}
    visible = {path.name for path in used.glob("[!.]*")}
    assert visible == {*RUN_FILES, "gpubof.log", "earlier", "notes.txt"}
    assert "seed=1" in (used / ".hydra/overrides.yaml").read_text()
    assert (used / "gpubof.log").read_text().count("mean per class") == 1
    for place, seed in ((used, "1"), (used / "earlier/1", "0")):
        assert [job.settings["seed"] for job in Sweep.read(place).runs] == [seed]

    run(used, f"data.root={folder}", "seed=2")
    assert json.loads((used / "earlier/2/result.json").read_text())["config"]["seed"] == 1


def test_a_job_that_fails_moves_nothing(used, folder):
    before = contents(used)
    assert "distinct" in refusal(used, f"data.root={folder}", "vocabulary.size=9000")
    assert all((used / name).read_bytes() == before[name] for name in JOB_FILES)
    assert not (used / "earlier").exists()


@pytest.mark.parametrize("damaged", [f"{MARK}/files.json", "result.json"])
def test_files_that_cannot_be_checked_are_kept_even_by_the_same_job(used, folder, damaged):
    (used / damaged).write_text("")
    before = contents(used)
    run(used, f"data.root={folder}", "cache=false")
    assert all((used / "earlier/1" / name).read_bytes() == before[name] for name in JOB_FILES)


def test_an_earlier_releases_job_that_lost_its_result_is_kept_too(used, folder):
    shutil.rmtree(used / MARK)
    (used / "result.json").unlink()
    model = (used / "model.safetensors").read_bytes()
    run(used, f"data.root={folder}", "seed=1")
    assert (used / "earlier/1/model.safetensors").read_bytes() == model


@pytest.mark.parametrize(
    ("writer", "name"),
    [("pathlib.Path.write_bytes", "model.safetensors"), ("csv.writer", "predictions.csv")],
)
def test_a_full_disk_is_named_and_leaves_the_earlier_job(used, folder, monkeypatch, writer, name):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(used)
    monkeypatch.setattr(writer, full)
    assert f"{used / name}: No space left" in refusal(used, f"data.root={folder}", "seed=5")
    assert contents(used).keys() == before.keys()
    assert all((used / name).read_bytes() == before[name] for name in JOB_FILES)


def test_a_folder_in_use_refuses_a_run_and_a_report_but_a_sweeps_job_waits(used, folder):
    lock, before = FileLock(used / MARK / "lock"), contents(used)
    with ThreadPoolExecutor(1) as other_command:
        other_command.submit(lock.acquire).result()
        assert f"{used} is in use" in refusal(used, f"data.root={folder}")
        assert f"{used} is in use" in command("report", used).stderr
        assert contents(used) == before
        waited = other_command.submit(time.sleep, 1)
        other_command.submit(lock.release)
        sweep = "-m", f"hydra.sweep.dir={used.parent}", f"data.root={folder}", "cache=false"
        assert "finished earlier" in command(*sweep, *SMALL).stdout and waited.done()


@pytest.mark.slow
def test_runs_started_together_lose_nothing(folder, tmp_path):
    settings = f"hydra.run.dir={tmp_path}/out", f"data.root={folder}", *SMALL
    runs = [start("-m", "gpubof", *settings, f"seed={seed}") for seed in range(3)]
    outputs = [process.communicate(timeout=300)[0] for process in runs]
    succeeded = {seed for seed, process in enumerate(runs) if process.returncode == 0}
    assert succeeded and sum("is in use" in output for output in outputs) == 3 - len(succeeded)
    results = (tmp_path / "out").rglob("result.json")
    assert {json.loads(path.read_text())["config"]["seed"] for path in results} == succeeded
