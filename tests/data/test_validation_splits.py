"""Held-out images and folds, with groups, copies and several labels."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from gpubof import UserError
from gpubof.data.sources.folders import Item
from gpubof.data.sources.layouts import unlabelled
from gpubof.data.sources.manifest import read_manifest
from gpubof.data.sources.split import Protocol

SIZES = {"ant": 31, "bee": 10, "cat": 17}
ITEMS = [Item(f"{label}/{n}.jpg", label) for label, size in SIZES.items() for n in range(size)]


def sizes(items):
    return Counter(label for item in items for label in item.classes)


def patients(seed):
    """Forty groups of uneven sizes, each mostly of one class."""
    rng, items = random.Random(seed), []
    for group in range(40):
        for number in range(rng.randint(1, 12)):
            label = "abc"[group % 3] if rng.random() < 0.7 else rng.choice("abc")
            items.append(Item(f"{group}-{number}.jpg", label, group=f"p{group}"))
    return items


def tagged(seed):
    rng, chances = random.Random(seed), {"a": 0.6, "b": 0.3, "c": 0.1, "d": 0.03}
    rows = [tuple(name for name, p in chances.items() if rng.random() < p) for _ in range(500)]
    return [Item(f"{n}.jpg", "|".join(row), labels=row) for n, row in enumerate(rows)]


@pytest.mark.parametrize(("val", "held"), [(3, [3, 3, 3]), (0.2, [6, 2, 3]), (0.99, [30, 9, 16])])
def test_val_holds_out_exactly_what_is_asked(val, held):
    split = Protocol("all", val=val).apply(ITEMS)
    assert [*sizes(split.test).values()] == held
    assert sorted(split.images) == sorted(ITEMS)
    assert Protocol("all", val=val).apply(ITEMS[::-1]) == split
    assert Protocol("all", val=val, seed=1).apply(ITEMS) != split


@pytest.mark.parametrize("count", [2, 3, 5, 7])
def test_folds_divide_the_training_images_evenly(count):
    split = Protocol(folds=count).apply(ITEMS)
    assert [item.path for item in split.train] == [i.path for i in Protocol().apply(ITEMS).train]
    folds = [fold.test for fold in split.folds()]
    assert len(folds) == count
    assert np.ptp([len(fold) for fold in folds]) <= 1
    assert all(np.ptp([sizes(fold)[label] for fold in folds]) <= 1 for label in SIZES)


@pytest.mark.parametrize("seed", range(5))
def test_no_group_straddles_any_split(seed):
    items = patients(seed)
    test = Protocol(seed=seed).apply(items).test
    held, folded = (Protocol(seed=seed, **k).apply(items) for k in ({"val": 0.25}, {"folds": 4}))
    for parts in ([test, held.train, held.test], [test, *(fold.test for fold in folded.folds())]):
        assert sum(map(len, parts)) == len(items)
        assert sum(len({item.group for item in part}) for part in parts) == 40
    assert all(abs(sizes(held.test)[c] - n / 4) <= 3 for c, n in sizes(held.images).items())


def test_groups_are_folded_as_evenly_as_by_scikit_learn():
    ours = theirs = 0
    for items in map(patients, range(5)):
        labels, groups = [item.label for item in items], [item.group for item in items]
        other = StratifiedGroupKFold(5).split(labels, labels, groups)

        def spread(folds):
            return np.std([[sizes(fold)[label] for label in "abc"] for fold in folds], 0).sum()

        theirs += spread([[items[at] for at in held] for _, held in other])
        ours += spread([fold.test for fold in Protocol("all", folds=5).apply(items).folds()])
    assert ours <= theirs


def test_groups_that_share_a_picture_stay_together():
    items = patients(0)
    same = {"0-0.jpg": "x", "1-0.jpg": "x", "2-0.jpg": "y", "3-0.jpg": "y"}
    split = Protocol("all", folds=8).apply(
        items, lambda some: [same.get(i.path, i.path) for i in some]
    )
    folds = defaultdict(set)
    for item in split.train:
        folds[item.group].add(item.fold)
    assert (folds["p0"], folds["p2"]) == (folds["p1"], folds["p3"])


@pytest.mark.parametrize("keys", [{"val": 0.3}, {"folds": 2}])
def test_a_class_in_one_group_is_refused(keys):
    items = [item._replace(group="hive" if item.label == "bee" else None) for item in ITEMS]
    with pytest.raises(UserError, match=r"class bee.*stay together"):
        Protocol("all", **keys).apply(items)


def test_a_data_sets_own_parts_are_respected():
    parts = ["train", "train", "val", "test"]
    items = [item._replace(part=parts[n % 4]) for n, item in enumerate(ITEMS)]
    for keys in ({"val": 1}, {"folds": 2}):
        assert {item.part for item in Protocol(**keys).apply(items).images} == {"train"}
        with pytest.raises(UserError, match=r"split\.train=null"):
            Protocol("all", **keys).apply(items)
    assert len(Protocol("all").apply(items).train) == len(items)
    with pytest.raises(UserError, match="both val and test images: g"):
        Protocol().apply([i._replace(group=None if i.part == "train" else "g") for i in items])


@pytest.mark.parametrize("seed", range(3))
def test_every_one_of_several_labels_gets_its_share(seed):
    items = tagged(seed)
    split, totals = Protocol(seed=seed).apply(items), sizes(items)
    assert sorted(split.images) == sorted(items)
    assert all(abs(sizes(split.train)[c] - 0.7 * n) <= 2 for c, n in totals.items())
    for fold in Protocol("all", folds=5).apply(items).folds():
        assert all(abs(sizes(fold.test)[c] - n / 5) <= 2 for c, n in totals.items())
    capped = sizes(Protocol(test=4).apply(items).test)
    assert all(2 <= capped[label] <= 6 for label in totals)


@pytest.mark.parametrize(
    ("separator", "rows"),
    [
        ("|", "1,dog | cat\n2,dog\n3,"),
        (" ", "1,cat dog\n2,dog\n3,"),
        (",", "1,\"['dog', 'cat']\"\n2,['dog']\n3,[]"),
        (";", "1,dog\n2,dog\n3,\n1,cat"),
    ],
)
def test_several_labels_are_read_from_a_cell_or_from_rows(tmp_path, separator, rows):
    for name in "123":
        (tmp_path / f"{name}.jpg").touch()
    (tmp_path / "table.csv").write_text(f"id,labels\n{rows}\n")
    items = read_manifest(tmp_path / "table.csv", tmp_path, separator=separator)
    assert [item.labels for item in items] == [("cat", "dog"), ("dog",), ()]
    assert items[0].label == f"cat{separator}dog"


def test_an_encoder_is_not_fitted_to_a_test_folder(tmp_path):
    for name in ("train/a.jpg", "2019/may/b.jpg", "c.jpg", "test_set/d.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="test_set/d.jpg"):
        items = unlabelled(tmp_path)
    assert len(Protocol(classifies=False).apply(items).train) == 3
    assert len(Protocol("all", classifies=False).apply(items).train) == 4
    assert len(Protocol(2, classifies=False).apply(items).train) == 2
