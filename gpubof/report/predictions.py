"""A run's predictions.csv."""

import csv
from typing import NamedTuple

from gpubof.experiment.results import PREDICTIONS
from gpubof.report.runs import Run
from gpubof.runtime.files import from_cell, open_csv


class Prediction(NamedTuple):
    path: str  # from the data set's root
    labels: frozenset[str]  # just one, unless the problem is multi-label
    predicted: frozenset[str]
    score: float  # the highest


class Unreadable(Exception):
    """A run's predictions are missing or damaged. The message has no absolute path."""


def read_predictions(run: Run) -> list[Prediction]:
    """One for each image that the run scored."""

    def labels(cell: str) -> frozenset[str]:
        text = from_cell(cell)
        return frozenset(filter(None, text.split(run.separator)) if run.separator else [text])

    try:
        with open_csv(run.folder / PREDICTIONS) as stream:
            rows = list(csv.DictReader(stream, restval=""))
        if len(rows) != run.test or not all(row.get("score") for row in rows):
            raise ValueError(f"it should have {run.test} whole rows")
        return [
            Prediction(
                from_cell(row["path"]),
                labels(row["label"]),
                labels(row["predicted"]),
                float(row["score"]),
            )
            for row in rows
        ]
    except (OSError, ValueError, KeyError, csv.Error) as error:
        reason = getattr(error, "strerror", error)
        raise Unreadable(f"{run.folder.name}/{PREDICTIONS} cannot be read: {reason}") from None
