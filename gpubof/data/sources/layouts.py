"""Which folders of a data set are classes, which are parts of a split, and which only wrap."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.data.sources.folders import Folder, Item
from gpubof.data.sources.names import PART_NAMES, Classes, choose_classes, composed, listed, note

log = logging.getLogger("gpubof")

# Words that say nothing of what the pictures show, as in `test_set` and `seg_pred`.
_FILLERS = {"set", "data", "dataset", "images", "image", "imgs", "img", "seg", "split", "folder"}
_HELD_OUT = {"eval", "evaluation", "dev", "holdout"}
_UNLABELLED = {"pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"}
_SCORED = {name for name, part in PART_NAMES.items() if part != "train"}
_NEVER_CLASSES = _SCORED | _UNLABELLED
# Names that prove nothing alone, but are parts if they all hold the same classes.
_LIKE_A_PART = re.compile(r"(tr|trn|te|ts|tst|tests|trainval|fold|part|batch|)")
_USE_A_TABLE = "Sort them into a folder for each class, or give a table as data.labels=FILE.csv"
_OR_NAME_THEM = "or name the classes in data.classes"
_NO_CLASSIFIER = "classifier=none learns an encoder without labels"

ClassFolder = tuple[Folder, str | None]  # with its part, if the data set has a split


def scan(
    root: Path, classes: Classes = None, suffixes: frozenset[str] = PICTURE_SUFFIXES
) -> list[Item]:
    """The labelled pictures of a folder.

    Parameters
    ----------
    root : Path
        It holds `<class>/`, or `train/<class>/` and its test or val siblings. Folders that only
        wrap those, as unpacked archives do, are looked through.
    classes : sequence of str, optional
        The classes to keep. A folder that is named here is a class, even if it is called `test`.
    suffixes : frozenset of str
        Those of the files that count as pictures, in lower case.
    """
    top = Folder(str(root), suffixes)
    named = {composed(str(name)) for name in classes or ()}
    if not (found := _class_folders(top, None, named)):
        example = "<picture>" if suffixes == PICTURE_SUFFIXES else f"<name>{min(suffixes)}"
        raise UserError(
            f"{root} has 0 pictures in class folders: expected {root / '<class>' / example}"
            + (f". {_USE_A_TABLE}. {_NO_CLASSIFIER}" if any(top.pictures()) else "")
        )
    labels = choose_classes((folder.name for folder, _ in found), classes, root)
    return [
        Item(path, labels[folder.name], part)
        for folder, part in found
        if folder.name in labels
        for path in folder.pictures()
    ]


def unlabelled(
    root: Path, suffixes: frozenset[str] = PICTURE_SUFFIXES, way_in: str = "with split.train=all"
) -> list[Item]:
    """A folder's pictures at any depth. Those in a `test` or `val` folder get that part."""
    items = []
    for path in Folder(str(root), suffixes).pictures():
        held = [name for name in path.split("/")[:-1] if _means(name, _SCORED)]
        items.append(Item(path, "", _part_named(held[0]) if held else None))
    if not items:
        raise UserError(f"{root} has 0 pictures")
    if held := [item.path for item in items if item.part]:
        note(f"{len(held)} pictures such as {held[0]} are used only {way_in}")
    return items


def _class_folders(folder: Folder, part: str | None, named: set[str]) -> list[ClassFolder]:
    """`part` is "train" inside a training folder that has no siblings."""
    inner = folder.subfolders()
    if len(inner) == 1 and (found := _inside_wrapper(inner[0], part, named)):
        _note_loose_pictures(folder)
        return found
    if parts := _parts(inner, named, strict=part is None):
        _note_loose_pictures(folder)
        if unused := [other.name for other in inner if other not in parts]:
            note(
                f"{folder.path} has its own split, so these folders are not used: {listed(unused)}"
            )
        return list(_split_classes(parts))
    found = _classes_in(folder, inner, part, named)
    if not named:
        _require_no_data_set_among(inner)
    return [entry for entry in found if part or not _left_out(entry[0], inner, named)]


def _inside_wrapper(only: Folder, part: str | None, named: set[str]) -> list[ClassFolder]:
    """The classes within a folder that has no siblings, unless it is a class itself."""
    inner, trains = only.subfolders(), _part_named(only.name) == "train"
    if trains and not inner:
        raise _no_classes(only)
    if not inner or not (trains or _parts(inner, named, strict=True) or not only.own_pictures()):
        return []
    if not trains:
        log.info("%s is the only folder, so the classes are taken from inside it", only.path)
    return _class_folders(only, "train" if trains else part, named)


