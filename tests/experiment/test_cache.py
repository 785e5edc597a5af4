"""A cached run gives the uncached result, whatever has happened to the cache or the inputs."""

import os
import shutil
import threading
from importlib import import_module

import numpy as np
import pytest
from PIL import Image
from support import SMALL, command, python, run, texture

import gpubof
from gpubof.cache import fingerprints
from gpubof.cache.store import Store
from gpubof.estimator import engine_of
from gpubof.experiment import inputs_id

ENCODING = ["assign", "decode", "describe", "pool", "select", "vocabulary"]


@pytest.fixture
def attempt(folder, tmp_path):
    """Runs with the cache, holds the outcome to a run without, and says what was cached."""
    root = shutil.copytree(folder, tmp_path / "data")

    def both(*overrides):
        cached, plain = (
            run(tmp_path / name, f"data.root={root}", "device=cpu", f"cache={name}", *overrides)
            for name in ("true", "false")
        )
        for key in ("descriptors_per_image", "warnings", "images"):
            assert cached[key] == plain[key]
        assert (tmp_path / "true/predictions.csv").read_text() == (
            tmp_path / "false/predictions.csv"
        ).read_text()
        assert plain["cached"] == []
        return cached["cached"]

    return both


@pytest.mark.slow
def test_each_setting_redoes_only_what_depends_on_it(attempt):
    assert attempt() == []
    assert attempt("classifier.C=1") == sorted([*ENCODING, "gram"])
    assert attempt("classifier=chi2_svm") == attempt("classifier=naive_bayes") == ENCODING
    assert attempt("encoding.levels=0") == ["vocabulary"]


@pytest.mark.slow
def test_a_setting_that_changes_the_words_redoes_everything(attempt):
    assert attempt() == []
    changes = "seed=1 split.seed=1 features.step=5 selection=iks vocabulary.size=9 data.max_side=70"
    for change in [*changes.split(), "backend=library", "encoding=soft"]:
        assert attempt(change) == [], change


def test_files_count_by_their_contents(attempt, tmp_path):
    attempt()
    for seed, path in enumerate(sorted((tmp_path / "data/bars").iterdir())):
        before = path.stat()
        Image.fromarray(texture(80, 80, seed)).save(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert attempt() == []


@pytest.mark.slow
def test_large_pictures_are_decoded_once(attempt, tmp_path):
    for path in (tmp_path / "data/bars").iterdir():
        Image.open(path).resize((400, 400)).save(path, "BMP")
    assert attempt() == []
    assert attempt("seed=1") == ["decode"]


def test_a_users_code_is_all_that_it_imports_and_is_not_installed(tmp_path, monkeypatch):
    files = {
        "own_rule.py": "from gpubof import Selection\nclass Rule(Selection):\n"
        "    def select(self): import numpy, own_tools.deep as deep",
        "own_tools/deep.py": "from . import broken\nif True: from own_numbers import (\n  EVERY)",
        "own_tools/broken.py": "def (",
        "own_numbers.py": "EVERY = 2  # import own_other",
        "own_other.py": "",
    }
    (tmp_path / "own_tools").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    model = gpubof.BagOfFeatures(selection=gpubof.Chain([import_module("own_rule").Rule()]))
    expected = [fingerprints.file_digest(tmp_path / name) for name in list(files)[:-1]]
    assert fingerprints.users_code(model) == sorted(expected)


def test_a_setting_added_later_leaves_the_inputs_id_as_it_was(monkeypatch):
    def identify():
        model = gpubof.BagOfFeatures(selection=gpubof.Chain([gpubof.IKS()]))
        return inputs_id.inputs_id(engine_of(model), (), ["digest"])

    before = identify()
    monkeypatch.setattr(gpubof.IKS, "get_params", lambda self, deep: {**vars(self), "later": 1})
    assert identify() == before


@pytest.mark.slow
def test_a_users_stage_counts_by_its_code(folder, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from gpubof import Selection\n"
        "class Rule(Selection):\n"
        "    def select(self, features, images, context):\n"
        "        import math, \\\n            my_numbers as numbers; EVERY = numbers.EVERY\n"
        "        return features.keep(features.ranks() % EVERY == 0)\n"
    )
    kept = []
    for every in (2, 10):
        (tmp_path / "my_numbers.py").write_text(f"EVERY = {every}")
        settings = f"data.root={folder}", "selection._target_=mine.Rule", "hydra.run.dir=out"
        done = python("-m", "gpubof", *settings, *SMALL, cwd=tmp_path)
        assert "\ncached" not in done.stdout
        kept.append(int(done.stdout.split("found and ")[1].split()[0]))
    assert kept[0] == pytest.approx(5 * kept[1], rel=0.1)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda b: b[: len(b) // 2], id="truncated", marks=pytest.mark.slow),
        pytest.param(lambda b: b"", id="empty", marks=pytest.mark.slow),
        pytest.param(lambda b: b[:9] + b"\xff\x01" + b[11:], id="altered"),
    ],
)
def test_damaged_entries_are_recomputed(attempt, damage):
    attempt()
    for path, _ in Store().entries():
        path.write_bytes(damage(path.read_bytes()))
    assert attempt() == []
    assert "assign" in attempt()


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without(attempt, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert attempt() == attempt() == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_disk_that_fills_leaves_no_entry():
    store = Store()
    with store.writing("key", 10) as draft, open("/dev/full", "wb", buffering=0) as draft.file:
        draft.write(bytes(10))
        draft.note = {}
    assert list(store.entries()) == []


def test_the_size_is_bounded_and_can_be_cleared(monkeypatch):
    monkeypatch.setenv("GPUBOF_CACHE_GB", str(3500 / 2**30))
    store = Store()
    for age, (key, size) in enumerate(
        {"a": 1000, "b": 1000, "c": 1000, "d": 1000, "big": 3000}.items()
    ):
        with store.writing(key, size) as draft:
            draft.write(bytes(size))
            draft.note = {}
        if size == 1000:
            os.utime(store._path(key), (age, age))
        store.open("a")[0].close()
    assert sorted(path.stem for path, _ in store.entries()) == ["a", "c", "d"]
    assert "3 entries" in command("cache").stdout
    (store.folder / "notes.txt").touch()
    assert "0 entries" in command("cache", "clear").stdout
    assert [path.name for path in store.folder.iterdir()] == ["notes.txt"]


def test_parallel_writers_never_show_a_mixed_entry():
    seen = []

    def work(value):
        store = Store()
        for _ in range(30):
            with store.writing("shared", 1 << 17) as draft:
                for _ in range(8):
                    draft.write(bytes([value]) * (1 << 14))
                draft.note = {"value": value}
            file, note = store.open("shared")
            with file:
                seen.append(set(np.frombuffer(file.read(1 << 17), np.uint8)) == {note["value"]})

    threads = [threading.Thread(target=work, args=(value,)) for value in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert seen == [True] * 90
