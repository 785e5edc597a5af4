"""Sweeps: failing, resuming, launchers, and every experiment that ships."""

import json
import os
import random
import re
import shutil
import signal
import time
from unittest.mock import Mock

import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf
from PIL import Image
from support import (
    REPOSITORY,
    RUN_FILES,
    SMALL,
    command,
    python,
    results_of,
    start,
    texture,
    wait_for,
)
from written_results import write_result

from gpubof import UserError
from gpubof.cli.settings import build_job, compose
from gpubof.experiment.results import read_result
from gpubof.report.sweep import Sweep
from gpubof.runtime.threads import allowed_cores

EXPERIMENTS = sorted(file.stem for file in (REPOSITORY / "conf/experiment").glob("*.yaml"))


def sweep(output, root, *overrides):
    return ["-m", f"hydra.sweep.dir={output}", f"data.root={root}", *SMALL, *overrides]


def predictions(output):
    return {path.parent.name: path.read_text() for path in output.glob("*/predictions.csv")}


def stamps(output):
    return {
        path: path.stat().st_mtime_ns for name in RUN_FILES for path in output.glob(f"*/{name}")
    }


def test_a_failed_job_is_a_row_and_the_others_go_on(folder, tmp_path):
    done = command(*sweep(tmp_path, folder, "features.step=0,6,8"))
    assert done.returncode == 1
    assert "Traceback" not in done.stdout + done.stderr
    by_step = {r["config"]["features"]["step"]: r for r in results_of(tmp_path).values()}
    assert {step: r["status"] for step, r in by_step.items()} == {0: "failed", 6: "ok", 8: "ok"}
    assert by_step[0]["error"] in done.stdout.rpartition("accuracy %")[2]


@pytest.mark.slow
def test_running_again_does_only_the_rest(folder, tmp_path):
    assert command(*sweep(tmp_path, folder, "seed=0,1", "selection=iks")).returncode == 0
    before = stamps(tmp_path)
    again = "selection=iks", "selection.threshold=0.5,0.6", "seed=1,0"
    assert command(*sweep(tmp_path, folder, *again)).returncode == 0
    assert len(results_of(tmp_path)) == 4
    assert len(before) == 8
    assert before.items() <= stamps(tmp_path).items()


def test_jobs_are_found_by_their_settings_and_not_by_their_folders(folder, tmp_path):
    command(*sweep(tmp_path, folder, "seed=0,1"))
    finished, killed = sorted(tmp_path.glob("seed*"))
    (tmp_path / "moved").mkdir()
    finished, killed = finished.rename(tmp_path / "moved/a"), killed.rename(tmp_path / "b")
    result = json.loads((finished / "result.json").read_text())
    del result["config"]["features"]["root"], result["config"]["split"]["scored"]
    (finished / "result.json").write_text(text := json.dumps(result))
    (killed / "result.json").unlink()
    done = command(*sweep(tmp_path, folder, "seed=1,0"))
    assert (done.returncode, done.stdout.count("finished earlier")) == (0, 1)
    assert {path.parent for path in tmp_path.rglob("result.json")} == {finished, killed}
    assert (finished / "result.json").read_text() == text
    assert [len(row.runs) for row in Sweep.read(tmp_path).rows] == [2]


def test_a_sweep_reads_its_folder_once_to_find_its_jobs(tmp_path, monkeypatch):
    for seed in range(20):
        write_result(tmp_path / str(seed), {"seed": seed})
    monkeypatch.setattr("gpubof.cli.sweeps.read_result", read := Mock(wraps=read_result))
    command("-m", f"hydra.sweep.dir={tmp_path}", "threads=0,-1,-2")
    assert read.call_count == 20


@pytest.mark.slow
def test_a_job_whose_images_changed_is_not_finished(folder, tmp_path):
    root, out = shutil.copytree(folder, tmp_path / "a, b"), tmp_path / "out"
    command(*sweep(out, root))
    Image.fromarray(texture(80, 80)).save(root / "bars/0.png")
    command(*sweep(out, root))
    command(*sweep(tmp_path / "fresh", root))
    assert len(predictions(out)) == 1
    assert predictions(out) == predictions(tmp_path / "fresh")


