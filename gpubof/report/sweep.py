"""Runs, folded into one row for each combination of settings, and rows grouped by data set."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpubof.experiment.results import RESULT, Origin
from gpubof.experiment.settings import STAGE_GROUPS
from gpubof.report.formats import plus_minus
from gpubof.report.names import DEFAULT, defines_data, is_recipes_own, names_of, readable
from gpubof.report.runs import PARTS, RATES, Failure, Part, Run, read_runs
from gpubof.report.settings import FOLDED, Settings, determines, natural, varying

METRIC = "mean_class_accuracy"  # by which rows are ranked, unless another is asked for
GROUPING = ("data", "scored")  # rows that differ in these are never ranked together
NAMING = (*GROUPING, "experiment", "row")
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
        return cls(run.origin, run.classes, 0 if run.origin.pictures else run.train)


@dataclass(frozen=True)
class Row:
    """The runs that differ only in their seeds or repeats."""

    number: int  # from 1; plots refer to it
    settings: dict[str, str]  # those that vary, with all their digits
    names: dict[str, str]  # all the settings in words, with those of NAMING and `inputs`
    metric: str  # the key in RATES by which it is ranked; empty if nothing was scored
    runs: list[Run]

    @property
    def inputs(self) -> str:
        """A letter, in a sweep whose pictures or code have changed between runs."""
        return self.names["inputs"]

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

    def percentages(self, rate: str = "") -> list[float]:
        """Each run's value of a rate, by default the metric. Empty if the runs lack it."""
        rate = rate or self.metric
        return [100 * run.rates[rate] for run in self.runs if rate in run.rates]

    def score(self, rate: str = "") -> float:
        """The mean of `percentages`."""
        return statistics.fmean(self.percentages(rate))

    def printed(self, rate: str = "", digits: int = 2) -> str:
        """A rate as mean ± deviation, with the row's mark."""
        if not (values := self.percentages(rate)):
            return ""
        return self.marked(plus_minus(statistics.fmean(values), deviation(values), digits))

    def values(self, field: str) -> list[float]:
        return [getattr(run, field) for run in self.runs]

    def mean(self, field: str) -> float:
        return statistics.fmean(self.values(field))

    def accuracies(self) -> dict[str, float | None]:
        """The rates as fractions, with their deviations, for a CSV file."""
        found: dict[str, float | None] = {}
        for name in dict.fromkeys(["accuracy", METRIC, *self.runs[0].rates]):
            values = [run.rates[name] for run in self.runs if name in run.rates]
            found[name] = statistics.fmean(values) if values else None
            found[f"{name}_sd"] = deviation(values)
        return found

    def stage_seconds(self, stage: str) -> float:
        return statistics.fmean(run.stages.get(stage, 0) for run in self.runs)


@dataclass(frozen=True)
class Group:
    """The rows that were scored on one part of one data set, and so can be ranked."""

    rows: list[Row]

    @property
    def data(self) -> str:
        return self.rows[0].names["data"]

    @property
    def part(self) -> Part:
        return PARTS[self.rows[0].runs[0].scored]

    @property
    def title(self) -> str:
        return f"{self.data}, {self.part.images if self.rows[0].metric else 'nothing scored'}"

    @property
    def measure(self) -> str:
        """The part and the metric, for an axis."""
        return f"{self.part.short} {RATES[self.rows[0].metric]} (%)".strip()

    @property
    def best(self) -> Row:
        return max(self.rows, key=Row.score)

    def winners(self, rate: str = "") -> list[Row]:
        """The rows that have the highest printed value of a rate, if any row has a lower one."""
        scores = {r.number: round(r.score(rate), 2) for r in self.rows if r.percentages(rate)}
        top = max(scores.values()) if len({*scores.values()}) > 1 else -1
        return [row for row in self.rows if scores.get(row.number) == top]

    @property
    def sizes(self) -> str:
        """Its numbers of classes and images, each as a range if it varies."""

        def span(values: list[int]) -> str:
            return "–".join(map(str, sorted({min(values), max(values)})))

        runs = [run for row in self.rows for run in row.runs]
        classes = span([len(run.classes) for run in runs if run.classes] or [0])
        train, test = span([run.train for run in runs]), span([run.test for run in runs])
        if runs[0].is_retrieval:
            return f"{classes} scenes, {train} pictures, {test} of them queries"
        images = {
            "none": f"{train} training images, and nothing scored",
            "folds": f"{test} training images, scored by cross-validation (CV)",
        }.get(runs[0].scored, f"{train} training and {test} {self.part.images}")
        return f"{classes} classes, {images}"


