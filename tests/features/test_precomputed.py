"""Descriptors from `.npz` files: whole ones, broken ones and ones unlike the others."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import command, refusal, rows_of, run

import gpubof
from gpubof import Features

STAGES = "features=precomputed", "encoding.levels=0", "vocabulary.size=8"


def write(path, **changes):
    """One point of seven floats, unless changed. None leaves an array out."""
    arrays = {"descriptors": np.ones((1, 7)), "positions": [[80, 5]], "size": (40, 90), **changes}
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two classes of 7-wide float descriptors, and a broken file."""
    root, rng = tmp_path_factory.mktemp("archives"), np.random.default_rng(0)
    for index in range(20):
        (folder := root / "ab"[index % 2]).mkdir(exist_ok=True)
        count = rng.integers(30, 60)
        descriptors, places = rng.normal(index % 2 * 2, 1, (count, 7)), rng.random((count, 2))
        write(folder / f"{index}", descriptors=descriptors, positions=places * (90, 40))
    (root / "a/cut.npz").write_bytes((root / "a/0.npz").read_bytes()[:99])
    return root


@pytest.fixture
def archives(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


@pytest.fixture(scope="module")
def finished(original, tmp_path_factory):
    run(output := tmp_path_factory.mktemp("run"), f"data.root={original}", *STAGES, "cache=false")
    return output


@pytest.mark.parametrize("encoding", ["histogram", "soft", "llc", "vlad", "fisher"])
def test_through_iks_and_every_encoder(original, tmp_path, encoding):
    stages = "selection=iks", "selection.threshold=2", f"encoding={encoding}"
    result = run(tmp_path, f"data.root={original}", *stages, *STAGES)
    assert (result["accuracy"], result["images"]["skipped"]) == (1, 1)
    assert result["descriptors_per_image"]["kept"] < result["descriptors_per_image"]["found"]
    rows = rows_of(tmp_path / "predictions.csv")
    files = [np.load(original / row["path"]) for row in rows]
    features = Features.of(
        *([file[key] for file in files] for key in ("descriptors", "positions", "size"))
    )
    scores = gpubof.load(tmp_path / "model.safetensors").decision_function(features)
    np.testing.assert_allclose(abs(scores), [float(row["score"]) for row in rows], atol=5e-3)


@pytest.mark.parametrize("nothing", [[], np.array(None)], ids=["empty", "OpenCV's None"])
def test_an_image_without_points_needs_no_width(archives, tmp_path, nothing):
    write(archives / "a/-none", descriptors=nothing, positions=[])
    result = run(tmp_path / "out", f"data.root={archives}", *STAGES, "selection=iks")
    assert re.search(r"1 of 21 images have no points.*a/-none\.npz", "\n".join(result["warnings"]))


@pytest.mark.parametrize("nothing", [None, (), np.array([])], ids=repr)
def test_features_take_opencvs_none_for_an_image_without_points(nothing):
    found = Features.of([nothing, np.ones((2, 7), np.uint8)], [(), np.ones((2, 2))], [(9, 9)] * 2)
    assert found.counts.tolist() == [0, 2] and found.descriptors.shape == (2, 7)


def test_an_unfitted_extractor_reads_each_file_once(original, monkeypatch):
    paths, read, real = sorted(original.glob("b/*")), [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or real(path))
    source = gpubof.Precomputed().source(paths, None, False, pytest.fail)
    assert sum(gpubof.Batches(source, torch.device("cpu"), gpubof.Context()).map(len)) == 10
    assert sorted(read) == paths


def test_predict_names_each_wrong_file_and_labels_the_rest(finished, original, tmp_path):
    wrong = {
        "entries of float, but the model was fitted to 7": {"descriptors": np.ones((1, 5))},
        "7 entries of uint8": {"descriptors": np.ones((1, 7), np.uint8)},
        "outside the image": {"size": (90, 40)},
        "NaN": {"descriptors": np.full((1, 7), np.nan)},
        "positions must have": {"positions": np.zeros((2, 2))},
        "array of numbers": {"descriptors": [["a"]]},
        "shape": {"descriptors": 3},
        "has no size": {"size": None},
        "height, width": {"size": ["tall", "wide"]},
        "1 or more": {"size": [np.nan, 90]},
        "not a whole .npz file of numbers": {"scales": np.array([None])},
    }
    for number, changes in enumerate(wrong.values()):
        write(tmp_path / f"{number}.npz", **changes)
    with zipfile.ZipFile(tmp_path / "text.npz", "w") as archive:
        for key in ("descriptors", "positions", "size"):
            archive.writestr(f"{key}.npy", "no array")
    done = command("predict", finished / "model.safetensors", tmp_path, original / "b")
    assert done.returncode == 1
    assert [line.split(",")[1] for line in done.stdout.splitlines()[1:]] == ["b"] * 10
    for number, message in enumerate(wrong):
        assert re.search(rf"/{number}\.npz .*{message}", done.stderr), done.stderr
    assert "text.npz cannot be used" in done.stderr


@pytest.mark.parametrize(("part", "place"), [("train", 0), ("train", -1), ("test", 0)])
def test_a_run_stops_at_a_file_of_another_width(finished, archives, tmp_path, part, place):
    path = [row["path"] for row in rows_of(finished / "split.csv") if row["part"] == part][place]
    write(archives / path, descriptors=np.ones((1, 5)))
    message = refusal(tmp_path / "out", f"data.root={archives}", *STAGES)
    assert re.search(rf"{path} has( descriptors with)? 5 entries of float", message), message
    assert "7 entries of float" in message


def test_a_fitted_model_names_a_file_of_another_width(finished, tmp_path):
    write(tmp_path / "wide.npz", descriptors=np.ones((1, 9)))
    with pytest.raises(gpubof.UserError, match=r"wide\.npz.* 9 entries.*fitted to 7"):
        gpubof.load(finished / "model.safetensors").predict([tmp_path / "wide.npz"])


def test_a_run_stops_at_a_whole_file_with_wrong_contents(archives, tmp_path):
    write(archives / "a/0.npz", size=(90, 40))
    message = refusal(tmp_path / "out", f"data.root={archives}", *STAGES)
    assert "a/0.npz cannot be used: some positions lie outside the image" in message
