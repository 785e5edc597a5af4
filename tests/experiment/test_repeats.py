"""A job that was done before is answered without torch, and only while nothing has changed."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from support import SMALL, command, python, results_of, run, texture

from gpubof.cache.store import Store
from gpubof.cli import decoding_early
from gpubof.cli.settings import compose
from gpubof.experiment import receipts, repeats
from gpubof.experiment.settings import CONFIG_FOLDER
from gpubof.runtime import gpus

FILES = "model.safetensors", "predictions.csv", "split.csv"
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from gpubof.cli.main import console
console()
"""


@pytest.fixture
def root(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "data")


@pytest.fixture
def is_repeated(root, tmp_path):
    """Runs a job into a new folder, and says whether all of it came from the cache."""

    def attempt(*overrides):
        output = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        return "classify" in run(output, f"data.root={root}", "device=cpu", *overrides)["cached"]

    return attempt


def repaint(path):
    """Other pixels, with the same size and time of modification."""
    before = path.stat()
    Image.fromarray(texture(20, 20, 5)).save(path)
    path.write_bytes(path.read_bytes().ljust(before.st_size, b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_repeat_has_all_the_files_and_none_of_the_times(is_repeated, root, tmp_path):
    assert [is_repeated(), is_repeated()] == [False, True]
    first, again = tmp_path / "run0", tmp_path / "run1"
    assert {path.relative_to(first) for path in first.rglob("*")} == {
        path.relative_to(again) for path in again.rglob("*")
    }
    assert all((first / name).read_bytes() == (again / name).read_bytes() for name in FILES)
    old, new = (json.loads((one / "result.json").read_text()) for one in (first, again))
    differing = {key for key in old | new if old[key] != new[key]}
    assert differing <= {"seconds", "warm_up_seconds", "cached", "peak_memory_mb"}
    assert {name for name, spent in new["seconds"].items() if spent} == {"decode", "total"}
    assert set(new["cached"]) == new["seconds"].keys() - {"total"}
    repaint(min((root / "bars").iterdir()))
    assert not is_repeated()


@pytest.mark.slow
def test_every_change_to_the_data_set_is_noticed(is_repeated, root):
    one, two, three, *_ = sorted((root / "bars").iterdir())
    is_repeated()
    for change in (
        lambda: one.rename(root / "blobs/moved.png"),
        two.unlink,
        lambda: Image.fromarray(texture(60, 60, 9)).save(root / "checks/new.png"),
        lambda: three.write_bytes(b"no picture"),
    ):
        change()
        assert [is_repeated(), is_repeated()] == [False, True]


@pytest.mark.slow
def test_a_table_and_an_encoder_count_by_their_contents(is_repeated, root, tmp_path):
    table, encoder = tmp_path / "labels.csv", tmp_path / "encoder.safetensors"
    rows = [f"{path.relative_to(root)},{path.parent.name}\n" for path in sorted(root.glob("*/*"))]
    for text in ("".join(rows), "".join(rows).replace(",bars", ",blobs", 1)):
        table.write_text(f"path,label\n{text}")
        assert [is_repeated(f"data.labels={table}") for _ in range(2)] == [False, True]
    for earlier in ("run0", "run2"):
        shutil.copy(tmp_path / earlier / "model.safetensors", encoder)
        said = [
            command(f"data.root={root}", f"encoder={encoder}", f"hydra.run.dir={tmp_path}/out")
            for _ in range(2)
        ]
        assert ["done before" in done.stdout for done in said] == [False, True]


@pytest.mark.slow
def test_files_beside_the_pictures_are_read_again_even_by_an_encoder(root, tmp_path):
    def predictions(seed, *settings):
        random = np.random.default_rng(seed)
        for path in sorted(root.glob("*/*.png")):
            arrays = {"descriptors": random.random((30, 8)), "positions": random.random((30, 2))}
            np.savez(f"{path}.npz", **arrays, size=[1, 1])
        output = tmp_path / f"run{seed}"
        done = command(f"data.root={root}", f"hydra.run.dir={output}", *settings)
        assert done.returncode == 0, done.stderr
        return (output / "predictions.csv").read_text()

    own = "features=sidecar", *SMALL
    borrowed = f"encoder={tmp_path}/run0/model.safetensors"
    assert predictions(0, *own) != predictions(1, *own)
    assert predictions(2, borrowed) != predictions(3, borrowed)


@pytest.mark.skipif(sys.platform != "linux", reason="a pipe has a path on Linux")
def test_a_table_in_a_pipe_is_left_for_the_job_to_read(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding_early, "_FEWEST_PICTURES", 1)
    monkeypatch.setattr(decoding_early, "allowed_cores", lambda: 2)
    monkeypatch.setattr(decoding_early, "head_start", lambda *given: "started")
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    settings = compose([f"data.root={folder}"])
    monkeypatch.delitem(sys.modules, "torch")
    for name, is_read in (("file", True), ("pipe", False)):
        settings["data"]["labels"] = str(tmp_path / name)
        assert bool(receipts.job_key(settings)) == is_read
        assert (decoding_early.decoding_early(settings) == "started") == is_read


@pytest.mark.slow
def test_another_installation_or_setting_runs_the_job(is_repeated, tmp_path, monkeypatch):
    is_repeated()
    for setting in ("backend=library", "device=auto", "classifier.C=3", "cache=false"):
        assert not is_repeated(setting), setting
    (tmp_path / "packages/torch-99.0.dist-info").mkdir(parents=True)
    for change in (
        lambda: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7"),
        lambda: monkeypatch.syspath_prepend(tmp_path / "packages"),
        lambda: monkeypatch.setattr(receipts, "own_code", lambda: ["edited"]),
        lambda: monkeypatch.setattr(receipts, "_hardware", lambda: ["another processor"]),
    ):
        change()
        receipts._installation.cache_clear()
        assert not is_repeated()
    assert is_repeated()
    receipts._installation.cache_clear()


def test_a_users_stage_has_no_key_at_any_depth():
    def key(rule):
        chain = {"_target_": "gpubof.Chain", "rules": [{"_target_": rule}]}
        return receipts.job_key({"data": {}, "split": {}, "selection": chain})

    assert key("gpubof.IKS") and key("mine.Rule") is None


def test_a_job_that_met_an_obstacle_is_not_kept(monkeypatch):
    result = {"device": "cpu", "backend": "fused", "fallbacks": []}
    result["config"] = {"device": "auto", "backend": "auto"}
    monkeypatch.setattr(gpus, "offered_cuda", lambda: None)
    assert not repeats._fell_back(result)
    assert repeats._fell_back(result | {"backend": "library"})
    assert repeats._fell_back(result | {"fallbacks": ["sift"]})
    monkeypatch.setattr(gpus, "offered_cuda", lambda: (13, 0))
    assert repeats._fell_back(result)


@pytest.mark.slow
def test_a_repeat_does_not_write_over_its_own_split_file(is_repeated, root, tmp_path):
    is_repeated()
    split = f"split.file={tmp_path}/run0/split.csv"
    assert [is_repeated(split), is_repeated(split)] == [False, True]
    done = command(
        *SMALL, f"data.root={root}", "device=cpu", split, f"hydra.run.dir={tmp_path}/run0"
    )
    assert "would write over its split.file" in done.stderr


@pytest.mark.slow
def test_a_sweep_notices_changed_pictures_and_damaged_receipts(root, tmp_path):
    def kept():
        settings = f"data.root={root}", f"hydra.sweep.dir={tmp_path}/sweep", "cache=false"
        done = command("-m", *SMALL, *settings, "classifier.C=1,2")
        assert done.returncode == 0, done.stderr
        return done.stdout.count("left as it is")

    assert [kept(), kept()] == [0, 2]
    assert list(Store().entries()) == []
    damaged = [*tmp_path.glob("sweep/*/.gpubof/receipt.json")]
    for file, text in zip(damaged, ("{", "[]"), strict=True):
        file.write_text(text)
    assert kept() == 2
    repaint(min((root / "bars").iterdir()))
    assert [kept(), kept()] == [0, 2]


@pytest.mark.slow
def test_only_the_very_same_sweep_is_answered_without_hydra(root, tmp_path, monkeypatch):
    def launches(*overrides):
        done = command("-m", *SMALL, f"data.root={root}", f"hydra.sweep.dir={sweep}", *overrides)
        assert done.returncode == 0, done.stderr
        tables.append(done.stdout.partition("\n\n")[2])
        return "Launching" in done.stdout

    sweep, tables, both = tmp_path / "sweep", [], "classifier.C=1,2"
    assert [launches(both), launches(both)] == [True, False]
    assert "classifier.C" in tables[0] and tables[0] == tables[1]
    assert [launches("classifier.C=2,1"), launches(both), launches(both)] == [True, True, False]
    next(sweep.glob("*/predictions.csv")).unlink()
    assert [launches(both), launches(both)] == [True, False]
    shutil.rmtree(next(sweep.glob("seed*")))
    assert launches(both) and len(results_of(sweep)) == 2
    for value in "34":
        monkeypatch.setenv("COST", value)
        assert launches("classifier.C='${oc.decode:${oc.env:COST}}'")
    assert len(results_of(sweep)) == 4
    mine = os.path.relpath(tmp_path / "mine", CONFIG_FOLDER / "experiment")
    for value in "56":
        (tmp_path / "mine.yaml").write_text(f"# @package _global_\nclassifier: {{C: {value}}}")
        assert launches(f"experiment={mine}")
    assert len(results_of(sweep)) == 6


@pytest.mark.slow
def test_the_demo_and_a_sweep_are_repeated_without_torch(tmp_path):
    sweep = "-m", *SMALL, "classifier.C=1,2"
    done = python("-m", "gpubof", *sweep, "hydra.sweep.dir=first", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    before = results_of(tmp_path / "first")
    for arguments in (
        (*sweep, "hydra.sweep.dir=first"),
        (*sweep, "hydra.sweep.dir=second"),
        (*SMALL, "classifier.C=1", "hydra.run.dir=alone"),
    ):
        done = python("-c", WITHOUT_TORCH, *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert results_of(tmp_path / "first") == before
    assert results_of(tmp_path / "second").keys() == before.keys()
    alone = json.loads((tmp_path / "alone/result.json").read_text())
    assert "job_number" not in alone and alone["data"]["root"] == str(tmp_path / "alone/demo")
    assert len(list(tmp_path.glob("alone/demo/*/*.png"))) == 180