@pytest.mark.slow
def test_a_job_that_fails_only_when_run_again_is_a_failed_row(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root, out = shutil.copytree(folder, tmp_path / "data"), tmp_path / "linear"
    command(*sweep(out, root, "split.train=7", "classifier.C=1"))
    before = stamps(out)
    (root / "bars/0.png").rename("away.png")
    done = command(*sweep(out, root, "split.train=7", "classifier.C=1"))
    assert "class bars has 7 images" in done.stdout.rpartition("accuracy %")[2]
    (tmp_path / "away.png").rename(root / "bars/0.png")
    done = command(*sweep(out, f"{root}/", "split.train=7", "classifier.C=1.0"))
    assert "failed" not in done.stdout
    assert stamps(out) == before


@pytest.mark.slow
def test_a_sweep_killed_at_random_moments_ends_like_an_unbroken_one(folder, tmp_path):
    grid, broken, rng = ["seed=0,1,2,3", "classifier.C=1,10"], tmp_path / "broken", random.Random(0)
    for _ in range(3):
        done = len(stamps(broken))
        process = start("-m", "gpubof", *sweep(broken, folder, *grid))
        wait_for(lambda done=done: len(stamps(broken)) > done or done == 32, process)
        time.sleep(rng.choice([0, 0.3]) * rng.random())
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert all(result["status"] == "ok" for result in results_of(broken).values())
    kept = {path: at for path, at in stamps(broken).items() if path.name == "result.json"}
    assert command(*sweep(broken, folder, *grid)).returncode == 0
    assert kept.items() <= stamps(broken).items()
    shutil.rmtree(tmp_path / "cache")
    command(*sweep(tmp_path / "unbroken", folder, *grid))
    assert len(predictions(broken)) == 8
    assert predictions(broken) == predictions(tmp_path / "unbroken")
    assert not list(broken.rglob("*.part"))


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"],
        ["hydra/launcher=submitit_local"],
    ],
    ids=["joblib", "submitit"],
)
@pytest.mark.slow
def test_launchers_give_the_plain_sweeps_results(folder, tmp_path, launcher):
    """The workers read the settings files again, and this one has a byte-order mark."""
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/own.yaml").write_text("# @package _global_\ndevice: cpu", "utf-8-sig")
    own = "experiment=own", "--config-dir", tmp_path
    done = python("-m", "gpubof", *sweep(tmp_path / "a", folder, "seed=0,1", *launcher, *own))
    assert done.returncode == 0, done.stderr
    assert "accuracy %" in done.stdout
    command(*sweep(tmp_path / "b", folder, "seed=0,1", "device=cpu", "cache=true"))
    assert len(predictions(tmp_path / "a")) == 2
    assert predictions(tmp_path / "a") == predictions(tmp_path / "b")
    if "parallel" in launcher[0]:
        assert {r["threads"] for r in results_of(tmp_path / "a").values()} == {
            max(1, allowed_cores() // 2)
        }


def test_the_slurm_settings_make_a_launcher():
    shown = command("hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher").stdout
    launcher = instantiate(OmegaConf.create(re.sub(r"\$\{.*?}", "filled_in", shown)))
    assert (type(launcher).__name__, launcher.params["gpus_per_node"]) == ("SlurmLauncher", 1)


def test_parallel_jobs_take_different_gpus(tmp_path, monkeypatch):
    from gpubof import BagOfFeatures
    from gpubof.cli.placement import placed

    monkeypatch.setattr("gpubof.cli.placement.usable_gpus", lambda: [0, 2])
    launcher, models = OmegaConf.create({"n_jobs": 2}), [BagOfFeatures() for _ in range(3)]
    with placed(models[0], launcher, tmp_path):
        for model in models[1:]:
            with placed(model, launcher, tmp_path):
                pass
    assert [model.device for model in models] == ["cuda:0", "cuda:2", "cuda:2"]


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_every_row_of_every_experiment_is_valid_and_swept(name):
    file = OmegaConf.load(REPOSITORY / f"conf/experiment/{name}.yaml")
    rows = list(file.get("rows", []))
    for overrides in [[f"row={row}"] for row in rows] or [[]]:
        assert build_job(compose([f"experiment={name}", *overrides])).model.get_params()
    if rows:
        assert sorted(file.hydra.sweeper.params.row.replace(" ", "").split(",")) == sorted(rows)


@pytest.mark.filterwarnings("ignore:.*have no points")
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("descriptors_classifiers", "sift_bayes,surf_gaussian"),
        ("saliency", "sift_itti_50,surf_pca_75_random"),
        ("selection", "supervised_20,chain_20"),
        ("lazebnik", "level_0,level_2"),
    ],
)
@pytest.mark.slow
def test_the_other_tables_run(folder, tmp_path, name, rows):
    data = "data=xerox7", "split.train=5"
    done = command(*sweep(tmp_path, folder, f"experiment={name}", f"row={rows}", "seed=0", *data))
    assert done.returncode == 0, done.stderr
    assert [result["accuracy"] > 0.6 for result in results_of(tmp_path).values()] == [True, True]


@pytest.mark.parametrize("name", ["descriptors_classifiers", "saliency"])
def test_the_second_papers_rows_use_oriented_points(name):
    rows = OmegaConf.load(REPOSITORY / f"conf/experiment/{name}.yaml").rows
    assert {row.features.upright for row in rows.values()} == {False}


def test_a_chosen_stage_replaces_a_recipes_but_not_a_rows():
    model = build_job(compose(["experiment=fast", "features=surf", "selection=none"])).model
    assert [repr(model.features), repr(model.selection)] == ["SURF()", "KeepAll()"]
    with pytest.raises(UserError, match=r"rows choose the selection.*row=orderless"):
        compose(["experiment=iks_spm", "selection=random"])
    assert compose(["experiment=descriptors_classifiers", "C=auto"])["classifier"]["C"] == "auto"


@pytest.mark.slow
def test_the_first_papers_table(folder, tmp_path):
    done = command(*sweep(tmp_path, folder, "experiment=iks_spm", "seed=0", "split.train=5"))
    assert done.returncode == 0, done.stderr
    kept = {
        (r["config"]["encoding"]["levels"], r["config"]["selection"].get("threshold", 0)):
            r["descriptors_per_image"]["kept"]
        for r in results_of(tmp_path).values()
    }  # fmt: skip
    assert sorted(kept) == [(levels, t) for levels in (0, 2) for t in (0, 0.5, 0.6, 0.7)]
    assert kept[0, 0] > kept[0, 0.5] > kept[0, 0.6] == kept[2, 0.6] > kept[0, 0.7]
