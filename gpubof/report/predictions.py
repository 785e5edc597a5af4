"""A run's predictions.csv."""

import csv
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpubof.experiment.results import PREDICTIONS
from gpubof.report.runs import Run
from gpubof.runtime.files import from_cell, open_csv

Record = TypeVar("Record")


class Prediction(NamedTuple):
    path: str  # from the data set's root
    labels: frozenset[str]  # just one, unless the problem is multi-label
    predicted: frozenset[str]
    score: float  # the highest


class Query(NamedTuple):
    """How one query of a retrieval job was answered. Paths start at the data set's root."""

    path: str
    scene: str
    average_precision: float
    first: str  # the first result, or "" if there was none
    first_right: str  # the first result of the query's own scene, or ""
    rank: int  # of that one, from 1, or 0


class Unreadable(Exception):
    """A run's predictions are missing or damaged. The message has no absolute path."""


def read_predictions(run: Run) -> list[Prediction]:
    """One for each image that the run scored."""

    def labels(cell: str) -> frozenset[str]:
        text = from_cell(cell)
        return frozenset(filter(None, text.split(run.separator)) if run.separator else [text])

    def prediction(row: dict[str, str]) -> Prediction:
        truth, predicted = labels(row["label"]), labels(row["predicted"])
        return Prediction(from_cell(row["path"]), truth, predicted, float(row["score"]))

    return _read(run, prediction)


def read_queries(run: Run) -> list[Query]:
    """One for each query of a retrieval job."""

    def query(row: dict[str, str]) -> Query:
        path, scene, first, right = (
            from_cell(row[name]) for name in ("path", "label", "first", "first_right")
        )
        precision, rank = float(row["average_precision"]), int(row["first_right_rank"] or 0)
        return Query(path, scene, precision, first, right, rank)

    return _read(run, query)


def _read(run: Run, record: Callable[[dict[str, str]], Record]) -> list[Record]:
    try:
        with open_csv(run.folder / PREDICTIONS) as stream:
            rows = list(csv.DictReader(stream, restval=""))
        if len(rows) != run.test or not all(row.get("score") for row in rows):
            raise ValueError(f"it should have {run.test} whole rows")
        return [*map(record, rows)]
    except (OSError, ValueError, KeyError, csv.Error) as error:
        reason = getattr(error, "strerror", error)
        raise Unreadable(f"{run.folder.name}/{PREDICTIONS} cannot be read: {reason}") from None
