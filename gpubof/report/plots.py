"""The plots of a report."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from gpubof.report.confusion import Confusion
from gpubof.report.figures import (
    ACCURACY_LABEL,
    CAUTION_COLOUR,
    CAUTION_LABEL,
    COLOURS,
    SHAPES,
    ring_points,
    shorten,
)
from gpubof.report.sweep import Row, Sweep, deviation

_MOST_CLASSES = 300  # in a plot; more could not be read
_MOST_BARS = 200
_MOST_LEGEND_ROWS = 24


def accuracy_against_time(sweep: Sweep) -> Figure:
    """Every row has a legend entry or, past what a legend holds, the colour of one setting."""
    names = [f"{row.number}  {sweep.label(row)}" for row in sweep.rows]
    if len(names) > _MOST_LEGEND_ROWS:
        counts = {key: len({row.settings[key] for row in sweep.rows}) for key in sweep.keys}
        key = next((key for key in counts if 1 < counts[key] <= _MOST_LEGEND_ROWS), None)
        names = [f"{key}: {row.settings[key] or '–'}" if key else "rows" for row in sweep.rows]
    styles = {
        name: {"color": COLOURS[at % len(COLOURS)], "marker": SHAPES[at // len(COLOURS)]}
        for at, name in enumerate(dict.fromkeys(names))
    }
    figure = Figure((9, 5))
    axes = figure.subplots()
    alike = defaultdict(list)  # one call draws all the points of a style
    for row, name in zip(sweep.rows, names, strict=True):
        spread = deviation(row.percentages), deviation(row.values("total"))
        alike[name, bool(row.cached)].append((*_place(row), *spread))
    for (name, cached), points in alike.items():
        face = "white" if cached else None
        axes.errorbar(*np.array(points, float).T, ls="", elinewidth=0.6, mfc=face, **styles[name])  # type: ignore[arg-type]
    legend = [Line2D([], [], linestyle="", **style) for style in styles.values()]  # type: ignore[arg-type]
    labels = [shorten(name, 44) for name in styles]
    if any(row.cached for row in sweep.rows):
        legend.append(Line2D([], [], linestyle="", marker="o", color="grey", mfc="white"))
        labels.append("partly cached: not its true time")
    if cautioned := [_place(row) for row in sweep.rows if row.caution]:
        legend.append(ring_points(axes, cautioned))
        labels.append(CAUTION_LABEL)
    figure.legend(legend, labels, loc="outside right upper", fontsize=8)
    axes.set(xlabel=_seconds_label(sweep), ylabel=ACCURACY_LABEL)
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    axes.set_ylim(*np.clip(axes.get_ylim(), -1, 101))
    axes.grid()
    _number_points(axes, sweep)
    return figure


def _place(row: Row) -> tuple[float, float]:
    return row.mean("total"), 100 * row.mean("mean_class_accuracy")


def _number_points(axes: Axes, sweep: Sweep) -> None:
    """The most accurate first, leaving out a number that would be printed over another."""
    room = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1) * 0.025
    taken, beside = np.empty((0, 2)), _shifted(axes, 5, 5)
    for row in sorted(sweep.rows, key=lambda row: -row.mean("mean_class_accuracy")):
        if not (abs(taken - (place := _place(row))) < room).all(1).any():
            axes.text(*place, str(row.number), fontsize=7, transform=beside)
            taken = np.vstack([taken, place])


def stage_times(sweep: Sweep) -> Figure:
    """A bar for each row, divided into its stages' times."""
    rows = sweep.rows[:_MOST_BARS]
    figure = Figure((9, 1.2 + 0.22 * len(rows)))
    axes = figure.subplots()
    times = {stage: np.array([row.stage_seconds(stage) for row in rows]) for stage in sweep.stages}
    totals = np.array([row.mean("total") for row in rows])
    times["other"] = (totals - sum(times.values())).clip(min=0)
    left = np.zeros(len(rows))
    for at, (stage, seconds) in enumerate(times.items()):
        colour = "#bbbbbb" if stage == "other" else COLOURS[at % len(COLOURS)]
        _bars(axes, left, left + seconds, 0.72, color=colour, label=shorten(stage, 16))
        left = left + seconds
    notes = [f"{row.mean('total'):.2f}" + " (partly cached)" * bool(row.cached) for row in rows]
    notes = [row.marked(note) for row, note in zip(rows, notes, strict=True)]
    _note_bars(axes, left, notes)
    _name_bars(axes, [f"{shorten(sweep.label(row), 52)}  {row.number:>2}" for row in rows])
    cut = f"; the first {len(rows)} rows" if len(rows) < len(sweep.rows) else ""
    cut += f"\n! {CAUTION_LABEL}" if any(row.caution for row in rows) else ""
    axes.set(xlabel=_seconds_label(sweep) + cut, xlim=(0, 1.2 * left.max() or 1))
    figure.legend(loc="outside upper center", ncols=len(times), handlelength=1, columnspacing=1.2)
    return figure


