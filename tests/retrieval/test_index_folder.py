"""An index on disk: what is written, what is refused, and what survives."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from search_support import photographs, points, results
from support import REPOSITORY, python

from gpubof import ImageIndex, UserError
from gpubof.retrieval import folder as folders

STORED = points(24)
RELEASED = REPOSITORY / "tests/indexes"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    index = ImageIndex(verify=3, expand=1).fit(STORED[:16], [*"abcdefghijklmnop"])
    index.notes["folders"] = ["é\udcff"]
    index.save(path := tmp_path_factory.mktemp("saved"))
    return index, path


@pytest.fixture
def path(original, tmp_path):
    return Path(shutil.copytree(original[1], tmp_path / "index"))


def files_in(path):
    return {file.name: (file.stat().st_ino, file.read_bytes()) for file in path.iterdir()}


def test_a_loaded_index_is_the_saved_one(original, path):
    loaded = ImageIndex.load(path)
    assert (loaded.verify, loaded.expand, loaded.notes) == (3, 1, {"folders": ["é\udcff"]})
    assert results(loaded, STORED[:3]) == results(original[0], STORED[:3])


def test_saving_writes_only_what_is_new_and_spares_other_files(path):
    (path / "mine.txt").write_text("mine")
    before = files_in(path)
    ImageIndex.load(path).add(STORED[16]).remove(2).save(path)
    changed = {name for name, file in files_in(path).items() if before.get(name) != file}
    assert sorted(name[:8] for name in changed - {"gpubof-index.lock"}) == ["gpubof-i", "segment-"]
    assert before.keys() <= files_in(path).keys()


def test_a_name_is_read_with_those_of_its_segment_alone(path):
    ImageIndex.load(path).remove(3).add(STORED[16:18], ["q", "r"]).save(path)
    index = ImageIndex.load(path)
    assert index.names[np.int64(17)] == "r"
    assert ["labels_by_id" in vars(one) for one in index.contents_.segments] == [False, True]
    assert [id_ for id_ in (-1, 0, 3, 16, 18, "a") if id_ in index.names] == [0, 16]


def test_a_writers_pictures_wait_in_its_own_folder(original, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with folders.writing(path := tmp_path / "new"):
        index = ImageIndex(encoder=original[0]).fit(STORED[:2])
        assert os.listdir(path) == ["gpubof-index.lock"]
        (path / ".nfs0001").touch()  # as an open file without a name appears there
        index.save(path)
    assert len(ImageIndex.load(path)) == 2
    with pytest.raises(FileNotFoundError, match="absent"):
        index.add(STORED[2:4])


def test_an_open_index_outlives_its_files(path):
    reader = ImageIndex.load(path)
    before = results(reader, STORED[:2])
    ImageIndex.load(path).fit(STORED[20:]).save(path)
    assert len({*os.listdir(path)} - {"gpubof-index.lock"}) == 3
    assert results(reader, STORED[:2]) == before


def test_a_load_that_a_writer_overtakes_starts_again(path, monkeypatch):
    writer, plain = ImageIndex.load(path).add(STORED[16:]), folders._open

    def overtaken(*arguments):
        monkeypatch.undo()
        writer.save(path)
        return plain(*arguments)

    monkeypatch.setattr(folders, "_open", overtaken)
    assert len(ImageIndex.load(path)) == 24


def test_a_second_writer_is_refused_and_loses_nothing(path):
    first, second = ImageIndex.load(path), ImageIndex.load(path)
    with folders.writing(path), ThreadPoolExecutor() as pool:
        with pytest.raises(UserError, match="being updated by another writer"):
            pool.submit(folders.writing(path).__enter__).result()
        first.add(STORED[16]).save(path)
    with pytest.raises(UserError, match="another writer has changed"):
        second.remove(0).save(path / ".." / path.name)
    assert len(ImageIndex.load(path)) == 17
    second.save(path.with_name("other"))
    assert len(ImageIndex.load(path.with_name("other"))) == 15


def test_nothing_but_an_index_is_replaced_or_opened(original, tmp_path):
    (tmp_path / "photos").mkdir()
    (file := tmp_path / "photos/index.json").write_text("mine")
    for place in (file, file.parent):
        with pytest.raises(UserError, match="in the way"):
            original[0].save(place)
        with pytest.raises(UserError, match="not a gpubof index"):
            ImageIndex.load(place)
    assert os.listdir(file.parent) == ["index.json"] and file.read_text() == "mine"
    with pytest.raises(FileNotFoundError):
        ImageIndex.load(tmp_path / "missing")


def test_a_newer_index_is_neither_opened_nor_replaced(original, path):
    (path / folders.MANIFEST).write_text('{"gpubof_index_format": 2}')
    before = files_in(path)
    for use in (ImageIndex.load, original[0].save):
        with pytest.raises(UserError, match=r"format 2.*upgrade gpubof"):
            use(path)
    assert files_in(path) == before


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("pattern", ["*.json", "*.bin", "*.safetensors"])
def test_damage_is_reported_and_a_new_index_replaces_it(path, pattern):
    [file] = path.glob(pattern)
    data = file.read_bytes()
    for damaged in (b"", data[: len(data) // 2], flipped(data), b"[]"):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match="the index is damaged"):
            ImageIndex.load(path)
    file.unlink()
    with pytest.raises(UserError, match=r"is missing|not a gpubof index"):
        ImageIndex.load(path)
    ImageIndex().fit(STORED[:2]).save(path)
    assert len(ImageIndex.load(path)) == 2


@pytest.mark.parametrize("name", ["0.rows", "points"])
def test_damage_within_a_large_index_crashes_nothing_and_is_not_merged(path, monkeypatch, name):
    monkeypatch.setattr(folders, "_ALWAYS_CHECKED", 0)
    [file], [segment] = path.glob("*.bin"), ImageIndex.load(path).contents_.segments
    with file.open("r+b") as stream:
        stream.seek(segment.arrays.layout[name].offset)
        stream.write(np.random.default_rng(0).bytes(segment.arrays[name].nbytes))
    index = ImageIndex.load(path)
    assert index.search(STORED[0])[0].shape == (1, 10) and len(index.neighbours()[0]) == 16
    for use in (lambda: index.add(STORED[16:]), lambda: ImageIndex.load(path, thorough=True)):
        with pytest.raises(UserError, match=f"damaged: {name}"):
            use()


def test_a_full_disk_or_bad_notes_leave_the_old_index(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    index, before = ImageIndex.load(path).add(STORED[16:]), files_in(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*segment-"):
        index.save(path)
    index.notes["folders"] = {1, 2}
    with pytest.raises(UserError, match="JSON"):
        index.save(path)
    assert files_in(path) == before


def test_everything_is_on_the_disk_before_the_manifest_names_it(original, tmp_path, monkeypatch):
    steps, rename = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda file: steps.append(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (steps.append("commit"), rename(*paths)))
    original[0].save(path := tmp_path / "index")
    files = {file.stat().st_ino for file in path.iterdir() if file.suffix != ".lock"}
    assert {*steps[:-3]} == files
    assert steps[-3:] == [path.stat().st_ino, "commit", path.stat().st_ino]


@pytest.mark.slow
@pytest.mark.parametrize("trial", ["kills", "crowd"])
def test_real_processes(trial, tmp_path):
    done = python(Path(__file__).with_name("index_processes.py"), trial, tmp_path / "work")
    assert done.returncode == 0, done.stderr[-3000:]


def test_an_index_of_format_1_still_opens_and_grows(tmp_path):
    """It has ASMK, tf-idf and VLAD channels, two segments and a removed picture."""
    path = shutil.copytree(RELEASED / "format_1", tmp_path / "index")
    index, expected = ImageIndex.load(path), json.loads((RELEASED / "format_1.json").read_text())
    assert [*index.names.values()] == expected["names"] and index.notes == expected["notes"]
    ids, scores = index.set_params(verify=0, expand=0).neighbours(k=3)
    assert ids.tolist() == expected["neighbours"]
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-5)
    index.set_params(verify=3).add(photographs(20)[7:10]).save(path)
    assert ImageIndex.load(path).search(photographs(20)[1:10:4], 1)[0].tolist() == [[1], [5], [9]]
