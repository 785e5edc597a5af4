"""`data.labels`: tables as people publish and save them."""

import shutil
import warnings
from collections import Counter

import pytest
from support import refusal, rows_of, run

from gpubof import ResultWarning, UserError
from gpubof.cli.settings import build_data, compose
from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.folders import Item
from gpubof.data.sources.split import Protocol

PICTURES = frozenset([".jpg", ".png"])
CLEAN = [Item("0.jpg", "cat"), Item("1.jpg", "sea lion"), Item("2.jpg", "cat")]
PARTS = [i._replace(part=p) for i, p in zip(CLEAN, ["train", "train", "val"], strict=True)]


@pytest.fixture
def read(tmp_path):
    """The items of a table, whose lines are separated by ` / `, and whose files are made first."""

    def read(text, files="0.jpg 1.jpg 2.jpg", **settings):
        for name in files.split():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).touch()
        (tmp_path / "labels.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
        data = DataSet(labels=str(tmp_path / "labels.csv"), **settings)
        return data.items(tmp_path / "root", None, PICTURES)

    return read


def labelled(*labels, header="filename,label"):
    return " / ".join([header, *(f'{n}.jpg,"{label}"' for n, label in enumerate(labels))])


@pytest.mark.parametrize(
    "text",
    [
        "filename,label / 0.jpg,cat / 1.jpg,sea lion / 2.jpg,cat",
        "id,label / 0,cat / 1,sea lion / 2,cat",
        "Class;Image ID / cat;0 / sea lion;1 / cat;2",
        "Bild\tTier / 0.jpg\tcat / 1.jpg\tsea lion / 2.jpg\tcat",
        "Tiere, 2024 /  / Nr;Tier / 0;cat / 1;sea lion / 2;cat",
        "0.jpg,cat / 1.jpg,sea lion / 2.jpg,cat",
        "Bild,Tier,Remarks / 0.jpg,cat,old / 1.jpg,sea lion, / 2.jpg,cat,",
        "cat,0 / sea lion,1 / cat,2",
        '0.jpg cat / 1.jpg "sea lion" / 2.jpg cat',
        "0,1 / 0.jpg,cat / 1.jpg,sea lion / 2.jpg,cat",
        ",id,animal / 2,0,cat / 0,1,sea lion / 1,2,cat",
        "id,file_name,width,species / 2,0.jpg,9,cat / 0,1.jpg,9,sea lion / 1,2.jpg,8,cat",
        "file,label / 0.JPG,cat / # more / file,label / 1.jpg,sea lion / 2.jpg,cat / 2.jpg,cat",
        'file,label,note / 0.jpg,cat,"grey, / old" / 1.jpg,sea lion / 2.jpg,cat',
    ],
)
def test_usual_tables(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "filename,label,part / 0.jpg,cat,train / 1.jpg,sea lion,Train / 2.jpg,cat,valid",
        "Usage,id,animal / Training,0,cat / Training,1,sea lion / Validation,2,cat",
        "0.jpg,cat,train / 1.jpg,sea lion,train / 2.jpg,cat,val",
        "name,label,is_valid / 0.jpg,cat,False / 1.jpg,sea lion,False / 2.jpg,cat,True",
        "name,label,group / 0.jpg,cat,train / 1.jpg,sea lion,train / 2.jpg,cat,val",
    ],
)
def test_parts(read, text):
    assert read(text) == PARTS


@pytest.mark.parametrize("header", ["id,label / ", "key,kind / ", ""])
def test_labels_that_are_ids_too(read, header):
    assert read(f"{header}0,1 / 1,0 / 2,1") == [
        Item("0.jpg", "1"),
        Item("1.jpg", "0"),
        Item("2.jpg", "1"),
    ]


@pytest.mark.parametrize(
    "labels",
    [
        ("007", "7", "1.10", "1.1", "true"),
        ("train", "train", "bus"),
        ("lion", "sea lion", "sea otter"),
        ("apple, red", "apple, green", "pear"),
        ("a|b", "c", "d"),
    ],
)
@pytest.mark.parametrize("header", ["filename,label", "x,kind"])
def test_labels_stay_text(read, labels, header):
    files = " ".join(f"{n}.jpg" for n in range(len(labels)))
    assert [item.label for item in read(labelled(*labels, header=header), files)] == list(labels)


