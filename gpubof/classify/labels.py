"""Callers' labels: one for each image, or any number for each."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch

from gpubof.core.errors import UserError

_SEPARATORS = "|;,"


def encode_labels(labels: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and what `count` labels say of them.

    That is each label's index, of shape (count,), or for a multi-label problem a boolean matrix of
    shape (count, classes). The classes are sorted, but a data frame's keep its columns' order.
    """
    given = _plain(labels)
    if isinstance(given, np.ndarray) and given.ndim == 2:
        targets = _as_matrix(given, count)
        classes = _named_columns(labels, np.arange(given.shape[1]))
    elif _are_lists(given):
        classes = np.unique(_checked([label for row in given for label in row]))
        targets = _matrix_of_lists(given, classes, count)
    else:
        classes, targets = np.unique(as_labels(given, count), return_inverse=True)
    if len(classes) < 2:
        raise UserError(
            f"a classifier needs at least 2 classes, but the labels are {classes.tolist()}"
        )
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > max(count / 2, 5):
        raise UserError(
            f"the labels look like measurements: {len(classes)} different fractions for {count} "
            "images. A classifier needs classes, so put them into bins first."
        )
    _refuse_joined(classes.tolist())
    if targets.ndim == 2:
        _require_both_sides(classes, targets)
    return classes, targets


def as_labels(labels: Any, count: int) -> np.ndarray:
    """A caller's `count` labels, one for each image, as a checked array of shape (count,)."""
    given = _plain(labels)
    if _are_lists(given):
        raise UserError("expected one label for each image, not lists of labels")
    if (shape := (len(given), *getattr(given, "shape", ())[1:])) != (count,):
        raise UserError(f"{count} images need {count} labels, not an array of shape {shape}")
    return _checked(given)


def label_matrix(labels: Any, classes: np.ndarray, count: int) -> np.ndarray:
    """Labels of any form, as a boolean (count, classes) matrix for classes that are known."""
    given = _plain(labels)
    if not (isinstance(given, np.ndarray) and given.ndim == 2):
        rows = given if _are_lists(given) else as_labels(given, count)[:, None].tolist()
        return _matrix_of_lists(rows, classes, count)
    if given.shape[1] != len(classes):
        raise UserError(f"{len(classes)} classes need as many columns, not {given.shape[1]}")
    matrix, names = _as_matrix(given, count), _named_columns(labels, classes).tolist()
    # A model that learnt from a bare matrix knows its classes only by their places.
    if classes.tolist() == list(range(len(classes))) and set(names) != set(classes.tolist()):
        return matrix
    return matrix[:, np.argsort(_indices(names, classes))]


def membership(targets: np.ndarray, classes: int) -> np.ndarray:
    """Label indices or a label matrix, as a boolean (n, classes) matrix."""
    return targets if targets.ndim == 2 else targets[:, None] == np.arange(classes)


def require_order(labels: Any) -> None:
    """A dictionary's keys would pass for the labels, and a set would come in any order."""
    if isinstance(labels, Mapping | set | frozenset):
        raise UserError(
            f"labels cannot be a {type(labels).__name__}: pass a list in the order of the images"
        )


def _plain(labels: Any) -> np.ndarray | list[Any]:
    """An array of labels, a matrix of several columns, or a list of labels or of their lists."""
    require_order(labels)
    if isinstance(labels, torch.Tensor):
        labels = labels.to_dense().numpy(force=True)
    if hasattr(labels, "toarray"):
        labels = labels.toarray()
    if hasattr(labels, "shape"):
        values = np.atleast_1d(labels)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.dtype != object or values.ndim != 1 or not any(map(_is_list, values)):
            return values
        labels = values
    if _are_simple(rows := list(labels)):
        return rows
    rows = [*map(_unwrapped, rows)]
    if not any(map(_is_list, rows)):
        return rows
    if not all(map(_is_list, rows)):
        lone = next(row for row in rows if not _is_list(row))
        raise UserError(f"some labels are lists, so all must be, but one is {lone!r}")
    ordered = not any(isinstance(row, Set) for row in rows)
    rows = [[*map(_unwrapped, row)] for row in rows]
    if ordered and len({*map(len, rows)}) == 1:
        if len(rows[0]) == 1 and not any(_is_list(row[0]) for row in rows):
            return [row[0] for row in rows]
        if rows[0] and all(
            not _is_missing(item) and item in (0, 1) for row in rows for item in row
        ):
            return np.array(rows)
    return rows


