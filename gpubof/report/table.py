"""The table of results: a row for each combination of settings, and one for each failure."""

from collections import Counter
from statistics import fmean

from gpubof.report.additions import NO_ADDITIONS, Additions, Published
from gpubof.report.formats import Table, as_text, plus_minus
from gpubof.report.runs import Failure, Run
from gpubof.report.settings import FOLDED
from gpubof.report.sweep import Row, Sweep, deviation


def terminal_text(sweep: Sweep, additions: Additions = NO_ADDITIONS) -> str:
    """An added section's table stands in for the usual one, unless there are failures to show."""
    tables = [section.table for section in additions.sections]
    if sweep.failures or not tables:
        tables.insert(0, results_table(sweep, additions))
    return "\n\n".join(map(as_text, tables))


def results_table(sweep: Sweep, additions: Additions = NO_ADDITIONS) -> Table:
    """The results as they are printed."""
    papers, machines = [additions.published.get(row.number) for row in sweep.rows], sweep.machines
    cells = []
    for row, paper in zip(sweep.rows, papers, strict=True):
        used = sorted({machines.index(run.machine) + 1 for run in row.runs})
        cells.append(
            {
                "runs": str(len(row.runs)),
                "inputs": row.inputs,
                "accuracy %": row.marked(_folded(row, "accuracy", 100)),
                "per class %": row.marked(_folded(row, "mean_class_accuracy", 100)),
                "published %": f"{paper.rate:.2f}" if paper else "",
                "points kept": f"{row.mean('kept'):.0f}",
                "seconds": _folded(row, "total") + ("*" if row.cached else ""),
                "machine": ", ".join(map(str, used)) if len(machines) > 1 else "",
                "caution": row.caution,
            }
        )
    labels = [[str(row.number), *(row.settings[k] for k in sweep.shown)] for row in sweep.rows]
    reasons = {}
    for (values, reason), count in _failures(sweep, sweep.shown).items():
        reasons[len(labels)] = reason
        labels.append(["", *values])
        cells.append({"runs": str(count)})
    names = dict.fromkeys(name for row in cells for name in row)
    columns = [name for name in names if any(row.get(name) for row in cells)]
    first = 1 + len(sweep.shown)
    return Table(
        ["#", *sweep.shown, *columns],
        [[*a, *(b.get(name, "") for name in columns)] for a, b in zip(labels, cells, strict=True)],
        range(first, first + len(columns)),
        _notes(sweep, papers),
        reasons,
    )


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
        }
        for row in sweep.rows
    ]
    for (values, reason), count in _failures(sweep, sweep.keys).items():
        settings = dict(zip(sweep.keys, values, strict=True))
        records.append({**settings, "status": "failed", "runs": count, "error": reason})
    return records


def run_records(sweep: Sweep) -> list[dict[str, object]]:
    """One record a job, with nothing folded."""

    def identity(job: Run | Failure) -> dict[str, object]:
        keys = [*sweep.keys, *FOLDED]
        settings = {key: job.settings[key] for key in keys if key in job.settings}
        return {"folder": job.folder.relative_to(sweep.folder), **settings}

    return [
        {
            **identity(run),
            "status": "ok",
            "accuracy": run.accuracy,
            "mean_class_accuracy": run.mean_class_accuracy,
            "points_found": run.found,
            "points_kept": run.kept,
            "seconds": run.total,
            **{f"seconds_{stage}": seconds for stage, seconds in run.stages.items()},
            "cached": " ".join(run.cached),
            "machine": run.machine,
            "split_id": run.split_id,
            "caution": "; ".join(run.cautions),
            "inputs": row.inputs,
        }
        for row in sweep.rows
        for run in row.runs
    ] + [{**identity(job), "status": "failed", "error": job.reason} for job in sweep.failures]


def _failures(sweep: Sweep, keys: list[str]) -> Counter[tuple[tuple[str, ...], str]]:
    return Counter(
        (tuple(job.settings.get(key, "") for key in keys), job.reason) for job in sweep.failures
    )


def _folded(row: Row, field: str, scale: float = 1) -> str:
    values = [scale * value for value in row.values(field)]
    return plus_minus(fmean(values), deviation(values))


def _notes(sweep: Sweep, papers: list[Published | None]) -> list[str]:
    notes = []
    if any(len(row.runs) > 1 for row in sweep.rows):
        notes.append("Mean ± standard deviation over the seeds or repeats of a row.")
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
