"""Folders as archives unpack them, and the names of their classes."""

import shutil
import unicodedata
import warnings

import pytest
from support import SMALL, command, refusal, results_of, run

from gpubof import ResultWarning, UserError
from gpubof.cli.settings import build_data, compose
from gpubof.data.sources.folders import Item, pictures_under
from gpubof.data.sources.layouts import scan
from gpubof.runtime.outputs import OutputFolder

AB = {("a", None), ("b", None)}
TRAIN = {("a", "train"), ("b", "train")}
TEST = {("a", "test"), ("b", "test")}
VAL = {("a", "val"), ("b", "val")}


def tree(root, folders):
    """One picture in each folder. A final `*` stands for the two folders `a` and `b`."""
    for pattern in folders.split() if isinstance(folders, str) else folders:
        for name in {pattern.replace("*", "a"), pattern.replace("*", "b")}:
            (root / name).mkdir(parents=True, exist_ok=True)
            (root / name / "0.png").touch()
    return root


def scanned(root, classes=None):
    """The labels and parts, and the text of the notes."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", ResultWarning)
        items = scan(root, classes)
    assert all((root / item.path).is_file() for item in items)
    return {item[1:3] for item in items}, " ".join(str(note.message) for note in notes)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("train/train/* test/test/*", TRAIN | TEST),
        ("seg_train/seg_train/* seg_test/seg_test/*", TRAIN | TEST),
        ("train/train/* test/*", TRAIN | TEST),
        ("train/* test/test/a", TRAIN | {("a", "test")}),
        ("train/images/* val/images/*", TRAIN | VAL),
        ("train/birds/* test/birds/*", TRAIN | TEST),
        ("Training/* Testing/*", TRAIN | TEST),
        ("train/* valid/* test/*", TRAIN | VAL | TEST),
        ("train/* eval/*", TRAIN | VAL),
        ("training_set/training_set/* test_set/test_set/*", TRAIN | TEST),
        ("trainset/* testset/*", TRAIN | TEST),
        ("FruitsTrain/* FruitsTest/*", TRAIN | TEST),
        ("cars_train/cars_train/* cars_test/cars_test/*", TRAIN | TEST),
        ("seg_train/* Val2017/*", TRAIN | VAL),
        ("train_1/a train_2/b test_1/*", TRAIN | TEST),
        ("train/*", TRAIN),
        ("train/train/*", TRAIN),
        ("archive/*", AB),
        ("archive/pets/*", AB),
        ("archive/train/* archive/test/* __MACOSX/archive", TRAIN | TEST),
        ("train/train/* train/test/*", TRAIN | TEST),
        ("train/a/images train/b/images test/a/images", TRAIN | {("a", "test")}),
        ("train/1 train/2 test/1", {("1", "train"), ("2", "train"), ("1", "test")}),
    ],
)
def test_known_layouts_are_read(tmp_path, folders, expected):
    assert scanned(tree(tmp_path, folders)) == (expected, "")


@pytest.mark.parametrize(
    "folders",
    [
        "bus car train",
        "bus train/steam train/diesel",
        "bus/front bus/side train/front train/side",
        "test_tube/x train_station/y",
        "bus_images train_images",
        "valid expired forged",
        "valid/x invalid/x",
        "bus_images/x train_images/y",
        "test1 test2",
        "match training",
    ],
)
def test_classes_may_be_named_like_parts(tmp_path, folders):
    expected = {(name.partition("/")[0], None) for name in folders.split()}
    assert scanned(tree(tmp_path, folders))[0] == expected


@pytest.mark.parametrize("split", ["train/{} test/{}", "train/train/{} test/test/{}"])
@pytest.mark.parametrize("names", [("car", "train"), ("control", "test")])
def test_a_split_may_hold_classes_named_like_parts(tmp_path, split, names):
    tree(tmp_path, " ".join(split.format(name, name) for name in names))
    assert scanned(tmp_path) == ({(n, part) for n in names for part in ("train", "test")}, "")


@pytest.mark.parametrize(
    ("folders", "expected", "named"),
    [
        ("seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred", TRAIN | TEST, "seg_pred"),
        ("seg_train/seg_train/* seg_pred/seg_pred", TRAIN, "seg_pred"),
        ("train/* test", TRAIN, "test"),
        ("train/* test1", TRAIN, "test1"),
        ("train/train/* test/test", TRAIN, "test"),
        ("train/* val/* test/images", TRAIN | VAL, "test"),
        ("train/* test/unknown", TRAIN, "test"),
        ("signs_train/signs_train/* signs_test/signs_test", TRAIN, "signs_test"),
        ("train/* val/* eval/*", TRAIN | VAL, "eval"),
        ("train/* test/* xray/train/* xray/test/*", TRAIN | TEST, "xray"),
        ("training_set/* samples", TRAIN, "samples"),
        ("* test", AB, "test"),
        ("* test1", AB, "test1"),
        ("* test/test", AB, "test"),
        ("* unlabelled", AB, "unlabelled"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, folders, expected, named):
    found, notes = scanned(tree(tmp_path / "r", folders))
    assert found == expected
    assert named in notes.replace(str(tmp_path), "") and "not used" in notes


@pytest.mark.parametrize(
    ("folders", "advice"),
    [
        (".", "data.labels"),
        ("train test", "data.labels"),
        ("train/train test/test", "data.labels"),
        ("train_images test_images masks", "data.labels"),
        ("train/images valid/images", "data.labels"),
        ("images/train images/val", "data.labels"),
        ("* test/*", "train/<class>/ and test/<class>/"),
        ("* train/*", "train/<class>/ and test/<class>/"),
        ("test2017/* val2017/*", "train/<class>/ and test/<class>/"),
        ("train/* train/train/* test/*", "train/<class>/ and test/<class>/"),
    ],
)
def test_other_layouts_are_refused_with_advice(tmp_path, folders, advice):
    with pytest.raises(UserError, match=advice):
        scanned(tree(tmp_path, folders))


@pytest.mark.parametrize("names", [["control", "test"], ["train", "test"], ["bus", "train", "val"]])
def test_a_folder_named_in_the_classes_is_a_class(tmp_path, names):
    assert scanned(tree(tmp_path, names), names) == ({(name, None) for name in names}, "")


def test_stored_digests_of_splits_keep_their_text():
    assert ascii(Item("é/0.png", "é")) == r"Item(path='\xe9/0.png', label='\xe9', part=None)"


class TestOutputUnderTheRoot:
    @pytest.mark.parametrize("mark", [".hydra/config.yaml", "multirun.yaml"])
    @pytest.mark.parametrize("place", ["a", "a/more"])
    def test_hydras_files_hide_no_class(self, tmp_path, mark, place):
        tree(tmp_path, "a a/more b")
        (tmp_path / place / mark).parent.mkdir(exist_ok=True)
        (tmp_path / place / mark).touch()
        expected = ["a/0.png", "a/more/0.png", "b/0.png"]
        assert [item.path for item in scan(tmp_path)] == expected
        assert list(pictures_under(tmp_path)) == expected

    def test_hydras_default_folders_are_no_classes(self, tmp_path):
        assert scanned(tree(tmp_path, "* outputs/day/run outputs/day/run/.hydra")) == (AB, "")

    @pytest.mark.parametrize("listed", [True, False], ids=["today", "before 0.3.0"])
    @pytest.mark.parametrize("place", [".", "report", "a", "a/report", "plots"])
    def test_a_report_adds_no_picture(self, tmp_path, place, listed):
        before = scan(tree(tmp_path, "* plots"))
        names = ["plots/per_class.png", "plots/per_class.pdf", "report.html"]
        output = OutputFolder(tmp_path / place, lambda folder, names: {})
        with output.held(names), output.drafting() as drafts:
            (drafts / "plots").mkdir()
            for name in names:
                (drafts / name).write_text("<title>x · gpubof report</title>", encoding="utf-8")
            output.publish(names, "report")
        if not listed:
            shutil.rmtree(tmp_path / place / ".gpubof")
        assert scan(tmp_path) == before

    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore::gpubof.ResultWarning")
    def test_real_runs_and_reports(self, folder, tmp_path):
        root = shutil.copytree(folder, tmp_path / "root")
        run(root / "demo_run")
        for seed in (0, 1):
            run(root / "bars", f"data.root={root}", f"seed={seed}")
            assert command("report", root / "bars").returncode == 0
        assert command("report", root / "bars", "-o", root / "paper").returncode == 0
        assert scan(root) == scan(folder)


class TestClassNames:
    names = ("1_1", "11", "1.10", "1.1", "007", "7", "true", "True", "null", "1e3", "-0", "inf")
    names += ("sea lion", "café", "猫", "it's", "a (1)", "a[1]", "a=b", "x:y", "100.7", "a,b")

    def labels(self, root, *overrides):
        data = build_data(compose([f"data.root={root}", *overrides]))
        return sorted({item.label for item in data.items(root, None, frozenset([".png"]))})

    @pytest.mark.parametrize(
        ("typed", "expected"),
        [
            ("[1_1,1.10,007,true,null,1e3,-0,inf]", None),
            ("[sea lion,café,猫,it's,a (1),a[1],a=b,x:y,7]", None),
            ("[ '1_1' , \"a,b\", True ]", ["1_1", "a,b", "True"]),
            (r"[sea\ lion,a\,b]", ["sea lion", "a,b"]),
        ],
    )
    def test_they_stay_as_typed(self, tmp_path, typed, expected):
        found = self.labels(tree(tmp_path, self.names), f"data.classes={typed}")
        assert found == sorted(expected or typed[1:-1].split(","))

    @pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
    @pytest.mark.parametrize("typed", ["NFC", "NFD"])
    def test_accents_match_however_they_are_composed(self, tmp_path, on_disk, typed):
        tree(tmp_path, ["b", "c", unicodedata.normalize(on_disk, "café")])
        name = unicodedata.normalize(typed, "café")
        assert scanned(tmp_path, [name, "b"])[0] == {("b", None), (name, None)}

    def test_parts_may_compose_accents_differently(self, tmp_path):
        found = scanned(tree(tmp_path, "train/b train/caf\xe9 test/cafe\u0301"))[0]
        assert len({label for label, _ in found}) == 2 and len(found) == 3

    @pytest.mark.parametrize("written", ["[1_1, 2]", "[11, 2]", "[010, 2]", "[1.10, 2]", "[no, 2]"])
    def test_what_yaml_has_changed_is_refused(self, tmp_path, written):
        root = tree(tmp_path / "root", "1_1 11 010 8 1.10 1.1 no False 2")
        (tmp_path / "experiment").mkdir()
        text = f"# @package _global_\ndata:\n  classes: {written}\n"
        (tmp_path / "experiment/mine.yaml").write_text(text)
        settings = [f"data.root={root}", "experiment=mine", "--config-dir", tmp_path]
        assert "put each name in quotes" in refusal(tmp_path / "out", *settings)

    def test_plain_numbers_need_no_quotes(self, tmp_path):
        assert scanned(tree(tmp_path, "1 2 3 1_1"), [1, 3])[0] == {("1", None), ("3", None)}

    @pytest.mark.slow
    def test_in_a_sweep(self, folder, tmp_path):
        for old, new in [("bars", "1_1"), ("blobs", "1.10"), ("checks", "é x"), ("checks", "null")]:
            shutil.copytree(folder / old, tmp_path / "root" / new)
        settings = [f"data.root={tmp_path}/root", f"hydra.sweep.dir={tmp_path}/sweep", *SMALL]
        done = command("-m", "data.classes=[1_1,é x],[1.10,null]", *settings)
        assert done.returncode == 0, done.stderr
        classes = sorted(r["data"]["classes"] for r in results_of(tmp_path / "sweep").values())
        assert classes == [["1.10", "null"], ["1_1", "é x"]]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("* flowers/*", "flowers holds the classes that lie beside it"),
        ("train/* train/more/* test/*", "more holds the classes that lie beside it"),
        ("data/train/* data/test/* docs", "data holds a split of its own"),
        ("trn/* tst/*", "trn, tst hold the same classes"),
        ("fold1/* fold2/*", "fold1, fold2 hold the same classes"),
        ("train/* tests/*", "tests, train hold the same classes"),
    ],
)
def test_a_data_set_or_a_part_of_one_is_no_class(tmp_path, folders, message):
    with pytest.raises(UserError, match=message):
        scanned(tree(tmp_path, folders))


@pytest.mark.parametrize("folders", ["cat/* dog/*", "1/* 2/*", "1/2 1/3 2/1 2/3 3/1 3/2"])
def test_classes_may_have_subfolders_of_the_same_names(tmp_path, folders):
    classes = {(folder.split("/")[0], None) for folder in folders.split()}
    assert scanned(tree(tmp_path, folders)) == (classes, "")


def test_parts_inside_the_classes_are_pooled_with_a_note(tmp_path):
    found, notes = scanned(tree(tmp_path, "*/train */test"))
    assert found == AB
    assert "divided anew" in notes
