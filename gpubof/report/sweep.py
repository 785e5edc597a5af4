"""Runs, folded into one row for each combination of settings."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpubof.experiment.results import RESULT, Origin
from gpubof.report.runs import Failure, Run, read_runs
from gpubof.report.settings import FOLDED, determines, natural, varying

_MOST_COLUMNS = 4  # of settings, before an experiment's row name stands for those that it sets
_CAUTION = "! A run did not converge or skipped pictures. Its result.json has the warnings."
_UNLIKE = (
    "The pictures or the code may differ between runs, so the inputs have letters, from the "
    "oldest. Run the whole sweep again to bring its jobs up to date."
)


class Inputs(NamedTuple):
    """What must be equal, besides the settings, for runs to be averaged."""

    origin: Origin
    classes: tuple[str, ...]  # these two tell apart results that recorded no digest of pictures
    train: int

    @classmethod
    def of(cls, run: Run) -> "Inputs":
        return cls(run.origin, run.classes, run.train)


@dataclass(frozen=True)
class Row:
    """The runs that differ only in their seeds or repeats."""

    number: int  # from 1; plots refer to it
    settings: dict[str, str]  # those that vary
    inputs: str  # a letter, in a sweep whose pictures or code have changed between runs
    runs: list[Run]

    @property
    def caution(self) -> str:
        """Empty unless a run did not converge or skipped pictures."""
        counts, runs = Counter(text for run in self.runs for text in run.cautions), len(self.runs)
        return "; ".join(
            text if count == runs else f"{text} in {count} of {runs} runs"
            for text, count in counts.items()
        )

    def marked(self, figure: str) -> str:
        """One of the row's figures, behind `!` if the row has a caution."""
        return f"! {figure}" if self.caution else figure

    @property
    def cached(self) -> list[str]:
        return list(dict.fromkeys(stage for run in self.runs for stage in run.cached))

    @property
    def percentages(self) -> list[float]:
        """Each run's mean per-class accuracy."""
        return [100 * run.mean_class_accuracy for run in self.runs]

    def values(self, field: str) -> list[float]:
        return [getattr(run, field) for run in self.runs]

    def mean(self, field: str) -> float:
        return statistics.fmean(self.values(field))

    def accuracies(self) -> dict[str, float | None]:
        return {
            name + suffix: measure(self.values(name))
            for name in ("accuracy", "mean_class_accuracy")
            for suffix, measure in (("", statistics.fmean), ("_sd", deviation))
        }

    def stage_seconds(self, stage: str) -> float:
        return statistics.fmean(run.stages.get(stage, 0) for run in self.runs)


@dataclass(frozen=True)
class Sweep:
    """A single run is a sweep of one."""

    folder: Path
    keys: list[str]  # the settings that vary
    shown: list[str]  # those of them that are enough to tell rows apart in print
    rows: list[Row]
    failures: list[Failure]

    @classmethod
    def read(cls, folder: Path) -> "Sweep":
        jobs = read_runs(folder)
        runs = [job for job in jobs if isinstance(job, Run)]
        failures = [job for job in jobs if isinstance(job, Failure)]
        settings = [run.settings for run in runs]
        shown = keys = varying(settings, [job.settings for job in failures])
        if len(keys) > _MOST_COLUMNS and "row" in keys:
            named = [job.settings for job in jobs if "row" in job.settings]
            shown = [key for key in keys if key == "row" or not determines(["row"], key, named)]
        groups, letters = defaultdict(list), _input_letters(runs)
        for run in runs:
            values = tuple(run.settings.get(key, "") for key in keys)
            groups[values, Inputs.of(run)].append(run)
        order = sorted(groups, key=lambda g: ([*map(natural, g[0])], letters.get(g[1], "")))
        rows = [
            Row(
                number,
                dict(zip(keys, values, strict=True)),
                letters.get(inputs, ""),
                groups[values, inputs],
            )
            for number, (values, inputs) in enumerate(order, 1)
        ]
        return cls(folder, keys, shown, rows, failures)

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def machines(self) -> list[str]:
        return sorted({run.machine for run in self.runs})

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(stage for run in self.runs for stage in run.stages))

    @property
    def best(self) -> Row:
        return max(self.rows, key=lambda row: row.mean("mean_class_accuracy"))

    def label(self, row: Row) -> str:
        """A row's settings in a few words."""
        values = [(key, row.settings[key]) for key in self.shown if row.settings[key]]
        named = [
            value if key == "row" or value[0].isupper() else f"{key.rpartition('.')[2]}={value}"
            for key, value in values
        ]
        named += [f"inputs {row.inputs}"] if row.inputs else []
        return ", ".join(named) or self.folder.absolute().name

    @property
    def notes(self) -> list[str]:
        """What the rows' marks and letters mean, for any table of them."""
        notes = [_CAUTION] if any(row.caution for row in self.rows) else []
        if lettered := {row.inputs: row.runs[0] for row in self.rows if row.inputs}:
            notes += [
                _UNLIKE,
                *(_describe(letter, lettered[letter]) for letter in sorted(lettered)),
            ]
        return notes


def _input_letters(runs: list[Run]) -> dict[Inputs, str]:
    """A letter for each kind of inputs, oldest first. None if the settings explain them all."""
    by_job: dict[object, set[object]] = defaultdict(set)
    by_data: dict[object, set[object]] = defaultdict(set)
    for run in runs:
        own = frozenset(item for item in run.settings.items() if item[0] not in FOLDED)
        data = frozenset(item for item in own if item[0].startswith(("data.", "split.")))
        by_job[own].add(Inputs.of(run))
        # Ready-made descriptors are other files of the same folder.
        by_data[data, run.settings.get("features") == "Precomputed"].add(run.origin[:2])
    if all(len(kinds) == 1 for kinds in (*by_job.values(), *by_data.values())):
        return {}
    by_age = sorted(runs, key=lambda r: (r.origin.computation, (r.folder / RESULT).stat().st_mtime))
    oldest_first = reversed(dict.fromkeys(map(Inputs.of, reversed(by_age))))
    return {inputs: chr(65 + at % 26) * (1 + at // 26) for at, inputs in enumerate(oldest_first)}


def _describe(letter: str, run: Run) -> str:
    computation, pictures, code = run.origin
    return (
        f"Inputs {letter}: pictures {pictures[:6] or 'not recorded'}, {len(run.classes)} classes, "
        f"computation {computation}" + (f", own code and files {code[:6]}." if code else ".")
    )


def deviation(values: list[float]) -> float | None:
    """The sample standard deviation, which one value does not have."""
    return statistics.stdev(values) if len(values) > 1 else None