@dataclass(frozen=True)
class Sweep:
    """A single run is a sweep of one."""

    folder: Path
    keys: list[str]  # the settings that vary
    shown: list[str]  # the names and settings that are enough to tell rows apart in print
    rows: list[Row]
    failures: list[Failure]
    names: dict[Path, dict[str, str]]  # of each job, by its folder

    @classmethod
    def read(cls, folder: Path, metric: str = METRIC) -> "Sweep":
        return cls.of(folder, read_runs(folder), metric)

    @classmethod
    def of(cls, folder: Path, jobs: Sequence[Run | Failure], metric: str) -> "Sweep":
        runs, names = [job for job in jobs if isinstance(job, Run)], names_of(jobs)
        failures = [job for job in jobs if isinstance(job, Failure)]
        keys = varying([run.settings for run in runs], [job.settings for job in failures])
        alike, letters = defaultdict(list), _input_letters(runs)
        for run in runs:
            names[run.folder]["inputs"] = letters.get(Inputs.of(run), "")
            alike[_kind(run), Inputs.of(run), *map(run.settings.get, keys)].append(run)
        # A recorded recipe is better than a recognised one.
        named = [
            (names[max(own, key=lambda r: bool(r.choices)).folder], own) for own in alike.values()
        ]
        shown = _shown(keys, named, [names[job.folder] for job in failures])
        rows = [
            Row(
                number,
                {key: readable(key, own[0].settings.get(key, "")) for key in keys},
                words,
                metric if metric in own[0].rates else ["", *own[0].rates][-1],
                own,
            )
            for number, (words, own) in enumerate(_in_order(named, [*shown, *keys]), 1)
        ]
        return cls(folder, keys, shown, rows, failures, names)

    @property
    def title(self) -> str:
        return self.folder.resolve().name

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def jobs(self) -> list[Run | Failure]:
        return [*self.runs, *self.failures]

    @cached_property
    def groups(self) -> list[Group]:
        rows = defaultdict(list)
        for row in self.rows:
            rows[row.names["data"], _kind(row.runs[0])].append(row)
        return [*map(Group, rows.values())]

    @property
    def scored_groups(self) -> list[Group]:
        return [group for group in self.groups if group.rows[0].metric]

    @property
    def machines(self) -> list[str]:
        return sorted({run.machine for run in self.runs})

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(stage for run in self.runs for stage in run.stages))

    @property
    def within(self) -> list[str]:
        """The keys that tell apart the rows of one group."""
        lettered = any(row.inputs for row in self.rows)
        return [key for key in self.shown if key not in GROUPING] + ["inputs"] * lettered

    @cached_property
    def telling(self) -> dict[int, list[str]]:
        """By row number: the names in `within`, and its settings that vary in that row's group."""
        telling: dict[int, list[str]] = {}
        for group in self.groups:
            varied = (k for k in self.within if len({row.names.get(k) for row in group.rows}) > 1)
            keys = sorted({*varied, *({*NAMING} & {*self.within})}, key=self.within.index)
            telling |= {row.number: keys for row in group.rows}
        return telling

    def label(self, row: Row, keys: Sequence[str] | None = None) -> str:
        """A row's settings in a few words. Without `keys`, it is for use within the row's group."""
        ends = Counter(key.rpartition(".")[2] for key in {*self.shown, *(keys or ())})
        words = []
        for key in self.telling[row.number] if keys is None else keys:
            value, end = row.names.get(key, ""), key.rpartition(".")[2]
            if value and (key in NAMING or (key in STAGE_GROUPS and value != "none")):
                words.append(value)
            elif value:
                words.append(f"{key if ends[end] > 1 else end}={value}")
        return ", ".join(words) or (self.title if keys is None else "")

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


