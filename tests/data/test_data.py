"""Folders, splits and split files as users really keep them."""

import builtins
import errno
import os
import shutil
from collections import Counter

import pytest
from support import SMALL, command, refusal, rows_of, run

from gpubof import UserError
from gpubof.data.sources.folders import Item
from gpubof.data.sources.layouts import scan
from gpubof.data.sources.manifest import read_manifest
from gpubof.data.sources.split import Protocol
from gpubof.runtime.files import write_csv


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def outcome(output, *overrides):
    result = run(output, "cache=false", *overrides)
    return result["per_class"], rows_of(output / "split.csv"), rows_of(output / "predictions.csv")


@pytest.fixture(scope="module")
def tidy(folder, tmp_path_factory):
    return outcome(tmp_path_factory.mktemp("tidy"), f"data.root={folder}")


def test_litter_and_awkward_names_change_nothing(copy, tidy, tmp_path):
    for hidden in [".ipynb_checkpoints", "__MACOSX/bars", "bars/.ipynb_checkpoints"]:
        (copy / hidden).mkdir(parents=True)
        shutil.copy(copy / "blobs/0.png", copy / hidden)
    (copy / "New folder").mkdir()
    for name in [".DS_Store", "README.txt", "bars/Thumbs.db", "bars/._0.png", "bars/tmp"]:
        (copy / name).write_text("not a picture")
    messy = copy.rename(tmp_path / "données (v2), it's [size=20] ${x}")
    assert outcome(tmp_path / "résultats (1)", f"data.root={messy}") == tidy