def _are_simple(items: list[Any]) -> bool:
    """Whether all are text, or all whole numbers. Such labels need no look at each one."""
    return {*map(type, items)} in ({str}, {int})


def _unwrapped(item: Any) -> Any:
    return item.tolist() if isinstance(item, torch.Tensor | np.ndarray) else item


def _is_missing(item: Any) -> bool:
    """None, NaN, or pandas's NA, whose comparisons are neither true nor false."""
    return item is None or not isinstance(same := item == item, bool | np.bool_) or not same


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple | Set) or getattr(item, "ndim", 0) > 0


def _are_lists(given: np.ndarray | list[Any]) -> bool:
    return isinstance(given, list) and bool(given) and isinstance(given[0], list)


def _checked(labels: np.ndarray | list[Any]) -> np.ndarray:
    items = labels if isinstance(labels, list) else labels.tolist()
    if _are_simple(items):
        return np.asarray(labels)
    unusable = any(_is_list(item) or _is_missing(item) for item in items)
    if unusable or len({isinstance(item, str) for item in items}) > 1:
        raise UserError("labels must be all text or all numbers, with none missing")
    return np.asarray(labels)


def _as_matrix(values: np.ndarray, count: int) -> np.ndarray:
    if len(values) != count:
        raise UserError(f"{count} images need {count} labels, not an array of shape {values.shape}")
    if values.dtype == object:
        values = np.where(np.vectorize(_is_missing, [bool])(values), np.nan, values)
    if (wrong := (values != 0) & (values != 1)).any():
        raise UserError(
            f"labels of shape {values.shape} must be a matrix of 0 and 1 with a column for each "
            f"class, but one entry is {values[wrong][:1].tolist()[0]!r}. Otherwise pass one label, "
            "or one set of labels, for each image."
        )
    return values.astype(bool)


def _named_columns(labels: Any, otherwise: np.ndarray) -> np.ndarray:
    if not hasattr(labels, "columns"):
        return otherwise
    names = _checked(list(labels.columns))
    if len(np.unique(names)) < len(names):
        raise UserError(f"the labels' columns must have different names, not {names.tolist()}")
    return names


def _matrix_of_lists(rows: Collection[Any], classes: np.ndarray, count: int) -> np.ndarray:
    if len(rows) != count:
        raise UserError(f"{count} images need {count} lists of labels, not {len(rows)}")
    matrix = np.zeros((count, len(classes)), bool)
    labels = _checked([label for row in rows for label in row]).tolist()
    matrix[np.arange(count).repeat([*map(len, rows)]), _indices(labels, classes)] = True
    return matrix


def _indices(labels: Sequence[Any], classes: np.ndarray) -> list[int]:
    places = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels if label not in places]:
        raise UserError(f"the label {unknown[0]!r} is none of the model's {len(classes)} classes")
    return [places[label] for label in labels]


def _require_both_sides(classes: np.ndarray, matrix: np.ndarray) -> None:
    for amount, lacking in (("no", ~matrix.any(0)), ("every", matrix.all(0))):
        if names := classes[lacking].tolist():
            more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
            raise UserError(
                f"{amount} training image has the label {names[0]!r}{more}, but a class is learnt "
                "from images with it and images without it. Add some, or leave the class out."
            )


def _refuse_joined(classes: list[Any]) -> None:
    """Commas and semicolons occur in honest names, so they need more evidence than a bar does."""
    names = {label.strip() for label in classes if isinstance(label, str)}
    for separator in _SEPARATORS:
        parts = {name: {part.strip() for part in name.split(separator)} - {""} for name in names}
        uses = Counter(part for some in parts.values() for part in some)
        for name in sorted(name for name in names if len(parts[name]) > 1):
            shared = separator == "|" and any(uses[part] > 1 for part in parts[name])
            if shared or parts[name] <= names:
                raise UserError(
                    f"the label {name!r} looks like several labels, since its parts occur in other "
                    "labels too. For a multi-label problem, pass a set for each image, as in "
                    f"[set(label.split({separator!r})) for label in labels]. If it is one class, "
                    f"name it without {separator!r}."
                )
