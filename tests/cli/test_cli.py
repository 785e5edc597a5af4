"""The run command and `predict`."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support import (
    SMALL,
    command,
    environment,
    python,
    refusal,
    rows_of,
    run,
    start,
    texture,
    wait_for,
)

import gpubof
from gpubof.cli.settings import build_job, compose
from gpubof.ops.dispatch import resolve_backend
from gpubof.runtime.timing import STAGES


@pytest.fixture(scope="module")
def finished(folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    return output, run(output, f"data.root={folder}", "selection=iks", "cache=false")


def test_the_four_files_agree(finished, folder):
    output, result = finished
    split, predictions = rows_of(output / "split.csv"), rows_of(output / "predictions.csv")
    assert sorted(row["path"] for row in split) == sorted(
        path.relative_to(folder).as_posix() for path in folder.glob("*/*")
    )
    assert [row["path"] for row in predictions] == [r["path"] for r in split if r["part"] == "test"]
    assert list(predictions[0]) == ["path", "label", "predicted", "score"]
    assert result["accuracy"] == np.mean([row["label"] == row["predicted"] for row in predictions])
    assert result["images"] == {"train": 18, "test": 6, "skipped": 0}
    scores = gpubof.load(output / "model.safetensors").decision_function(
        [folder / row["path"] for row in predictions]
    )
    np.testing.assert_allclose(
        scores.max(1), [float(row["score"]) for row in predictions], atol=1e-5
    )


def test_the_result_keeps_its_contract(finished, folder):
    result = finished[1]
    points = [len(gpubof.ops.dense_sift(gpubof.read_image(path))[0]) for path in folder.glob("*/*")]
    assert 0 < result["descriptors_per_image"]["kept"] < np.mean(points) / 2
    assert result["descriptors_per_image"]["found"] == pytest.approx(np.mean(points))
    assert list(result["seconds"]) == [*STAGES, "total"]
    assert all(seconds > 0 for seconds in result["seconds"].values())
    assert result["device"] == ("cuda" if torch.cuda.is_available() else "cpu")
    assert result["peak_memory_mb"]["host"] > 0
    fixed = {"format": 1, "status": "ok", "converged": True, "cached": [], "images_per_rank": [24]}
    assert result["backend"] == resolve_backend("auto", torch.device(result["device"])).name
    assert result.items() >= {**fixed, "warnings": []}.items()
    assert result["config"]["selection"]["threshold"] == 0.6


@pytest.mark.slow
def test_the_pyramid_helps_on_the_demo(tmp_path):
    orderless, pyramid = (
        run(tmp_path, "vocabulary.size=64", f"encoding.levels={n}") for n in (0, 2)
    )
    assert orderless["accuracy"] < 0.7 < 0.95 < pyramid["accuracy"]


@pytest.mark.slow
def test_the_demo_is_varied_enough_for_iks_and_the_default_vocabulary(tmp_path):
    result = run(tmp_path, "selection=iks", "selection.threshold=0.7", "vocabulary.size=null")
    assert len(gpubof.load(tmp_path / "model.safetensors").vocabulary_.words_.unique(dim=0)) == 1024
    assert result["accuracy"] > 0.9


@pytest.mark.slow
def test_the_seed_decides_and_threads_do_not(folder, tmp_path):
    def outputs(name, *overrides):
        run(tmp_path / name, f"data.root={folder}", "cache=false", *overrides)
        words = gpubof.load(tmp_path / name / "model.safetensors").vocabulary_.words_.tolist()
        return (tmp_path / name / "split.csv").read_text(), words

    first = outputs("a")
    assert outputs("b", "threads=1") == outputs("c", "threads=3") == first
    assert all(new != old for new, old in zip(outputs("d", "seed=1"), first, strict=True))
    assert outputs("e", "seed=1", "split.seed=0")[0] == first[0]


@pytest.mark.parametrize(
    "stages",
    [["selection=saliency", "classifier=htrbf_svm"], ["selection=supervised", "encoding=vlad"]],
    ids=" ".join,
)
@pytest.mark.slow
def test_nothing_is_learnt_from_test_images(folder, tmp_path, stages):
    copy = shutil.copytree(folder, tmp_path / "copy")
    run(tmp_path / "a", f"data.root={copy}", "cache=false", *stages)
    for seed, row in enumerate(rows_of(tmp_path / "a/predictions.csv")):
        Image.fromarray(texture(70, 90, seed)).save(copy / row["path"])
    run(tmp_path / "b", f"data.root={copy}", "cache=false", *stages)
    first, second = (gpubof.load(tmp_path / name / "model.safetensors") for name in "ab")
    probes = [texture(64, 64, seed) for seed in range(3)]
    np.testing.assert_allclose(
        first.decision_function(probes), second.decision_function(probes), atol=1e-6
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("selection.threshold=0.5", "as in selection=iks"),
        ("selection=ikss", "selection/ikss.*iks, none"),
        ("selection=iks selection.threshold=high", "selection.threshold='high'.*0 or more"),
        ("selection=random selection.keep=50", "selection.keep=50.*at most 1"),
        ("+features.stride=2", "stride"),
        ("features.step=2.5", "features.step=2.5.*whole number"),
        ("features.overlap=maybe", "features.overlap='maybe'.*true or false"),
        ("encoding.levels=12", "encoding.levels=12.*0 to 6"),
        ("encoding.weights=[1,2]", r"encoding.weights=\[1, 2\].*3 numbers"),
        ("encoding.levels=6 vocabulary.size=99999", "over the limit of 16,777,216"),
        ("encoding=fisher classifier=naive_bayes", "(?i)naive.?bayes"),
        ("vocabulary.size=0", "vocabulary.size=0"),
        ("vocabulary.size=9000", r"9000 is more than the \d+ distinct"),
        ("vocabulary=5", "vocabulary=5"),
        ("classifier.C=0", "classifier.C=0.*above 0"),
        ("split.train=1.5", "split.train=1.5.*fraction"),
        ("+split.trian=3", "no setting split.trian.*train"),
        ("data.max_side=-3", "data.max_side=-3"),
        ("data.classes=bars", "data.classes='bars'.*list"),
        ("device=gpu", "device='gpu'.*auto, cpu, cuda"),
        ("backend=fast", "backend='fast'.*auto, fused, library"),
        ("+levels=0", "levels=0 would do nothing.*encoding.levels"),
        ("selection._target_=own_stages.Forgetful", "Forgetful.cut would not be saved"),
        ("seed=-1", "seed=-1"),
        ("threads=0", "threads=0"),
        ("cache=maybe", "cache='maybe'"),
        ("experiment=iks_spm row=third", "row='third'.*orderless"),
        ("seed=0,1", "--multirun|-m"),
        ("~seed", "setting seed is needed.*not deleted"),
        ("~split", "setting split is needed"),
        ("~encoding", "setting encoding is needed"),
        ("~data.max_side", "setting data.max_side is needed"),
        ("experiment=iks_spm ~row", "row=None.*orderless"),
        ("+rows=3", "rows=3 is not allowed"),
        ("+data.folder=5", "data.folder=5.*name of a folder"),
    ],
)
@pytest.mark.slow
def test_mistakes_get_one_short_message(folder, tmp_path, overrides, expected):
    message = refusal(tmp_path, f"data.root={folder}", *overrides.split())
    assert re.search(expected, message, re.DOTALL), message
    assert not (tmp_path / "result.json").exists()


def test_a_misspelt_key_gets_the_keys_that_there_are(tmp_path):
    message = refusal(tmp_path, "selection=iks", "selection.thresold=1")
    assert re.search("selection.thresold=1 is not allowed.*threshold", message)


def test_a_deleted_key_that_has_a_default_takes_it():
    overrides = ["features.step=9", "~features.step", "seed=4", "split.seed=1", "~split.seed"]
    job = build_job(compose(overrides))
    assert (job.model.features.step, job.protocol.seed) == (4, 4)


def test_a_misspelt_subcommand():
    assert "predcit is neither KEY=VALUE nor one of" in command("predcit", "model").stderr


def test_an_experiment_file_saved_on_windows(folder, tmp_path):
    text = (
        "\ufeff# Mine\n---\n# @package _global_\ndefaults:\n  - override /selection: iks\nseed: 7"
    )
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/own.yaml").write_bytes(text.replace("\n", "\r\n").encode())
    options = f"data.root={folder}", "experiment=own", "--config-dir", tmp_path / "mine"
    config = run(tmp_path / "out", *options)["config"]
    assert (config["seed"], config["selection"]["_target_"]) == (7, "gpubof.IKS")
    assert "experiment" not in config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# café", "save it as UTF-8"),
        ("seed: 7", "# @package _global_"),
        ("defaults: [override /selection: iks]", "# @package _global_"),
        ("# @package _global_\nSeeed: 7", "Did you mean seed"),
        ("# @package _global_\nsplit: {file: 2024}", "split.file=2024 is not allowed"),
    ],
)
@pytest.mark.slow
def test_a_slip_in_an_experiment_file_is_named(tmp_path, text, message):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/own.yaml").write_text(text, "cp1252")
    assert message in refusal(tmp_path / "out", "experiment=own", "--config-dir", tmp_path)


def test_images_without_points_are_counted(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for name, size in {"bars/dot.png": (1, 1), "blobs/line.png": (8, 2000)}.items():
        Image.fromarray(texture(*size)).save(copy / name)
    result = run(tmp_path / "out", f"data.root={copy}")
    [warning] = result["warnings"]
    assert warning.startswith("2 of 26 images have no points, and so a vector of zeros: ")
    assert f"{copy}/bars/dot.png" in warning and f"{copy}/blobs/line.png" in warning


def test_the_summary_marks_an_unconverged_svm_and_skipped_pictures(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "bars/0.png").write_text("<html>")
    result = run(tmp_path, f"data.root={copy}", "classifier.max_steps=2")
    assert any("not converged" in warning for warning in result["warnings"])
    assert result["converged"] is False
    assert "per class (! not converged; 1 picture skipped)" in (tmp_path / "gpubof.log").read_text()


@pytest.mark.slow
def test_a_small_job_reports_its_own_peak_memory(folder, tmp_path):
    large = np.ones(600 << 20, np.uint8)
    before = run(tmp_path, f"data.root={folder}")["peak_memory_mb"]["host"]
    del large
    assert run(tmp_path, f"data.root={folder}")["peak_memory_mb"]["host"] < before - 400


def test_predict_labels_what_it_can(finished, folder, tmp_path):
    model = finished[0] / "model.safetensors"
    done = command("predict", model, folder / "checks", folder / "bars/0.png")
    rows = [line.split(",") for line in done.stdout.splitlines()]
    assert (done.returncode, rows[0], len(rows)) == (0, ["path", "label", "score"], 10)
    assert [row[1] for row in rows[1:]] == gpubof.load(model).predict(
        [r[0] for r in rows[1:]]
    ).tolist()

    (tmp_path / "bad.jpg").write_text("<html>")
    done = command(
        "predict", model, tmp_path / "bad.jpg", folder / "bars/0.png", tmp_path / "no.png"
    )
    assert done.returncode == 1
    assert done.stdout.splitlines()[1].split(",")[:2] == rows[-1][:2]
    assert "bad.jpg is not a picture" in done.stderr
    assert "no.png does not exist" in done.stderr


def test_a_picture_over_the_limit_stops_a_run_but_not_predict(finished, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "bars/0.pgm").write_bytes(b"P5 60000 60000 255\n")
    message = "0.pgm is 60000×60000, over the limit of 256 megapixels"
    assert message in refusal(tmp_path / "out", f"data.root={copy}")
    done = command("predict", finished[0] / "model.safetensors", copy / "bars")
    assert (done.returncode, done.stdout.count("\n"), message in done.stderr) == (1, 9, True)


def test_help_and_config_do_not_import_torch():
    for option, expected in (["--help"], "gpubof predict"), (["--cfg", "job"], "max_side: 300"):
        done = python("-X", "importtime", "-m", "gpubof", *option)
        assert expected in done.stdout
        assert "torch" not in done.stderr


@pytest.mark.slow
def test_bars_on_a_terminal_and_clean_lines_in_the_log(folder, tmp_path):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "gpubof", f"data.root={folder}", f"hydra.run.dir={tmp_path}"]
    variables = environment(TQDM_NCOLS="80", TQDM_NROWS="24")
    subprocess.run([*arguments, *SMALL], stderr=terminal, env=variables, check=True, timeout=300)
    assert "encoding:   0%|" in os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    log = (tmp_path / "gpubof.log").read_bytes().decode()
    assert "\r" not in log
    assert all(word in log for word in ("backend", "mean per class", "kept", str(tmp_path)))


@pytest.mark.slow
def test_ctrl_c_ends_a_run_that_is_stuck_in_a_stage(folder, tmp_path):
    stuck = "selection._target_=own_stages.Stuck", f"+selection.marker={tmp_path}/stuck"
    process = start(
        "-m", "gpubof", f"data.root={folder}", f"hydra.run.dir={tmp_path}", *stuck, *SMALL
    )
    wait_for((tmp_path / "stuck").exists, process)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=30)[0]  # the stage itself would take ten minutes
    assert process.returncode == 130
    assert "Traceback" not in output
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.slow
def test_every_kernel_is_loaded_before_the_stages_are_timed(folder, tmp_path):
    """With one point an image, the warm-up's two images cannot give its usual eight words."""
    script = "import gpubof.classify.svm as s, gpubof.cli.main as m; s.MOST_DUAL = 9; m.main()"
    stages = "vocabulary.size=12", "selection=random", "selection.keep=0.001"
    settings = f"data.root={folder}", "device=cpu", *stages
    done = python("-uc", script, *settings, cwd=tmp_path, NUMBA_DEBUG_CACHE="1")
    assert done.returncode == 0, done.stderr
    warming, timed = done.stdout.split("sampling", 1)
    assert "ops.gram.cpu" in warming and "[cache]" not in timed
    [model] = tmp_path.rglob("model.safetensors")
    assert gpubof.load(model).classifier_.solver_ == "primal"  # though the warm-up has 4 images


def test_a_model_reads_the_bands_that_it_was_trained_on(folder, tmp_path):
    """Only the last of five bands tells the classes apart."""
    noise = np.random.default_rng(0)
    for file in folder.glob("*/*.png"):
        grey = np.asarray(Image.open(file).convert("L"))
        bands = np.dstack([noise.integers(0, 256, (*grey.shape, 4), np.uint8), grey])
        (target := tmp_path / "scenes" / file.parent.name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(target / f"{file.stem}.tif", bands, planarconfig="contig")
    result = run(tmp_path / "out", f"data.root={tmp_path}/scenes", "data.bands=[4]")
    assert result["accuracy"] == 1
    done = command("predict", tmp_path / "out/model.safetensors", tmp_path / "scenes/checks")
    assert done.stdout.count(",checks,") == 8
    assert "data.bands=[1, 2]" in refusal(tmp_path / "other", "data.bands=[1,2]")