def _parts(folders: Sequence[Folder], named: set[str], strict: bool) -> dict[Folder, str]:
    """The folders that are parts of a split, if they are that and not classes with such names.

    With `strict`, names alone are proof. Otherwise the parts must hold the same classes.
    """
    parts = {folder: part for folder in folders if (part := _part_named(folder.name))}
    if set(parts.values()) == {"train"}:
        parts |= {folder: "val" for folder in folders if _means(folder.name, _HELD_OUT)}
    training = [folder for folder, part in parts.items() if part == "train"]
    scored = [folder for folder in parts if folder not in training]
    trained = {name for folder in training for name in _class_names(folder)}
    if not training or not (trained or named.isdisjoint(composed(f.name) for f in training)):
        return {}
    shared = any(trained & _class_names(folder) for folder in scored)
    if not (strict or shared):
        return {}
    plain = {folder: part for folder, part in parts.items() if folder.name.lower() in PART_NAMES}
    if "train" in plain.values() and len(plain) > 1:
        return plain
    # Such as `cars_train` and `cars_test`, but not `train_station` and `test_tube`.
    paired = not {_subject(f.name) for f in training}.isdisjoint(_subject(f.name) for f in scored)
    others = [f for f in folders if f not in training and not _means(f.name, _NEVER_CLASSES)]
    alone = not others or any(_names_a_set(folder, others) for folder in training)
    return parts if shared or paired or (trained and alone) else {}


def _names_a_set(folder: Folder, others: Sequence[Folder]) -> bool:
    """True for `training_set`, but not for `train`, or for `train_images` beside `bus_images`."""
    rest = re.sub(r"train(ing)?|[\W\d_]", "", folder.name.lower())
    return not _subject(folder.name) and not any(rest in other.name.lower() for other in others)


def _split_classes(parts: dict[Folder, str]) -> Iterator[ClassFolder]:
    training = [folder for folder, part in parts.items() if part == "train"]
    holders = {folder: _unwrapped(folder, set(), len(training) == 1) for folder in training}
    trained = {composed(f.name) for holder in holders.values() for f in holder.subfolders()}
    if not trained:
        raise _no_classes(holders[training[0]])
    for folder, part in parts.items():
        holder = holders.get(folder) or _unwrapped(folder, trained)
        if inner := holder.subfolders():
            yield from _classes_in(holder, inner, part, set())
        else:
            _note_unlabelled(holder)


def _unwrapped(folder: Folder, classes: set[str], any_name: bool = True) -> Folder:
    """The folder within `train/train/` or `test/images/` that holds classes or bare pictures."""
    while len(inner := folder.subfolders()) == 1:
        name = inner[0].name
        if composed(name) in classes and len(classes & _class_names(inner[0])) < 2:
            break
        generic = name == folder.name or not _subject(name) or _means(name, {"unknown"})
        if not (generic or (any_name and inner[0].subfolders() and not inner[0].own_pictures())):
            break
        _note_loose_pictures(folder)
        folder = inner[0]
    return folder


def _class_names(folder: Folder) -> set[str]:
    """What a part's classes would be called, however deep they are wrapped."""
    names: set[str] = set()
    while len(inner := folder.subfolders()) == 1:
        folder = inner[0]
        names |= {composed(folder.name)} if _subject(folder.name) else set()
    return names | {composed(one.name) for one in inner}


def _classes_in(
    folder: Folder, inner: Sequence[Folder], part: str | None, named: set[str]
) -> list[ClassFolder]:
    """The subfolders as classes, unless one of them is a part of a split that is out of place."""
    if inner:
        _note_loose_pictures(folder)
    names = {composed(one.name) for one in inner}
    for one in inner:
        if named and composed(one.name) not in named:
            continue
        if one.is_output():
            note(f"{one.path} holds a run's files and other pictures, and is taken as a class")
        if not named and not _part_named(one.name):
            _require_no_copy(one, inner)
        if named or not _part_named(one.name) or not (held := _class_names(one)):
            continue
        if len(held & names) > 1 or (not part and _is_no_class(one, inner)):
            raise UserError(
                f"{one.path} is named like a part of a split, but is not beside a training "
                f"folder of classes. Arrange {folder.path} as train/<class>/ and test/<class>/, "
                "give one part as data.root, or name the classes in data.classes"
            )
        if not part and not _subject(one.name):
            note(
                f"{one.path} is taken as one class. If its subfolders are the classes, "
                "give it as data.root"
            )
    return [(one, part) for one in inner]