def test_accents_in_names_and_labels(read):
    text = "id,label / \xe9a,th\xe9 / e\u0301b.jpg,the\u0301"
    expected = [Item("e\u0301a.jpg", "th\xe9"), Item("\xe9b.jpg", "th\xe9")]
    assert read(text, "e\u0301a.jpg \xe9b.jpg") == expected


def test_bare_names_are_found_in_subfolders(read):
    items = read("id,label / x,a / 0,a / 0,b", "train/x.png train/a/0.png train/b/0.png")
    assert [item.path for item in items] == ["train/x.png", "train/a/0.png", "train/b/0.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (labelled("Ant", "bee", "ant"), "'Ant' on line 2 and 'ant' on line 4"),
        (labelled("cat.", "b", "cat"), "Spell them alike"),
        (labelled("cat\u200b", "b", "cat"), "Spell them alike"),
        ("id,image_id,label / 0,1,a / 1,0,b / 2,9,a", "id, image_id.*data.path_column"),
        ("file,x,y,kind / 0.jpg,1,2,a / 1.jpg,1,2,b", "data.label_column"),
        ("file,label / 0.jpg,a / total", "line 3 has only one cell"),
        (labelled("1", "2", "1.0"), "Spell them alike"),
        (labelled("a b", "c", "a  b"), "Spell them alike"),
        (labelled("a", "c", "a|b"), r"line 4: 'a\|b' looks like several"),
        (labelled("a|b", "b|c", "d"), "several labels"),
        (labelled("a; b", "b", "d"), "several labels"),
        (labelled("a,b", "b,c", "d"), "several labels"),
        (labelled("['a', 'b']", "['a']", "['c']"), "several labels"),
        (labelled("a b", "a", "b"), "several labels"),
        (labelled("clear road", "haze road", "cloudy", header="image,tags"), "several labels"),
        ("file,label / 0.jpg,a / 0.jpg,b", "line 3: .*already listed on line 2"),
        ("file,label / 0.jpg,a / 1.jpg,a,b", "line 3 has more cells"),
        ("id,cat,dog / 0,1,0 / 1,0,1 / 2,1,0", "label: cat, dog.*data.label_column"),
        ("file,label,label / 0.jpg,a,b", "data.label_column"),
        ("left,right,label / 0.jpg,1.jpg,a / 1.jpg,2.jpg,b", "left, right.*data.path_column"),
        ("file,label,split / 0.jpg,a,1", "line 2: .*data.part_column=false"),
        ("file,label / 0.jpg,a / 1.jpg,", "line 3: the label is empty"),
        ("9.jpg,a / 0.jpg,b", r"line 1: .*9\.jpg does not exist"),
        ("9,a / 0,b / 1,b", "line 1: .*9 does not exist"),
        ("x,y / 8.jpg,a / 9.jpg,b", r"no row with .* such as 0\.jpg"),
        ("file / 0.jpg / 1.jpg", "no row with a label"),
        ("", "no row with a label"),
    ],
)
def test_what_is_unclear_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("0.jpg 0.png", "any of 0.jpg, 0.png"),
        ("train/0.jpg test/0.jpg", "any of test/0.jpg, train/0.jpg"),
        ("1.jpg thumbnails/0.jpg", "does not exist"),
    ],
)
def test_an_id_never_takes_another_picture(read, files, message):
    with pytest.raises(UserError, match=message):
        read("id,label / 0,a", files)


def test_named_classes_are_taken_as_they_are(read):
    items = read(labelled("A", "a", "A|a"), classes=["A", "a"])
    assert items == [Item("0.jpg", "A"), Item("1.jpg", "a")]
    with pytest.warns(ResultWarning, match="similar labels .*: A$"):
        assert read(labelled("A", "a"), classes=["a"]) == [Item("1.jpg", "a")]