_Named = tuple[dict[str, str], list[Run]]  # a row's names and runs, before it has a number


def _kind(run: Run) -> tuple[str, bool]:
    return run.scored, bool(run.separator)


def _shown(keys: list[str], rows: list[_Named], failures: list[dict[str, str]]) -> list[str]:
    """The names that vary, then the settings that no name stands for."""
    names = [words for words, _ in rows]
    jobs: list[Settings] = [*names, *failures]
    shown = [key for key in NAMING if len({job.get(key) for job in jobs} - {None, ""}) > 1]
    mixes_tasks = len({runs[0].is_retrieval for _, runs in rows}) > 1

    def follows(leaders: Sequence[str], key: str) -> bool:
        # A failed job has no scored part, and its settings may be incomplete.
        known = [leader for leader in leaders if leader != "scored"]
        for failure in (failure for failure in failures if key in failure):
            alike = [own for own in names if all(own.get(k) == failure.get(k) for k in known)]
            if failure[key] not in [own.get(key) for own in alike or [failure]]:
                return False
        return determines(leaders, key, names)

    for key in keys:
        if key in shown or defines_data(key):
            continue
        if key.startswith("split.") and {*GROUPING} & {*shown} and follows(GROUPING, key):
            continue
        if mixes_tasks and follows(["task"], key):  # the column `scored` stands for it
            continue
        if "row" in shown and follows(["row"], key):
            continue
        if "experiment" in shown and follows(["experiment", *({*shown} & {*STAGE_GROUPS})], key):
            recipes = ((words["experiment"], runs[0].settings) for words, runs in rows)
            if all(is_recipes_own(recipe, key, settings) for recipe, settings in recipes):
                continue
        shown.append(key)
    if "row" not in shown:  # a name leads even if all the rows have it
        shown += [key for key in ("experiment", "row") if any(job.get(key) for job in names)]
    return [key for key in NAMING if key in shown] + [key for key in shown if key not in NAMING]


def _in_order(rows: list[_Named], keys: list[str]) -> list[_Named]:
    """Group by group in the sweep's order, or by their values if that was not recorded."""
    numbered = all(run.job_number is not None for _, runs in rows for run in runs)

    def place(row: _Named) -> tuple[object, ...]:
        values = (row[0].get(key, "") for key in [*keys, "inputs"])
        first = min(run.job_number or 0 for run in row[1]) if numbered else 0
        return first, [natural("" if value in ("none", DEFAULT) else value) for value in values]

    groups: dict[str, dict[object, list[_Named]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=place):
        groups[row[0]["data"]][_kind(row[1][0])].append(row)
    return [row for parts in groups.values() for part in parts.values() for row in part]


def _input_letters(runs: list[Run]) -> dict[Inputs, str]:
    """A letter for each kind of inputs, oldest first. None if the settings explain them all."""
    by_job: dict[object, set[object]] = defaultdict(set)
    by_data: dict[object, set[object]] = defaultdict(set)
    for run in runs:
        own = frozenset(item for item in run.settings.items() if item[0] not in FOLDED)
        data = frozenset(item for item in own if item[0].startswith(("data.", "split.")))
        by_job[own].add(Inputs.of(run))
        # One folder has other digests as ready-made descriptors, and without its labels.
        read_as = run.settings.get("features") == "Precomputed", bool(run.classes)
        by_data[data, read_as].add(run.origin[:2])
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