def _require_no_copy(folder: Folder, siblings: Sequence[Folder]) -> None:
    """An archive that was packed twice holds its classes again, in a folder beside them."""
    if not 2 < len(siblings) <= len(held := _class_names(folder)) + 1:
        return
    others = [other for other in siblings if other != folder]
    repeated = all(composed(other.name) in held for other in others)
    if repeated and not any(other.subfolders() for other in others):
        raise UserError(
            f"{folder.path} holds the classes that lie beside it, and so seems to be no class. "
            f"Give it as data.root, move it away, {_OR_NAME_THEM}"
        )


def _require_no_data_set_among(folders: Sequence[Folder]) -> None:
    """Stop if what would become classes are whole data sets, or the parts of one."""
    inner = {folder: folder.subfolders() for folder in folders}
    parts = {folder: _parts(inner[folder], set(), strict=False) for folder in folders}
    if (split := [folder for folder in folders if parts[folder]]) and len(split) < len(folders):
        raise UserError(
            f"{split[0].path} holds a split of its own, and so seems to be no class. "
            f"Give it as data.root, {_OR_NAME_THEM}"
        )
    held = {frozenset(composed(one.name) for one in inner[folder]) for folder in folders}
    if held and all(
        {"train"} < {PART_NAMES.get(n.lower()) for n in names} - {None} for names in held
    ):
        note(
            f"the classes have parts inside them, as in {folders[0].path}, which are pooled and "
            "divided anew. To keep that split, arrange it as train/<class>/ and test/<class>/"
        )
    same_classes = len(folders) > 1 and len(held) == 1 and len(min(held)) > 1
    if same_classes and all(_LIKE_A_PART.fullmatch(_subject(f.name)) for f in folders):
        raise UserError(
            f"{listed(folder.name for folder in folders)} hold the same classes, and so seem to "
            f"be parts of a split. Call them train and test, give one as data.root, {_OR_NAME_THEM}"
        )


def _left_out(folder: Folder, siblings: Sequence[Folder], named: set[str]) -> bool:
    """A folder such as `test` among classes holds unlabelled pictures, unless the user says so."""
    if named or not _is_no_class(folder, siblings):
        return False
    _note_unlabelled(folder, ". If it is a class, name all the classes in data.classes")
    return True


def _is_no_class(folder: Folder, siblings: Sequence[Folder]) -> bool:
    """True for `test` or `val`, but not for `valid` beside `invalid` or `test1` beside `test2`."""
    if not _means(folder.name, _NEVER_CLASSES):
        return False
    others = [other.name.lower() for other in siblings if other != folder]
    if folder.name.lower() == "valid":  # a usual class name, so it needs class folders to be a part
        return bool(folder.subfolders()) and not any("valid" in other for other in others)
    series = re.sub(r"\d+", "0", folder.name.lower())
    return not any(re.sub(r"\d+", "0", other) == series for other in others)


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    joined = rf"^({'|'.join(PART_NAMES)})({'|'.join(_FILLERS)})$"  # such as `trainset`
    return [re.sub(joined, r"\1", word) for word in words if word not in _FILLERS]


def _part_named(name: str) -> str | None:
    """The part that a name such as `train`, `training_set`, `seg_test` or `val2017` suggests."""
    parts = {PART_NAMES[word] for word in _words(name) if word in PART_NAMES}
    return parts.pop() if len(parts) == 1 else None


def _means(name: str, meanings: set[str]) -> bool:
    words = _words(name)
    return bool(words) and meanings.issuperset(words)


def _subject(name: str) -> str:
    """What a name says besides its part: "cars" for `cars_train`, and nothing for `test_set`."""
    if not re.search(r"[^\W\d_]", name):
        return name
    return " ".join(word for word in _words(name) if word not in {*PART_NAMES, *_UNLABELLED})


def _no_classes(folder: Folder) -> UserError:
    return UserError(
        f"{folder.path} has 0 pictures in class folders, so its pictures have no labels. "
        f"{_USE_A_TABLE}. If {folder.name} is a class, name all the classes in data.classes"
    )


def _note_unlabelled(folder: Folder, advice: str = "") -> None:
    count = sum(1 for _ in folder.pictures())
    note(f"the {count} pictures in {folder.path} have no labels and are not used{advice}")


def _note_loose_pictures(folder: Folder) -> None:
    if loose := folder.own_pictures():
        note(
            f"{len(loose)} pictures in {folder.path} are in no class folder and are not used, "
            f"such as {loose[0]}"
        )
