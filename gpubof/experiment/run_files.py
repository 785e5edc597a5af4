"""The contents of a run's four files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpubof.data.sources.folders import Item
from gpubof.data.sources.split import Split
from gpubof.engine import Engine
from gpubof.experiment import results
from gpubof.runtime.files import write_csv, write_text


def write_files(
    engine: Engine,
    split: Split,
    predictions: Mapping[str, list[str]],
    result: results.Result,
    folder: Path,
) -> None:
    """The model, the split, the result, and the columns of `predictions` for the scored images."""
    engine.save(folder / results.MODEL)
    folds = ["fold"] if split.scored == "folds" else []
    _write_items(folder / results.PREDICTIONS, split.test, predictions, folds)
    items, unscored = split.images, "distractors" if results.is_retrieval(result) else "train"
    parts = [unscored] * len(split.train) + [split.scored] * (len(items) - len(split.train))
    groups = ["group"] if any(item.group for item in items) else []
    _write_items(folder / results.SPLIT, items, {"part": parts}, groups + folds)
    write_text(folder / results.RESULT, results.as_json(result))


def _write_items(
    file: Path, items: Sequence[Item], columns: Mapping[str, list[str]], fields: Sequence[str]
) -> None:
    """Each item's path and label, then the `columns`, and then its own further `fields`."""
    rows = (
        (item.path, item.label, *cells, *(_cell(getattr(item, name)) for name in fields))
        for item, *cells in zip(items, *columns.values(), strict=True)
    )
    write_csv(file, ("path", "label", *columns, *fields), rows)


def _cell(value: object) -> object:
    return "" if value is None else value
