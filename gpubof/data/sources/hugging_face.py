"""Hugging Face's data sets, whose columns can be read apart. Their library is never imported."""

import sys
from collections.abc import Callable
from typing import Any

from gpubof.data.sources.examples import IMAGE_KEYS, LABEL_KEYS, choose_key


def is_table(dataset: Any) -> bool:
    """Whether this is a `datasets.Dataset`."""
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))


def undecoded(dataset: Any) -> Callable[[int], Any]:
    """A function that fetches an item. A table's images stay encoded, for our own decoders."""
    if not is_table(dataset) or dataset.format["type"] == "custom":  # which is a transform
        return dataset.__getitem__
    picture = sys.modules["datasets"].Image
    columns = [name for name, kind in dataset.features.items() if isinstance(kind, picture)]
    if (name := choose_key(columns, IMAGE_KEYS, columns)) is None or dataset.features[name].mode:
        return dataset.__getitem__
    stored = dataset.with_format(None).select_columns([name])
    stored = stored.cast_column(name, picture(decode=False))

    def fetch(index: int) -> Any:
        if not (cell := stored[index][name]):
            return None
        # Only the library can open a path that leads into an archive.
        return cell["bytes"] or (dataset[index][name] if "://" in cell["path"] else cell["path"])

    return fetch


def label_column(table: Any) -> list[Any] | None:
    """A table's labels as it stores them. A list of classes becomes a set."""
    class_label = sys.modules["datasets"].ClassLabel
    kinds = {name: getattr(kind, "feature", kind) for name, kind in table.features.items()}
    classes = [name for name, kind in kinds.items() if isinstance(kind, class_label)]
    if (name := choose_key(kinds, LABEL_KEYS, classes)) is None:
        return None
    labels = table.with_format(None)[name][:]
    if name in classes:  # in which -1 marks a label that is withheld
        labels = [
            set(one) if isinstance(one, list) else None if one == -1 else one for one in labels
        ]
    return labels if any(label is not None for label in labels) else None
