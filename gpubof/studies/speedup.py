"""The timing study: each selection rule beside no selection, repeat by repeat."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from gpubof.experiment.settings import STAGE_GROUPS
from gpubof.report.additions import Plot, Section
from gpubof.report.formats import Table
from gpubof.report.names import readable
from gpubof.report.runs import Run
from gpubof.report.settings import natural
from gpubof.report.sweep import Row, Sweep
from gpubof.report.table import described, heading

NONE, IKS, MATCHED, FLAT = KINDS = ("none", "IKS", "random, IKS's counts", "random, flat fraction")
TIMES = {
    "select_ms": "select ms",
    "assign_saved_ms": "assign saved ms",
    "encoding_speedup": "encoding ×",
    "run_speedup": "whole run ×",
}
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {"": median, "_least": min, "_most": max}
_NOTES = [
    "Times are the median (least–most) of the repeats, in milliseconds of wall time an image. "
    "Accuracy is the mean ± standard deviation.",
    "Savings and speed-ups are against the run without selection of the same repeat, split, "
    "machine and thread count; n/a means that there is no such pair of uncached runs.",
    "Encoding is selection, assignment and pooling. The whole run adds decoding, describing, "
    "k-means and the classifier.",
]
_CAVEATS = {
    MATCHED: "† As many random points in each image as IKS keeps. It runs IKS for the counts, "
    "and its times include that: it is a control for accuracy.",
    FLAT: "‡ One fraction of every image, with IKS's average over the training images. Learning it "
    "takes a pass of IKS, which counts in the whole run only.",
}


@dataclass(frozen=True)
class Line:
    """A row of the study: one selection rule, over all its repeats."""

    row: Row
    group: dict[str, str]  # the varying settings that are not the selection's
    names: dict[str, str]  # the same in print
    kind: str  # one of KINDS, or the description of another rule
    threshold: str
    times: dict[str, list[float]]  # for each of TIMES, a value for every repeat that has one
    caution: str  # the row's own, or its baseline's

    @property
    def kept_share(self) -> float:
        return fmean(run.kept / run.found if run.found else 0 for run in self.row.runs)


def timing_sections(sweep: Sweep) -> list[Section]:
    """The study's part of the report, if the sweep is a timing study."""
    if not (lines := study(sweep)):
        return []

    def draw() -> Any:
        from gpubof.studies.speedup_plot import study_plot  # a table alone needs no matplotlib

        return study_plot(lines)

    section = Section(
        name="study",
        link="Timing study",
        title="What selection saves and costs",
        table=study_table(lines, sweep),
        records=study_records(lines),
        plot=Plot(
            "speedup",
            "Speed-ups and accuracy against the points kept. Bars are the range of the repeats.",
            draw,
        ),
    )
    return [section]


def study(sweep: Sweep) -> list[Line]:
    """Empty unless the sweep is a timing study, which is one with repeats that each fit once."""
    if not all("repeat" in run.settings and run.scored in ("test", "val") for run in sweep.runs):
        return []
    shown = dict.fromkeys([*sweep.shown, *sweep.within])
    hidden = [
        key for key in sweep.keys if key not in shown and key.partition(".")[0] in STAGE_GROUPS
    ]
    named = [k for k in (*shown, *hidden) if k.partition(".")[0] not in ("row", "selection")]
    others = [key for key in sweep.keys if key.partition(".")[0] not in ("row", "selection")]

    def pairing(run: Run) -> tuple[object, ...]:
        settings = map(run.settings.get, [*others, "seed", "repeat"])
        return run.machine, run.split_id, run.scored, run.origin[:2], *settings

    baselines = {pairing(run): run for run in sweep.runs if _kind(run) == NONE and not run.cached}
    lines = []
    for row in sweep.rows:
        times, get = defaultdict(list), row.runs[0].settings.get
        cautions = [row.caution] if row.caution else []
        for run in row.runs:
            baseline = baselines.get(pairing(run))
            for name, value in _times(run, baseline).items():
                times[name].append(value)
            if baseline and baseline is not run:
                cautions += [f"baseline: {t}" for t in baseline.cautions if t not in run.cautions]
        threshold = get("selection.threshold") or get("selection.like.threshold", "")
        group = {key: row.settings[key] for key in others}
        group |= {"inputs": row.inputs} if row.inputs else {}
        caution = "; ".join(dict.fromkeys(cautions))
        names = {key: row.names.get(key, "") for key in named}
        lines.append(Line(row, group, names, _kind(row.runs[0]), threshold, times, caution))
    groups = [line.names for line in lines]  # in the sweep's order

    def place(line: Line) -> tuple[object, ...]:
        kind = KINDS.index(line.kind) if line.kind in KINDS else len(KINDS)
        return groups.index(line.names), natural(line.threshold), kind

    return sorted(lines, key=place)


