"""`gpubof encode`"""

import errno
import shutil
import weakref

import numpy as np
import pytest
from support import command

import gpubof


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    """A model without labels, which is enough."""
    path, words = tmp_path_factory.mktemp("model") / "model", gpubof.Vocabulary(8, iterations=3)
    gpubof.BagOfFeatures(vocabulary=words).fit(folder / "bars").save(path)
    return path


def test_vectors_stay_with_their_paths_past_unreadable_files(model, folder, tmp_path):
    (tmp_path / "bad.png").write_text("no picture")
    lone = shutil.copy(folder / "bars/3.png", tmp_path / "é.png")
    given = tmp_path / "bad.png", lone, tmp_path / "missing.png", folder
    done = command("encode", model, *given, "-o", tmp_path / "new/out.npz")
    assert done.returncode == 1 and done.stdout.startswith("25 vectors of 168 entries")
    assert "bad.png is not a picture" in done.stderr and "missing.png does not" in done.stderr
    with np.load(tmp_path / "new/out.npz") as arrays:
        assert arrays["paths"].tolist() == [str(lone), *gpubof.list_pictures(folder)]
        expected = gpubof.load(model).transform(arrays["paths"])
        np.testing.assert_array_equal(arrays["vectors"], expected, strict=True)


def test_a_failure_leaves_the_earlier_file(model, folder, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (output := tmp_path / "out.npz").write_text("earlier")
    assert command("encode", model, tmp_path / "missing", "-o", output).returncode == 1
    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    assert f"{output}: No space left" in command("encode", model, folder, "-o", output).stderr
    assert "one of the inputs" in command("encode", model, output, "-o", output).stderr
    assert "ends in .npz" in command("encode", model, folder, "-o", model).stderr
    assert output.read_text() == "earlier" and [*tmp_path.glob("*.np*")] == [output]
    assert not [*tmp_path.glob(".*")]


def test_vectors_are_written_as_they_come(model, folder, tmp_path, monkeypatch):
    made, alive, encode = [], [], gpubof.Histogram.encode

    def watched(*arguments):
        made.append(weakref.ref(vectors := encode(*arguments)))
        alive.append(sum(one() is not None for one in made))
        return vectors

    monkeypatch.setattr(gpubof.Histogram, "encode", watched)
    monkeypatch.setattr("gpubof.engine.allowed_cores", lambda: 1)
    assert (
        command("encode", model, folder, "--device=cpu", "-o", tmp_path / "a.npz").returncode == 0
    )
    assert len(made) == 24 and max(alive) <= 3
