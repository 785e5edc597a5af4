"""Which classes a row's runs mistook for which, from their predictions.csv."""

import csv
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from gpubof.experiment.results import PREDICTIONS
from gpubof.report.runs import Run
from gpubof.runtime.files import from_cell, open_csv

_EXAMPLES = 4

Pair = tuple[str, str]  # the true class and the predicted one


def class_rates(runs: list[Run]) -> dict[str, float]:
    """Each class's mean rate over the runs that tested it, the highest first."""
    names = dict.fromkeys(name for run in runs for name in run.per_class)
    rates = {n: fmean(run.per_class[n] for run in runs if n in run.per_class) for n in names}
    return dict(sorted(rates.items(), key=lambda item: -item[1]))


@dataclass
class Confusion:
    """Counts are summed over runs, so an image counts once for each run that tested it."""

    counts: Counter[Pair] = field(default_factory=Counter)
    tested: Counter[str] = field(default_factory=Counter)
    pictures: defaultdict[Pair, list[str]] = field(default_factory=lambda: defaultdict(list))
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, runs: list[Run]) -> "Confusion":
        confusion = cls()
        for run in runs:
            try:
                predictions = _read_predictions(run)
            except (OSError, ValueError, csv.Error) as error:
                reason = getattr(error, "strerror", error)
                confusion.problems.append(f"{run.folder.name}/{PREDICTIONS} is left out: {reason}")
                continue
            for path, label, predicted in predictions:
                confusion.counts[label, predicted] += 1
                confusion.tested[label] += 1
                known = confusion.pictures[label, predicted]
                if len(known) < _EXAMPLES and (whole := os.path.join(run.root, path)) not in known:
                    known.append(whole)
        return confusion

    @property
    def classes(self) -> list[str]:
        return sorted({name for pair in self.counts for name in pair}, key=str.casefold)

    def share(self, pair: Pair) -> float:
        return self.counts[pair] / max(1, self.tested[pair[0]])

    def matrix(self, classes: list[str]) -> np.ndarray:
        """Rows are true classes; entries are shares of their test images."""
        return np.array([[self.share((true, seen)) for seen in classes] for true in classes])

    def worst_pairs(self, count: int) -> list[Pair]:
        mistakes = (pair for pair in self.counts if pair[0] != pair[1])
        return sorted(mistakes, key=lambda p: (-self.share(p), -self.counts[p], p))[:count]

    def examples(self, name: str) -> list[str]:
        """Pictures of a class, those that were recognised first."""
        pairs = sorted((p for p in self.counts if p[0] == name), key=lambda p: p[1] != name)
        return [path for pair in pairs for path in self.pictures[pair]][:_EXAMPLES]


def _read_predictions(run: Run) -> list[tuple[str, str, str]]:
    with open_csv(run.folder / PREDICTIONS) as stream:
        rows = list(csv.reader(stream))[1:]
    if len(rows) != run.test or any(len(row) < 4 for row in rows):
        raise ValueError(f"it should have {run.test} whole rows")
    return [(from_cell(row[0]), from_cell(row[1]), from_cell(row[2])) for row in rows]