def _kind(run: Run) -> str:
    rule, like = run.settings.get("selection", ""), run.settings.get("selection.like")
    kinds = {
        ("KeepAll", None): NONE,
        ("IKS", None): IKS,
        ("Random", "IKS"): MATCHED,
        ("FlatRandom", "IKS"): FLAT,
    }
    own = [
        f"{k.partition('.')[2]}={readable(k, v)}"
        for k, v in run.settings.items()
        if k.startswith("selection.")
    ]
    return kinds.get((rule, like), f"{rule}({', '.join(own)})")


def _milliseconds(run: Run, stage: str) -> float:
    """For one image. Training images are selected twice: once for the vocabulary's sample."""
    visits = run.train + run.test + (run.train if stage == "select" else 0)
    return 1000 * run.stages.get(stage, 0) / max(visits, 1)


def _encoding(run: Run) -> float:
    return sum(_milliseconds(run, stage) for stage in ("select", "assign", "pool"))


def _times(run: Run, baseline: Run | None) -> dict[str, float]:
    if run.cached:
        return {}
    times = {"select_ms": _milliseconds(run, "select")}
    if baseline and _encoding(run) and run.total:
        times["assign_saved_ms"] = _milliseconds(baseline, "assign") - _milliseconds(run, "assign")
        times["encoding_speedup"] = _encoding(baseline) / _encoding(run)
        times["run_speedup"] = baseline.total / run.total
    return times


def study_table(lines: list[Line], sweep: Sweep) -> Table:
    """The study as it is printed."""
    # More decimals where two would hide a fast device's times.
    longest = max((ms for line in lines for ms in line.times["select_ms"]), default=0)
    decimals = 4 if 0 < longest < 0.1 else 2

    def spread(values: list[float], digits: int) -> str:
        if not values:
            return "n/a"
        middle, low, high = (f"{pick(values):.{digits}f}" for pick in _SUMMARIES.values())
        return middle if low == high else f"{middle} ({low}–{high})"

    rows, cautioned = [], any(line.caution for line in lines)
    for line in lines:
        rows.append(
            [
                *line.names.values(),
                f"{line.kind} {_CAVEATS.get(line.kind, '')[:1]}",
                line.threshold,
                f"{line.row.mean('kept'):.0f} ({line.kept_share:.0%})",
                *(
                    spread(line.times[name], decimals if name.endswith("_ms") else 2)
                    for name in TIMES
                ),
                line.row.printed(digits=1),
                *([line.caution] if cautioned else []),
            ]
        )
    names = [*lines[0].names, "selection"]
    rates = " or ".join(dict.fromkeys(heading(sweep, line.row.metric) for line in lines))
    header = [*names, "T", "points kept", *TIMES.values(), rates]
    header += ["caution"] if cautioned else []
    caveats = dict.fromkeys(_CAVEATS[line.kind] for line in lines if line.kind in _CAVEATS)
    notes = [*_NOTES, *caveats, *sweep.notes, *(f"Machine: {name}." for name in sweep.machines)]
    winners = {row.number for group in sweep.groups for row in group.winners()}
    column = header.index(rates)
    bold = {(at, column) for at, line in enumerate(lines) if line.row.number in winners}
    return Table(header, rows, range(len(names), len(header)), notes, bold=bold)


def study_records(lines: list[Line]) -> list[dict[str, object]]:
    """The study's table as numbers."""
    return [
        {
            **line.group,
            "selection": line.kind,
            "threshold": line.threshold,
            "repeats": len(line.row.runs),
            "points_kept": line.row.mean("kept"),
            "share_kept": line.kept_share,
            **{
                name + suffix: pick(line.times[name]) if line.times[name] else None
                for name in TIMES
                for suffix, pick in _SUMMARIES.items()
            },
            **line.row.accuracies(),
            "caution": line.caution,
            **described(line.row),
        }
        for line in lines
    ]