def test_folders_that_differ_in_case_stay_apart(read):
    items = read("path,label / A/0.jpg,A / a/1.jpg,a", "A/0.jpg a/1.jpg")
    assert [item.label for item in items] == ["A", "a"]


def test_lost_rows_and_missing_labels_are_noted(read):
    with pytest.warns(ResultWarning) as notes:
        assert [item.label for item in read(labelled("EU", "NA"))] == ["EU", "NA"]
    assert "NA is taken as a class" in str(notes[0].message)
    assert "such as 2.jpg" in str(notes[1].message)


def test_keys_choose_columns_and_paths_are_typed_as_they_are(tmp_path):
    table = tmp_path / "étiquettes (v2), [a=b].csv"
    table.write_text("a,b,Größe (cm),2,split\nx.png,y.png,1.10,q,0", encoding="utf-8")
    for name in ("x.png", "y.png"):
        (tmp_path / name).touch()
    keys = ["data.path_column=b", "data.label_column=Größe (cm)", "data.part_column=false"]
    keys += [f"data.labels={table}", "data.group_column=1"]
    data = build_data(compose(keys))
    with pytest.warns(ResultWarning, match="x.png"):
        items = data.items(data.locate(None, tmp_path / "unused"), None, PICTURES)
    assert items == [Item("y.png", "1.10", None, "x.png")]


def test_a_table_gives_the_result_of_its_folders(folder, tmp_path):
    rows = [f"{path.parent.name}/{path.stem},{path.parent.name}" for path in folder.glob("*/*")]
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(["id,label", *rows]))
    run(tmp_path / "a", f"data.root={folder}", "split.train=4")
    run(tmp_path / "b", f"data.root={folder}", "split.train=4", f"data.labels={table}")
    for name in ("split.csv", "predictions.csv"):
        assert rows_of(tmp_path / "a" / name) == rows_of(tmp_path / "b" / name)
    shutil.copy(table, split := tmp_path / "split.csv")
    settings = [tmp_path / "c", f"data.root={folder}", f"split.file={split}"]
    assert "no column that says train" in refusal(*settings)
    assert "both give labels" in refusal(*settings, f"data.labels={table}")


class TestGroups:
    # Twelve patients of five pictures each. Every third patient has pictures of both classes.
    items = tuple(
        Item(f"{patient}_{n}.jpg", "ab"[(patient + n * (patient % 3 == 0)) % 2], None, str(patient))
        for patient in range(12)
        for n in range(5)
    )

    def test_the_column_is_read(self, read):
        items = read("file,label,group / 0.jpg,a,p / 1.jpg,b,p / 2.jpg,b,")
        assert [item.group for item in items] == ["p", "p", None]

    @pytest.mark.parametrize("train", [None, 0.5, 12])
    def test_no_group_straddles_the_split(self, train):
        splits = [Protocol(train, seed=seed).apply(self.items) for seed in range(10)]
        assert len({tuple(split.test) for split in splits}) > 5
        for split in splits:
            assert not {item.group for item in split.train} & {item.group for item in split.test}
            assert {item.label for item in split.test} == {"a", "b"}
            sizes = Counter(item.label for item in split.train)
            if train == 12:
                assert sizes == {"a": 12, "b": 12}
            else:
                assert sorted(split.train + split.test) == sorted(self.items)
                assert all(0 <= size - 30 * (train or 0.7) < 10 for size in sizes.values())

    def test_a_class_of_one_group_is_refused(self):
        with pytest.raises(UserError, match="class c has 2 images in 1 groups"):
            Protocol().apply([*self.items, Item("x", "c", None, "z"), Item("y", "c", None, "z")])

    def test_given_parts_must_keep_groups_whole(self):
        whole = [i._replace(part="test" if i.group == "0" else "train") for i in self.items]
        with warnings.catch_warnings(action="error"):
            assert len(Protocol().apply(whole).test) == 5
        leaking = [*whole, Item("x", "a", "test", "7")]
        with pytest.raises(UserError, match="both training and test images: 7"):
            Protocol().apply(leaking)
        with pytest.warns(ResultWarning, match="both training and test images: 7"):
            assert len(Protocol(file="split.csv").apply(leaking).test) == 6