def per_class_rates(rates: dict[str, float], caution: str) -> Figure:
    """A bar for each class, under the caution of the runs, if they have one."""
    cut = f"; the {_MOST_CLASSES} lowest" if len(rates) > _MOST_CLASSES else ""
    rates = dict(list(rates.items())[-_MOST_CLASSES:])
    columns = min(3, math.ceil(len(rates) / 25))
    height = math.ceil(len(rates) / columns)
    figure = Figure((9, 0.8 + 0.19 * max(height, 4)))
    for at, axes in enumerate(figure.subplots(1, columns, squeeze=False)[0]):
        names = list(rates)[at * height : (at + 1) * height]
        ends = np.array([100 * rates[name] for name in names])
        _bars(axes, np.zeros_like(ends), ends, 0.8, color=COLOURS[0])
        _note_bars(axes, ends, [f"{end:.0f}" for end in ends])
        _name_bars(axes, [shorten(name, 20) for name in names], height)
        axes.set(xlim=(0, 115), xticks=[0, 50, 100], xlabel=f"recognised (%){cut}")
    return _cautioned(figure, caution)


def confusion_matrix(confusion: Confusion, caution: str) -> Figure:
    """What each class was taken for, under the caution of the runs, if they have one."""
    classes = confusion.classes
    cut = f"; the {_MOST_CLASSES} with the lowest rates" if len(classes) > _MOST_CLASSES else ""
    hardest = set(sorted(classes, key=lambda name: confusion.share((name, name)))[:_MOST_CLASSES])
    classes = [name for name in classes if name in hardest]
    count, shares = len(classes), 100 * confusion.matrix(classes)
    side = min(max(4.5, 2.5 + 0.3 * count), 11)
    figure = Figure((side + 0.7, side))
    axes = figure.subplots()
    # A root scale, or the diagonal would leave every mistake white.
    cells = axes.imshow(shares, "Blues", PowerNorm(0.5, 0, 100), interpolation="none")
    size = min(8, 580 / count)
    names = [shorten(name, 20) for name in classes]
    axes.set_xticks(range(count), names, rotation=90, fontsize=size)
    axes.set_yticks(range(count), names, fontsize=size)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="#bbbbbb")
    axes.set(xlabel="predicted class", ylabel=f"true class{cut}")
    for row, column in zip(*shares.nonzero(), strict=True) if count <= 25 else ():
        share, colour = shares[row, column], "white" if shares[row, column] > 40 else "black"
        axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, fontsize=8)
    ticks = [0, 5, 25, 50, 100]
    figure.colorbar(cells, shrink=0.5, aspect=30, ticks=ticks, label="% of the true class")
    return _cautioned(figure, caution)


def _cautioned(figure: Figure, caution: str) -> Figure:
    if caution:
        figure.suptitle(shorten(f"! {caution}", 80), color=CAUTION_COLOUR, fontsize=9)
    return figure


def _bars(axes: Axes, starts: np.ndarray, ends: np.ndarray, height: float, **style: Any) -> None:
    """One collection: `barh` makes an artist of each bar, which takes seconds for many rows."""
    corners = [
        [(x, row + side * height / 2) for x, side in ((a, -1), (b, -1), (b, 1), (a, 1))]
        for row, (a, b) in enumerate(zip(starts, ends, strict=True))
    ]
    axes.add_collection(PolyCollection(corners, linewidths=0, **style))


def _note_bars(axes: Axes, ends: np.ndarray, notes: list[str]) -> None:
    beside = _shifted(axes, 3, 0)
    for row, (end, note) in enumerate(zip(ends, notes, strict=True)):
        axes.text(end, row, note, va="center", fontsize=7, transform=beside)


def _shifted(axes: Axes, right: float, up: float) -> Transform:
    """The data's coordinates, moved by some points."""
    return axes.transData + ScaledTranslation(right / 72, up / 72, axes.figure.dpi_scale_trans)


def _name_bars(axes: Axes, names: list[str], places: int = 0) -> None:
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_ylim((places or len(names)) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _seconds_label(sweep: Sweep) -> str:
    return "seconds a run" + " (on different machines: not comparable)" * (len(sweep.machines) > 1)
