"""`gpubof predict`, with probabilities and with several labels."""

import csv
import os
import subprocess
import sys

import numpy as np
import pytest
from support import REPOSITORY, command, environment

import gpubof
from gpubof import BagOfFeatures, Vocabulary


def predict(*arguments):
    done = command("predict", *arguments)
    assert done.returncode == 0, done.stderr
    return list(csv.reader(done.stdout.splitlines()))


@pytest.fixture(scope="module")
def paths(folder):
    return sorted(folder.glob("*/*.png"))


def saved(paths, labels, file):
    """The scores and the classifier of a model that is now in the file."""
    model = BagOfFeatures(vocabulary=Vocabulary(16), device="cpu").fit(paths, labels)
    model.save(file)
    return model.classifier_.scores(model.encode(paths)).numpy(), model.classifier_


def test_top_ranks_the_labels_by_probability(paths, tmp_path):
    model, labels = tmp_path / "model", [path.parent.name for path in paths]
    scores, classifier = saved(paths, labels, model)
    header, *rows = predict(model, *paths, "--top", 2)
    assert header == ["path", "rank", "label", "probability"]
    chances = classifier.probabilities(scores)
    best = chances.argsort(1)[:, :0:-1]
    assert [row[:2] for row in rows] == [[str(path), rank] for path in paths for rank in "12"]
    assert [row[2] for row in rows] == classifier.classes_[best].ravel().tolist()
    expected = np.take_along_axis(chances, best, 1).ravel()
    np.testing.assert_allclose([float(row[3]) for row in rows], expected, atol=1e-4)
    assert [row[2] for row in rows[::2]] == [row[1] for row in predict(model, *paths)[1:]] == labels
    every = predict(model, "--top", 99, paths[0])[1:]
    assert [row[1] for row in every] == ["1", "2", "3"]
    assert sum(float(row[3]) for row in every) == pytest.approx(1, abs=1e-5)


def test_a_picture_has_a_row_for_each_label_or_an_empty_one(paths, tmp_path):
    tags = {"bars": {"regular", "striped"}, "blobs": set(), "checks": {"regular"}}
    scores, _ = saved(
        paths, [tags[path.parent.name] for path in paths], model := tmp_path / "model"
    )
    header, *rows = predict(model, paths[0], paths[8], paths[16])
    assert header == ["path", "label", "score"]
    assert [row[0] for row in rows] == [str(paths[index]) for index in (0, 0, 8, 16)]
    assert [row[1] for row in rows[2:]] == ["", "regular"]
    assert [row[1] for row in rows[:2]] == [
        ["regular", "striped"][k] for k in (-scores[0]).argsort()
    ]
    expected = [scores[0].max(), scores[0].min(), scores[8].max(), scores[16, 0]]
    np.testing.assert_allclose([float(row[2]) for row in rows], expected, atol=1e-4)
    chances = [float(row[3]) for row in predict(model, paths[0], paths[8], "--top", 2)[1:]]
    assert [chance > 0.5 for chance in chances] == [True, True, False, False]


def test_a_model_without_calibration_predicts_but_has_no_top(paths):
    model = REPOSITORY / "tests/models/0.2.0/linear_dual.safetensors"
    assert predict(model, paths[0])[1][1] == str(gpubof.load(model).predict(paths[:1])[0])
    done = command("predict", model, paths[0], "--top", 1)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no probabilities: refit it" in done.stderr


@pytest.mark.parametrize("top", ["0", "-1", "many"])
def test_a_bad_top_is_refused_before_the_model_is_opened(top):
    done = command("predict", "no.safetensors", "no.png", "--top", top)
    assert done.returncode == 2
    assert "--top" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("repeats", [pytest.param(1, marks=pytest.mark.slow), 10])
def test_a_reader_that_stops_early_ends_the_command_quietly(repeats, paths, folder, tmp_path):
    """Few rows meet the closed pipe only at the end, and many meet it on the way."""
    saved(paths, [path.parent.name for path in paths], tmp_path / "model")
    call = [sys.executable, "-m", "gpubof", "predict", tmp_path / "model", *[folder] * repeats]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run(call, stdout=pipe, stderr=subprocess.PIPE, env=environment())
    assert (done.returncode, done.stderr) == (141, b"")
