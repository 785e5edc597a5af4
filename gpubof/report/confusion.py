"""Which classes a row's runs mistook for which, from their predictions.csv."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from gpubof.report.predictions import Prediction, Unreadable, read_predictions
from gpubof.report.runs import Run

_EXAMPLES = 4

Pair = tuple[str, str]  # the true class and the predicted one


def class_rates(runs: list[Run]) -> dict[str, float]:
    """Each class's mean rate over the runs that tested it, the highest first."""
    names = dict.fromkeys(name for run in runs for name in run.per_class)
    rates = {n: fmean(run.per_class[n] for run in runs if n in run.per_class) for n in names}
    return dict(sorted(rates.items(), key=lambda item: -item[1]))


class ClassScores(NamedTuple):
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it has no scored image
    f1: float
    support: int


@dataclass
class Confusion:
    """Counts are summed over runs, so an image counts once for each run that tested it."""

    counts: Counter[Pair] = field(default_factory=Counter)  # multi-label: only the right ones
    tested: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    pictures: defaultdict[Pair, list[str]] = field(default_factory=lambda: defaultdict(list))
    mistakes: dict[str, Prediction] = field(default_factory=dict)  # each file's most confident
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, runs: list[Run]) -> "Confusion":
        confusion = cls()
        for run in runs:
            try:
                for prediction in read_predictions(run):
                    confusion._add(run, prediction)
            except Unreadable as error:
                confusion.problems.append(f"{error}. That run is left out here.")
        return confusion

    def _add(self, run: Run, prediction: Prediction) -> None:
        path, labels, predicted, score = prediction
        file = os.path.join(run.root, path)
        self.tested.update(labels)
        self.predicted.update(predicted)
        for pair in product(labels, predicted):
            if pair[0] == pair[1] or not run.separator:
                self.counts[pair] += 1
                if len(known := self.pictures[pair]) < _EXAMPLES and file not in known:
                    known.append(file)
        # Of several predicted labels, the highest score is surely a wrong one's only if all are.
        wrong = predicted and not predicted & labels
        if wrong and score >= self.mistakes.get(file, prediction).score:
            self.mistakes[file] = prediction

    @property
    def classes(self) -> list[str]:
        return sorted({*self.tested, *self.predicted}, key=lambda name: (name.casefold(), name))

    def scores(self, name: str) -> ClassScores:
        right, tested, predicted = self.counts[name, name], self.tested[name], self.predicted[name]
        return ClassScores(
            right / predicted if predicted else None,
            right / tested if tested else None,
            2 * right / (tested + predicted),
            tested,
        )

    def worst_mistakes(self) -> list[tuple[str, Prediction]]:
        """Files and their wrong predictions, the highest score first."""
        return sorted(self.mistakes.items(), key=lambda item: (-item[1].score, item[0]))

    def share(self, pair: Pair) -> float:
        return self.counts[pair] / max(1, self.tested[pair[0]])

    def matrix(self, classes: list[str]) -> np.ndarray:
        """Rows are true classes; entries are shares of their scored images."""
        return np.array([[self.share((true, seen)) for seen in classes] for true in classes])

    def worst_pairs(self, count: int) -> list[Pair]:
        mistakes = (pair for pair in self.counts if pair[0] != pair[1])
        return sorted(mistakes, key=lambda p: (-self.share(p), -self.counts[p], p))[:count]

    def examples(self, name: str) -> list[str]:
        """Pictures of a class, those that were recognised first."""
        pairs = sorted((p for p in self.counts if p[0] == name), key=lambda p: p[1] != name)
        return [path for pair in pairs for path in self.pictures[pair]][:_EXAMPLES]
