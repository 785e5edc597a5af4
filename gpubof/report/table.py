"""The table of results: a row for each combination of settings, and one for each failure."""

from collections import Counter
from itertools import accumulate
from statistics import fmean, stdev

from gpubof.experiment.results import RECALLS
from gpubof.report.additions import NO_ADDITIONS, Additions, Published
from gpubof.report.formats import Table, as_text, plus_minus
from gpubof.report.names import readable
from gpubof.report.runs import RATES, Failure, Run
from gpubof.report.settings import FOLDED
from gpubof.report.sweep import Row, Sweep, deviation

_ROOM = 80  # letters before the results, which more could push off a screen of 1280 pixels
_HEADINGS = {
    "accuracy": "accuracy %",
    "mean_class_accuracy": "per class %",
    "mean_average_precision": "mAP %",
    **{name: f"R@{k} %" for name, k in RECALLS.items()},
}
SPREAD = "Mean ± standard deviation over the seeds or repeats of a row."


def terminal_text(sweep: Sweep, additions: Additions = NO_ADDITIONS) -> str:
    """A leading section's table stands in for the usual one, unless there are failures to show."""
    tables = [section.table for section in additions.sections]
    if sweep.failures or not any(section.leads for section in additions.sections):
        tables.insert(0, results_table(sweep, additions))
    return "\n\n".join(map(as_text, tables))


def heading(sweep: Sweep, rate: str) -> str:
    """It names the scored part, unless there are several and a column does."""
    parts = {group.part.short for group in sweep.scored_groups}
    return f"{parts.pop()} {_HEADINGS[rate]}".strip() if len(parts) == 1 else _HEADINGS[rate]


def results_table(sweep: Sweep, additions: Additions = NO_ADDITIONS) -> Table:
    """The results as they are printed: names, then figures, then any further settings."""
    papers, machines = [additions.published.get(row.number) for row in sweep.rows], sweep.machines
    unscored = bool(sweep.rows) and not sweep.scored_groups
    shown = list(dict.fromkeys([*sweep.shown, *["scored"] * unscored]))
    count = sum(end <= _ROOM for end in accumulate(_width(sweep, key) for key in shown))
    leading, trailing = shown[:count], shown[count:]
    figures = []
    for row, paper in zip(sweep.rows, papers, strict=True):
        used = sorted({machines.index(run.machine) + 1 for run in row.runs})
        seconds, fold_sd = row.values("total"), _fold_deviation(row)
        figures.append(
            {
                **{heading(sweep, rate): row.printed(rate) for rate in RATES},
                "fold sd": "" if fold_sd is None else f"{100 * fold_sd:.2f}",
                "published %": f"{paper.rate:.2f}" if paper else "",
                "runs": str(len(row.runs)),
                "inputs": row.inputs,
                "points kept": f"{row.mean('kept'):.0f}",
                "seconds": plus_minus(fmean(seconds), deviation(seconds)) + "*" * bool(row.cached),
                "machine": ", ".join(map(str, used)) if len(machines) > 1 else "",
            }
        )
    columns = [name for name in (figures or [{}])[0] if any(row[name] for row in figures)]
    cautioned = any(row.caution for row in sweep.rows)
    header = ["#", *leading, *columns, *trailing, *["caution"] * cautioned]
    rows = [
        [
            str(row.number),
            *(row.names.get(key, "") for key in leading),
            *(own[name] for name in columns),
            *(row.names.get(key, "") for key in trailing),
            *[row.caution] * cautioned,
        ]
        for row, own in zip(sweep.rows, figures, strict=True)
    ]
    reasons = {}
    failed = Counter(
        (tuple(sweep.names[job.folder].get(key, "") for key in shown), job.reason)
        for job in sweep.failures
    )
    for (values, reason), jobs in failed.items():
        words = [f"{k}={v}" for k, v in zip(trailing, values[count:], strict=True) if v]
        words += [f"{jobs} jobs"] * (jobs > 1)
        reasons[len(rows)] = f"({', '.join(words)}) {reason}" if words else reason
        rows.append(["–", *values[:count], *[""] * (len(header) - 1 - len(leading))])
    first = 1 + len(leading)
    bold = {
        (row.number - 1, first + columns.index(heading(sweep, rate)))
        for group in sweep.groups
        for rate in RATES
        for row in group.winners(rate)
    }
    rules = {group.rows[0].number - 1 for group in sweep.groups[1:]}
    numbers = range(first, first + len(columns))
    return Table(header, rows, numbers, _notes(sweep, papers), reasons, bold, rules)


def _width(sweep: Sweep, key: str) -> int:
    """A column's letters on the page, with its margins. Headings and long values wrap there."""
    texts = [*key.split("."), *(names.get(key, "") for names in sweep.names.values())]
    return 3 + min(max(map(len, texts)), 24)