@pytest.mark.slow
def test_home_and_relative_roots(copy, tidy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    copy.rename("2024")
    for root in ("~/2024", "2024"):
        assert outcome(tmp_path / "out", f"data.root={root}") == tidy


def test_subfolders_and_links_belong_to_their_class(copy, tmp_path):
    (copy / "bars/more").mkdir()
    (copy / "bars/0.png").rename(copy / "bars/more/0.PNG")
    (copy / "bars/more/loop").symlink_to(copy / "bars")
    (copy / "bars/up").symlink_to(copy)
    (copy / "blobs").rename(tmp_path / "elsewhere")
    (copy / "blobs").symlink_to(tmp_path / "elsewhere")
    items = scan(copy)
    assert Counter(item.label for item in items) == {"bars": 8, "blobs": 8, "checks": 8}
    assert Item("bars/more/0.PNG", "bars") in items


@pytest.mark.parametrize("split", [[], ["split.train=3", "split.test=2"]], ids=["all", "capped"])
@pytest.mark.slow
def test_unreadable_files_leave_the_tidy_result(folder, copy, tmp_path, split):
    whole = (copy / "bars/0.png").read_bytes()
    broken = {
        f"{label}/cut{n}.png": whole[: 500 + n] for label in ("bars", "checks") for n in range(4)
    }
    broken |= {"blobs/empty.jpg": b"", "blobs/phone.HEIC": b"\0\0\0\x18ftypheic" + bytes(64)}
    for name, content in broken.items():
        (copy / name).write_bytes(content)
    expected = outcome(tmp_path / "tidy", f"data.root={folder}", *split)
    for _ in ("computed", "cached"):
        result = run(tmp_path / "out", f"data.root={copy}", *split)
        assert rows_of(tmp_path / "out/split.csv") == expected[1]
        assert [row["predicted"] for row in rows_of(tmp_path / "out/predictions.csv")] == [
            row["predicted"] for row in expected[2]
        ]
        named = [name for name in broken if any(name in text for text in result["warnings"])]
        assert 0 < len(named) == result["images"]["skipped"]
        assert split or len(named) == len(broken)


def test_an_outage_fails_the_run(copy, tmp_path, monkeypatch):
    real = builtins.open

    def failing(path, *args, **kwargs):
        if str(path).endswith("bars/3.png"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", failing)
        assert "bars/3.png: Permission denied" in refusal(tmp_path / "out", f"data.root={copy}")
    (copy / "mounted").symlink_to(tmp_path / "gone")
    assert "mounted: No such file" in refusal(tmp_path / "out", f"data.root={copy}")


def test_a_copy_of_a_training_image_is_not_scored(copy, tidy, tmp_path):
    train, test = (next(r["path"] for r in tidy[1] if r["part"] == p) for p in ("train", "test"))
    shutil.copy(copy / train, copy / test)
    result = run(tmp_path / "out", f"data.root={copy}")
    assert result["images"]["test"] == len(tidy[2]) - 1
    assert test not in [row["path"] for row in rows_of(tmp_path / "out/predictions.csv")]
    assert any(test in text and train in text for text in result["warnings"])


@pytest.mark.slow
def test_a_folder_with_its_own_split(folder, tmp_path):
    for file in folder.glob("*/*.png"):
        part = {"0": "test", "1": "test", "2": "val"}.get(file.stem, "train")
        if (part, file.parent.name) != ("test", "bars"):
            (tmp_path / "data" / part / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / "data" / part / file.parent.name)
    root = f"data.root={tmp_path / 'data'}"
    result = run(tmp_path / "out", root)
    assert result["images"] == {"train": 15, "test": 4, "skipped": 0}
    assert result["per_class"] == {"blobs": 1, "checks": 1}
    result = run(tmp_path / "out", root, "split.scored=val")
    assert (result["images"]["test"], result["data"]["scored"]) == (3, "val")
    shutil.rmtree(tmp_path / "data/test")
    assert run(tmp_path / "out", root)["data"]["scored"] == "val"


@pytest.mark.slow
def test_training_images_never_stand_in_for_an_unreadable_test_folder(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "data/train")
    (tmp_path / "data/test/bars").mkdir(parents=True)
    (tmp_path / "data/test/bars/0.png").touch()
    assert "0 test images" in refusal(tmp_path / "out", f"data.root={tmp_path}/data")


def test_a_run_never_writes_over_its_split_file(folder, tmp_path):
    (tmp_path / "split.csv").write_text("mine")
    assert "write over" in refusal(
        tmp_path, f"data.root={folder}", f"split.file={tmp_path}/split.csv"
    )
    assert (tmp_path / "split.csv").read_text() == "mine"


def test_too_little_data_is_refused_with_its_numbers(copy, tmp_path):
    out, root = tmp_path / "out", f"data.root={copy}"
    assert "class bars has 8 images, but split.train=8 needs 9" in refusal(
        out, root, "split.train=8"
    )
    assert "have 1: bars" in refusal(out, root, "data.classes=[bars]")
    assert "names dots" in refusal(out, root, "data.classes=[bars,dots]")
    assert "nowhere does not exist" in refusal(out, f"data.root={tmp_path}/nowhere")
    assert "has 0 pictures" in refusal(out, f"data.root={copy}/bars")
    assert "data=xerox7 data.root=DIR" in refusal(out, "data=xerox7")


def test_names_stay_text_in_every_csv(copy, tmp_path):
    for old, new in {"bars": "=1+1", "blobs": "-1", "checks": '<b>"x",'}.items():
        (copy / old).rename(copy / new)
    first = outcome(tmp_path / "a", f"data.root={copy}")
    assert first[0].keys() == {"=1+1", "-1", '<b>"x",'}
    for rows in first[1:]:
        assert {row["label"] for row in rows} == {"'=1+1", "-1", '<b>"x",'}
        assert not any(row["path"].startswith(("=", "-")) for row in rows)
    assert (
        outcome(tmp_path / "b", f"data.root={copy}", f"split.file={tmp_path}/a/split.csv") == first
    )


@pytest.mark.slow
def test_names_that_are_not_utf_8_come_back_through_the_split_file(copy, tmp_path):
    cafe = os.fsdecode("café".encode("latin-1"))
    (copy / "blobs/0.png").rename(copy / f"blobs/{cafe}.png")
    (copy / "bars").rename(copy / cafe)
    first = outcome(tmp_path / "a", f"data.root={copy}")
    assert first[0].keys() == {cafe, "blobs", "checks"}
    assert b"\ncaf\xe9/0.png,caf\xe9," in (tmp_path / "a/split.csv").read_bytes()
    assert (
        outcome(tmp_path / "b", f"data.root={copy}", f"split.file={tmp_path}/a/split.csv") == first
    )


@pytest.mark.slow
def test_a_root_whose_name_is_not_utf_8_is_logged(copy, tmp_path):
    root = copy.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    done = command(f"data.root={root}", f"hydra.run.dir={tmp_path}/out", *SMALL)
    assert (done.returncode, done.stderr) == (0, "")
    assert r"caf\udce9" in done.stdout and r"caf\udce9" in (tmp_path / "out/gpubof.log").read_text()


class TestProtocol:
    items = tuple(
        Item(f"{label}/{n}.jpg", label)
        for label, size in [("a", 10), ("b", 45)]
        for n in range(size)
    )

    @pytest.mark.parametrize(
        ("train", "test", "expected"),
        [
            (None, None, [7, 32, 3, 13]),
            (5, None, [5, 5, 5, 40]),
            (5, 8, [5, 5, 5, 8]),
            (0.2, 0.4, [2, 9, 4, 18]),
        ],
    )
    def test_counts(self, train, test, expected):
        split = Protocol(train, test).apply(self.items)
        assert [
            n for part in split[:2] for n in Counter(i.label for i in part).values()
        ] == expected
        assert not set(split.train) & set(split.test)

    def test_the_seed_alone_decides(self):
        first = Protocol(5).apply(self.items)
        assert Protocol(5).apply(self.items[::-1]) == first
        assert Protocol(5, seed=1).apply(self.items).train != first.train
        assert Protocol(5, 2).apply(self.items).train == first.train


class TestSplitFile:
    clean = "path,label,part\nbars/0.png,bars,train\nblobs/1.png,blöbs,test\n"
    expected = (Item("bars/0.png", "bars", "train"), Item("blobs/1.png", "blöbs", "test"))

    @pytest.mark.parametrize(
        "text",
        [
            clean,
            "\ufeff" + clean.replace("\n", "\r\n"),
            clean.replace("\n", "\r"),
            "sep=;\n" + clean.replace(",", ";"),
            clean.replace(",", "\t"),
            clean.replace(",", ", "),
            clean.replace("path,label,part", "My split,,\n\n Path ,LABEL,Part").replace(
                "train", "Train"
            ),
            clean.replace("\n", "\n,,\n\n"),
            clean.replace("/", "\\"),
            clean.replace("part", "set"),
            clean.replace("bars/", "./bars/"),
            'n,part,path,label,\n1,train,"bars/0.png",bars,\n2,test,blobs/1.png,"blöbs",',
        ],
    )
    def test_as_spreadsheets_save_it(self, folder, tmp_path, text):
        (tmp_path / "split.csv").write_bytes(text.encode())
        assert tuple(read_manifest(tmp_path / "split.csv", folder)) == self.expected

    def test_any_name_that_a_run_writes_is_read_back(self, tmp_path):
        marks = ["", " ", "\t", "\r", "\n", ",", ";", '"', "'", "=", "\\", "\x85", "\udce9"]
        names = sorted({name for a in marks for b in marks for name in (f"{a}x{b}", f"{a}{b}x{a}")})
        items = [Item(f"{name}/{name}.png", name, "train") for name in names]
        for item in items:
            (tmp_path / item.label).mkdir()
            (tmp_path / item.path).touch()
        write_csv(tmp_path / "split.csv", ("path", "label", "part"), (item[:3] for item in items))
        assert read_manifest(tmp_path / "split.csv", tmp_path) == items

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (clean.encode("utf-16"), "not UTF-8"),
            (clean.encode("cp1252"), "not UTF-8"),
            (clean.replace("test", "tset").encode(), "line 3: the part is 'tset'"),
            (clean.replace("1.png", "9.png").encode(), r"line 3: .*9\.png does not exist"),
            ((clean + "./bars/0.png,bars,test").encode(), "line 4: .*already listed"),
            (clean.replace("train", 'train,"12 inch').encode(), "stray quotation mark"),
            (clean.replace("train", 'train,"1').replace("test", 'test,2"').encode(), "stray quot"),
            (clean.replace(",bars,", ",,").encode(), "line 2: .*empty"),
        ],
    )
    def test_what_is_ambiguous_is_named(self, folder, tmp_path, content, message):
        (tmp_path / "split.csv").write_bytes(content)
        with pytest.raises(UserError, match=message):
            read_manifest(tmp_path / "split.csv", folder)
