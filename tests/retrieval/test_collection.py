"""Which files an update finds new, changed and deleted, wherever things have been moved."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpubof import ResultWarning, UserError
from gpubof.retrieval.changes import compare
from gpubof.retrieval.collection import Collection
from gpubof.runtime.files import file_digest

SUFFIXES = frozenset([".png"])


class Records(SimpleNamespace):
    """All that a collection reads of an index."""

    def update(self, *paths, folder="index", forget=(), everything=False):
        """The names of the new, changed and deleted pictures."""
        collection = Collection(folder, self)
        dropped = collection.forget(forget)
        changes = compare(collection, [*map(str, paths)], SUFFIXES, everything)
        deleted = [self.names[id_] for id_ in (*dropped, *changes.deleted)]
        for id_ in (*dropped, *changes.deleted, *changes.changed):
            del self.names[id_], self.stamps[id_]
        kept = [*self.names]
        for picture in (*changes.new, *changes.changed.values()):
            id_ = max(self.names, default=-1) + 1
            self.names[id_], self.stamps[id_] = picture.name, picture.stamp
        self.notes = json.loads(json.dumps(collection.notes(changes.unchanged, kept)))
        new, changed = ([p.name for p in ones] for ones in (changes.new, changes.changed.values()))
        return new, changed, deleted

    def printed(self, folder="index"):
        return sorted(map(Collection(folder, self).printed, self.names))


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(path))


NOTHING = [], [], []
PHOTOS = ["photos/a.png", "photos/trip/b.png", "photos/trip/c.png"]


@pytest.fixture
def index(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    write(*PHOTOS)
    index = Records(names={}, stamps={}, notes={})
    assert index.update("photos") == (["a.png", "trip/b.png", "trip/c.png"], [], [])
    return index


def test_only_a_change_of_contents_counts_even_with_the_same_size_and_time(index):
    before = os.stat(PHOTOS[0])
    while os.stat(PHOTOS[0]).st_ctime_ns == before.st_ctime_ns:  # the clock ticks coarsely
        Path(PHOTOS[0]).write_text("x" * before.st_size)
        os.utime(PHOTOS[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime(PHOTOS[1], (1, 1))
    os.rename(PHOTOS[2], odd := os.fsdecode(b"photos/\xff\n.png"))
    assert index.update("photos") == ([odd[7:]], ["a.png"], ["trip/c.png"])
    assert index.update("photos") == NOTHING


def test_a_touched_file_is_read_once_more_and_not_at_every_update(index, monkeypatch):
    read = []
    monkeypatch.setattr(
        "gpubof.retrieval.changes.file_digest", lambda path: read.append(path) or file_digest(path)
    )
    os.utime(PHOTOS[0], (1, 1))
    for path in ("photos", "photos/trip", "photos"):
        assert index.update(path) == NOTHING
    assert read == [os.path.realpath(PHOTOS[0])]
    Path(PHOTOS[0]).write_text("other")
    assert index.update("photos") == ([], ["a.png"], [])
    assert index.notes["gpubof_files"]["times"] == {}


def test_a_file_is_one_picture_however_it_is_reached(index):
    os.symlink("photos", "link")
    assert index.update("link", "photos/trip", PHOTOS[0], Path("photos").absolute()) == NOTHING
    os.remove("link")
    assert index.update(".") == NOTHING


def test_other_folders_stay_until_they_are_forgotten(index):
    write("more/a.png")
    os.remove(PHOTOS[0])
    assert index.update("more") == (["a.png"], [], [])
    assert index.update("photos/trip") == NOTHING
    names = Collection("index", index).names_within(None)
    assert sorted(names.values()) == ["more/a.png", *PHOTOS]
    with pytest.raises(UserError, match="not within photos"):
        Collection("index", index).names_within("photos")
    with pytest.raises(UserError, match="png is in the index but cannot be found"):
        index.update("more", everything=True)
    assert index.update(forget=["photos/"]) == ([], [], ["a.png", "trip/b.png", "trip/c.png"])
    with pytest.raises(UserError, match="no picture there"):
        index.update(forget=["mor"])


def test_a_list_of_files_drops_those_that_have_left_their_folder(index):
    os.remove(PHOTOS[0])
    os.remove(PHOTOS[1])
    assert index.update(PHOTOS[2]) == ([], [], ["trip/b.png"])


def test_paths_open_from_any_directory(index, tmp_path, monkeypatch):
    assert index.printed() == PHOTOS
    monkeypatch.chdir("photos/trip")
    assert index.printed("../../index") == [str(tmp_path / "home" / PHOTOS[0]), "b.png", "c.png"]


def test_an_index_follows_its_pictures_or_moves_alone(index, tmp_path, monkeypatch):
    assert index.printed(tmp_path / "far/away/index") == PHOTOS
    monkeypatch.chdir(shutil.copytree(tmp_path / "home", tmp_path / "copy"))
    assert index.printed() == PHOTOS
    assert index.update("photos") == NOTHING
    os.rename("photos", "renamed")
    assert index.update("renamed") == NOTHING
    assert index.printed()[0] == "renamed/a.png"


def test_a_lost_mount_deletes_nothing(index, monkeypatch):
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda path: path.endswith("trip"))
        assert index.update("photos") == NOTHING
    for path in PHOTOS[1:]:
        os.remove(path)
    with pytest.raises(UserError, match="trip is no longer mounted"):
        index.update("photos")
    os.remove(PHOTOS[0])
    write("more/a.png")
    with pytest.raises(UserError, match="photos has no pictures any more"):
        index.update("more", "photos")
    assert index.printed() == PHOTOS


def test_a_folder_that_never_had_pictures_stops_nothing(index):
    os.mkdir("empty")
    with pytest.warns(ResultWarning, match="empty has no pictures"):
        assert index.update("empty", "photos") == NOTHING
    with pytest.raises(UserError, match="empty has no pictures"):
        index.update("empty")


def test_pictures_that_were_added_in_python_are_not_added_twice(index):
    index = Records(names={0: PHOTOS[0], 1: ""}, stamps={0: "mine", 1: ""}, notes={})
    assert index.printed() == ["image 1", PHOTOS[0]]
    assert index.update("photos") == (["trip/b.png", "trip/c.png"], ["a.png"], [])


def test_a_name_from_python_is_dropped_only_if_it_was_a_file_here(index):
    names = ["cat", "elsewhere/a.png", os.path.abspath("gone.png")]
    index = Records(names=dict(enumerate(names)), stamps=dict.fromkeys(range(3), ""))
    index.notes = {"folders": ["the user's own"]}
    assert index.update(".") == (PHOTOS, [], [names[2]])
    index.names |= {8: PHOTOS[0], 9: "photos/gone.png"}
    index.stamps |= {8: "", 9: ""}
    assert index.update("photos")[2] == ["photos/gone.png"]
    index.update(".")
    assert index.names[0] == "cat"