def _fold_deviation(row: Row) -> float | None:
    """The metric's standard deviation between the folds of a run, averaged over the runs."""
    folded = [run for run in row.runs if len(run.folds) > 1]
    each = [stdev(fold[row.metric] for fold in run.folds) for run in folded]
    return fmean(each) if each else None


def results_records(sweep: Sweep, additions: Additions = NO_ADDITIONS) -> list[dict[str, object]]:
    """The table of results as numbers, with every varying setting and every stage."""
    published = {number: paper.rate / 100 for number, paper in additions.published.items()}
    records: list[dict[str, object]] = [
        {
            **row.settings,
            "status": "ok",
            "runs": len(row.runs),
            **row.accuracies(),
            "published": published.get(row.number),
            "points_found": row.mean("found"),
            "points_kept": row.mean("kept"),
            "seconds": row.mean("total"),
            "seconds_sd": deviation(row.values("total")),
            **{f"seconds_{stage}": row.stage_seconds(stage) for stage in sweep.stages},
            "cached": " ".join(row.cached),
            "machine": " | ".join(sorted({run.machine for run in row.runs})),
            "caution": row.caution,
            "inputs": row.inputs,
            **described(row),
            **({"fold_sd": _fold_deviation(row)} if row.runs[0].folds else {}),
        }
        for row in sweep.rows
    ]
    failed = Counter(
        (tuple(readable(key, job.settings.get(key, "")) for key in sweep.keys), job.reason)
        for job in sweep.failures
    )
    for (values, reason), count in failed.items():
        settings = dict(zip(sweep.keys, values, strict=True))
        records.append({**settings, "status": "failed", "runs": count, "error": reason})
    return records


def run_records(sweep: Sweep) -> list[dict[str, object]]:
    """One record a job, with nothing folded."""

    def identity(job: Run | Failure) -> dict[str, object]:
        keys = [*sweep.keys, *FOLDED]
        settings = {key: readable(key, job.settings[key]) for key in keys if key in job.settings}
        return {"folder": job.folder.relative_to(sweep.folder), **settings}

    return [
        {
            **identity(run),
            "status": "ok",
            "accuracy": None,
            "mean_class_accuracy": None,
            **run.rates,
            "points_found": run.found,
            "points_kept": run.kept,
            "seconds": run.total,
            **{f"seconds_{stage}": seconds for stage, seconds in run.stages.items()},
            "cached": " ".join(run.cached),
            "machine": run.machine,
            "split_id": run.split_id,
            "caution": "; ".join(run.cautions),
            "inputs": row.inputs,
            **described(row),
        }
        for row in sweep.rows
        for run in row.runs
    ] + [{**identity(job), "status": "failed", "error": job.reason} for job in sweep.failures]


def described(row: Row) -> dict[str, object]:
    """What every CSV file says of a row besides its settings."""
    names = {key: row.names[key] for key in ("data", "experiment")}
    return {**names, "scored": row.runs[0].scored}


def _notes(sweep: Sweep, papers: list[Published | None]) -> list[str]:
    notes = []
    for group in sweep.groups:
        notes.append(f"{group.data}: {group.sizes}.")
        if numbers := [str(row.number) for row in group.winners()]:
            rows = f"row{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
            notes[-1] += f" Best {RATES[group.best.metric]}: {rows}."
    if any(len(row.runs) > 1 for row in sweep.rows):
        notes.append(SPREAD)
    if metrics := dict.fromkeys(RATES[row.metric] for row in sweep.rows if row.runs[0].folds):
        notes.append(f"Fold sd is the standard deviation of {' or '.join(metrics)} between folds.")
    if any(run.separator and run.rates for run in sweep.runs):
        notes.append(
            "With several labels an image, mAP is mean average precision, and accuracy is the "
            "share of images with exactly the right labels."
        )
    if any(run.is_retrieval for run in sweep.runs):
        notes.append(
            "In retrieval, each picture that shares its scene queries all the others. mAP is mean "
            "average precision, and R@k is the share of queries with a right answer in the first k."
        )
    if cached := dict.fromkeys(stage for row in sweep.rows for stage in row.cached):
        notes.append(
            f"* Partly read from the cache ({', '.join(cached)}), so no measure of speed: "
            "time with cache=false."
        )
    notes += sweep.notes
    notes += dict.fromkeys(f"Published: {paper.source}" for paper in papers if paper)
    if len(sweep.machines) > 1:
        notes.append("Times from different machines cannot be compared.")
        notes += [f"Machine {at}: {name}." for at, name in enumerate(sweep.machines, 1)]
    return notes
