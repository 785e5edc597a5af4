"""Whole runs that score held-out images, folds, several labels or nothing."""

import json
import shutil
import socket
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from support import SMALL, command, picture, python, refusal, results_of, rows_of, run

from gpubof import BagOfFeatures, Vocabulary, load
from gpubof.runtime.files import write_csv

KINDS = ["bars", "blobs", "checks"]


def paths(output, part):
    return {row["path"] for row in rows_of(output / "split.csv") if row["part"] == part}


def assert_repeats(first, second, *overrides):
    """A run's split.csv, given back under another seed of the split, gives the same files."""
    run(second, f"split.file={first / 'split.csv'}", "split.seed=9", *overrides)
    for name in ("split.csv", "predictions.csv"):
        assert (second / name).read_text() == (first / name).read_text()


@pytest.fixture
def own(folder, tmp_path):
    """A copy of the pictures that a test may change."""
    return shutil.copytree(folder, tmp_path / "pictures")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Pictures of two kinds side by side, or of one kind twice, and their table."""
    root, rows = tmp_path_factory.mktemp("mixed"), []
    for number in range(36):
        kinds = KINDS[number % 3], KINDS[number // 3 % 3]
        halves = [picture(kind, 2 * number + at)[:80, :64] for at, kind in enumerate(kinds)]
        Image.fromarray(np.hstack(halves)).save(root / f"{number}.png")
        rows.append((f"{number}.png", ";".join(kinds)))
    write_csv(root / "labels.csv", ("file", "label"), rows)
    return root


def test_val_scores_training_images_and_opens_no_test_image(own, tmp_path):
    run(tmp_path / "test", f"data.root={own}", "split.train=5")
    watched = {str(own / path) for path in paths(tmp_path / "test", "test")}
    opened = []
    sys.addaudithook(
        lambda event, args: event == "open" and watched and opened.append(str(args[0]))
    )
    try:
        settings = f"data.root={own}", "split.train=5", "split.val=2", *SMALL
        done = command(f"hydra.run.dir={tmp_path / 'val'}", *settings)
        assert watched.isdisjoint(opened)
    finally:
        watched.clear()
    train, val = paths(tmp_path / "val", "train"), paths(tmp_path / "val", "val")
    assert {str(own / path) for path in val} <= set(opened)
    assert train | val == paths(tmp_path / "test", "train")
    assert Counter(path.split("/")[0] for path in val) == dict.fromkeys(KINDS, 2)
    result = json.loads((tmp_path / "val/result.json").read_text())
    assert (result["format"], result["data"]["scored"], result["images"]["test"]) == (1, "val", 6)
    assert "on the val images" in done.stdout
    assert_repeats(tmp_path / "val", tmp_path / "again", f"data.root={own}")
    assert_repeats(tmp_path / "val", tmp_path / "again", f"data.root={own}", "split.val=2")


def test_each_fold_is_a_fit_of_its_own_and_the_model_has_seen_them_all(folder, tmp_path):
    result = run(tmp_path / "a", f"data.root={folder}", "split.folds=2")
    rows = rows_of(tmp_path / "a/predictions.csv")
    assert sorted(row["path"] for row in rows) == sorted(paths(tmp_path / "a", "train"))
    assert (result["format"], result["images"]["train"], result["images"]["test"]) == (2, 18, 18)

    def files(some):
        return [folder / row["path"] for row in some]

    def fitted(some):
        model = BagOfFeatures(vocabulary=Vocabulary(16, iterations=3))
        return model.fit(files(some), [row["label"] for row in some])

    for number, fold in enumerate(result["folds"]):
        held = [row for row in rows if row["fold"] == str(number)]
        scores = fitted([row for row in rows if row not in held]).decision_function(files(held))
        assert [float(row["score"]) for row in held] == pytest.approx(scores.max(1), abs=1e-4)
        assert fold["accuracy"] == np.mean([row["label"] == row["predicted"] for row in held])
        assert fold["images"] == {"train": 9, "test": 9}
    saved = load(tmp_path / "a/model.safetensors").decision_function(files(rows))
    assert saved == pytest.approx(fitted(rows).decision_function(files(rows)), abs=1e-4)
    assert_repeats(tmp_path / "a", tmp_path / "b", f"data.root={folder}")


def test_all_trains_on_everything_and_scores_nothing(folder, tmp_path):
    result = run(tmp_path / "a", f"data.root={folder}", "split.train=all")
    assert result["images"] == {"train": 24, "test": 0, "skipped": 0}
    assert (result["format"], result["accuracy"], result["per_class"]) == (2, None, {})
    assert (tmp_path / "a/predictions.csv").read_text() == "path,label,predicted,score\n"
    assert_repeats(tmp_path / "a", tmp_path / "b", f"data.root={folder}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["split.val=0.4", "split.folds=3", "split.scored=null", "classifier=none"]
)
def test_unreadable_files_count_as_absent_and_copies_stay_together(own, tmp_path, keys):
    for number in range(4):
        shutil.copy(own / f"bars/{number}.png", own / f"bars/copy{number}.png")
    settings = f"data.root={own}", "split.train=all", keys
    run(tmp_path / "clean", *settings)
    for kind in KINDS:
        (own / kind / "broken.png").write_text(kind)
    for _ in ("cold", "cached"):
        result = run(tmp_path / "broken", *settings)
        assert (result["images"]["skipped"], result["data"]["copies_not_scored"]) == (3, 0)
        for name in ("split.csv", "predictions.csv"):
            assert rows_of(tmp_path / "broken" / name) == rows_of(tmp_path / "clean" / name)
    rows = rows_of(tmp_path / "clean/split.csv")
    places = {row["path"]: (row["part"], row.get("fold")) for row in rows}
    assert all(places[f"bars/{n}.png"] == places[f"bars/copy{n}.png"] for n in range(4))


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["split.folds=2", "classifier=none"])
def test_two_ranks_agree_with_one(own, tmp_path, keys):
    (own / "bars/broken.png").write_text("no picture")
    settings = f"data.root={own}", "split.train=all", keys, "device=cpu"
    alone = run(tmp_path / "one", *settings)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    command_line = "-m", "gpubof", f"hydra.run.dir={tmp_path / 'two'}", *SMALL, *settings
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = python(*torchrun, f"--master-port={port}", *command_line, GLOO_SOCKET_IFNAME=loopback)
    assert done.returncode == 0, done.stderr
    together = results_of(tmp_path)["two"]
    for key in ("images", "per_class", "descriptors_per_image"):
        assert together[key] == alone[key]
    assert rows_of(tmp_path / "two/split.csv") == rows_of(tmp_path / "one/split.csv")


@pytest.mark.slow
def test_a_sweep_over_protocols_resumes(folder, tmp_path):
    sweep = "-m", f"hydra.sweep.dir={tmp_path}", f"data.root={folder}", *SMALL
    for finished in (0, 4):
        done = command(*sweep, "split.train=5,all", "split.folds=null,2")
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("left as it is") == finished


@pytest.mark.slow
def test_a_sweep_runs_again_when_its_encoder_has_changed(folder, tmp_path):
    model = tmp_path / "words/model.safetensors"
    sweep = "-m", f"hydra.sweep.dir={tmp_path / 'sweep'}", f"data.root={folder}", f"encoder={model}"
    for seed, finished in ((0, 0), (0, 2), (1, 0)):
        run(model.parent, f"data.root={folder}", "classifier=none", f"seed={seed}")
        done = command(*sweep, "split.folds=2", "classifier.C=1,10")
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("left as it is") == finished
    assert command("encode", model, folder, "-o", tmp_path / "vectors.npz").returncode == 0
    assert len(np.load(tmp_path / "vectors.npz")["vectors"]) == 24


def test_several_labels_are_scored_by_mean_average_precision(mixed, tmp_path):
    settings = f"data.root={mixed}", "data.separator=;"
    result = run(tmp_path / "a", *settings, f"data.labels={mixed / 'labels.csv'}")
    rows = rows_of(tmp_path / "a/predictions.csv")
    model = load(tmp_path / "a/model.safetensors")
    files, truth = [mixed / row["path"] for row in rows], [set(r["label"].split(";")) for r in rows]
    assert (result["format"], result["multi_label"], result["mean_class_accuracy"]) == (
        2,
        True,
        None,
    )
    assert result["data"]["classes"] == [*result["per_class"]] == KINDS
    assert 0.8 < result["mean_average_precision"] == pytest.approx(model.score(files, truth))
    chosen = [";".join(model.classes_[row == 1]) for row in model.predict(files)]
    assert [row["predicted"] for row in rows] == chosen
    assert result["accuracy"] == np.mean([row["label"] == row["predicted"] for row in rows])
    assert_repeats(tmp_path / "a", tmp_path / "b", *settings)
    assert "data.separator" in refusal(tmp_path / "c", f"data.labels={mixed / 'labels.csv'}")


@pytest.mark.slow
def test_several_labels_are_cross_validated(mixed, tmp_path):
    table = f"data.labels={mixed / 'labels.csv'}"
    result = run(tmp_path, table, "data.separator=;", "split.train=all", "split.folds=3")
    assert len(rows_of(tmp_path / "predictions.csv")) == 36
    assert all(fold["mean_average_precision"] > 0.7 for fold in result["folds"])


def test_an_encoder_from_unlabelled_pictures_serves_another_run(mixed, folder, tmp_path):
    words = tmp_path / "words (1)"
    learnt = run(words, f"data.root={mixed}", "classifier=none", "data.max_side=100")
    assert (learnt["images"]["train"], learnt["data"]["scored"]) == (36, "none")
    assert_repeats(words, tmp_path / "again", f"data.root={mixed}", "classifier=none")

    settings = f"encoder={words / 'model.safetensors'}", f"data.root={folder}", "classifier.C=3"
    done = command(f"hydra.run.dir={tmp_path / 'run'}", *settings)
    assert done.returncode == 0, done.stderr
    result, sample = results_of(tmp_path)["run"], sorted(folder.glob("*/0.png"))
    assert result["accuracy"] > 0.8
    assert result["config"]["vocabulary"] == result["config"]["data"]["max_side"] == "from encoder"
    assert result["choices"] == {"data": "folder", "classifier": "linear_svm", "tuner": "none"}
    first, second = (load(f / "model.safetensors") for f in (words, tmp_path / "run"))
    assert np.array_equal(first.transform(sample), second.transform(sample))
    assert "write over its encoder" in command(f"hydra.run.dir={words}", *settings).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("split.val=1.0", "split.val"),
        ("split.folds=1", "split.folds"),
        ("split.val=2 split.folds=2", "only one"),
        ("split.val=6", "class bars has 6 training images, but split.val=6 needs 7"),
        ("split.folds=7", "class bars has 6 training images, but split.folds=7 needs 7"),
        ("split.folds=2 classifier=none", "needs a classifier"),
        ("classifier=none classifier.C=1", "there is no classifier"),
        ("data.separator=|", "needs a table"),
        ("encoder=missing.safetensors", "missing.safetensors"),
        ("encoder=m features.step=4", "features.step cannot be set beside encoder=m"),
        ("encoder=m data.max_side=300", "data.max_side cannot be set"),
        ("encoder=m experiment=fast", "the experiment's features, selection, encoding cannot"),
    ],
)
def test_mistakes_are_named(folder, tmp_path, keys, message):
    done = command(f"hydra.run.dir={tmp_path}", f"data.root={folder}", *keys.split())
    assert done.returncode == 1
    assert message in done.stderr
