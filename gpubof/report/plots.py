"""The plots of a report."""

import math
import textwrap
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from gpubof.report.classes import Detail
from gpubof.report.curves import lines_of, number_of
from gpubof.report.figures import (
    CAUTION_COLOUR,
    CAUTION_LABEL,
    COLOURS,
    ring_points,
    shorten,
    shorten_all,
    style_of,
)
from gpubof.report.formats import printable
from gpubof.report.queries import Queries
from gpubof.report.sweep import GROUPING, Group, Row, Sweep, deviation

_MOST_CLASSES = 300  # in a plot; more could not be read
_MOST_BARS = 200
_MOST_LEGEND_ROWS = 24
_MOST_TICKS = 10
_STAGE_COLOURS = (*COLOURS, "#882255", "#999933")  # enough for the stages of both tasks


def accuracy_against_time(sweep: Sweep) -> Figure:
    """Every row has a legend entry or, past what a legend holds, the colour of one setting."""
    figure, panels = _panels(sweep.scored_groups, 5 if len(sweep.scored_groups) == 1 else 3.8)
    for group, axes in panels:
        names = shorten_all([sweep.label(row) for row in group.rows], 52)
        names = [f"{row.number}  {name}" for row, name in zip(group.rows, names, strict=True)]
        if len(names) > _MOST_LEGEND_ROWS:
            counts = {k: len({row.names.get(k) for row in group.rows}) for k in sweep.within}
            keys = [key for key in counts if 1 < counts[key] <= _MOST_LEGEND_ROWS][:1]
            names = shorten_all([sweep.label(row, keys) or "other" for row in group.rows], 52)
        styles = {name: style_of(at) for at, name in enumerate(dict.fromkeys(names))}
        alike = defaultdict(list)  # one call draws all the points of a style
        for row, name in zip(group.rows, names, strict=True):
            spread = deviation(row.percentages()), deviation(row.values("total"))
            alike[name, bool(row.cached)].append((*_place(row), *spread))
        for (name, cached), points in alike.items():
            x, y, *bars = np.array(points, float).T
            face = "white" if cached else None
            axes.errorbar(x, y, bars[0], bars[1], ls="", elinewidth=0.6, mfc=face, **styles[name])
        legend = {name: Line2D([], [], linestyle="", **style) for name, style in styles.items()}
        if any(row.cached for row in group.rows):
            hollow = Line2D([], [], linestyle="", marker="o", color="grey", mfc="white")
            legend["partly cached: not its true time"] = hollow
        _finish(axes, legend, [_place(row) for row in group.rows if row.caution])
        axes.set(xlabel=_seconds_label(sweep), xlim=(0, 1.05 * axes.get_xlim()[1]))
        _number_points(axes, group)
    return figure


def accuracy_against_setting(sweep: Sweep, key: str) -> Figure:
    """A line for each combination of the other settings, which is level if it has no number."""
    groups = [g for g in sweep.scored_groups if any(number_of(r, key) is not None for r in g.rows)]
    lines = [lines_of(sweep, group, key) for group in groups]
    names = list(dict.fromkeys(name for own in lines for name in own))
    labels = dict(zip(names, shorten_all(names, 52), strict=True))
    figure, panels = _panels(groups, 3.8)
    for (_, axes), own in zip(panels, lines, strict=True):
        legend: dict[str, Any] = {}
        ticks, cautioned = set[float](), []
        # An optimiser changes several numbers at once, so its rows are points and make no lines.
        scattered = len(own) > len(COLOURS) and all(len(rows) == 1 for rows in own.values())
        for name, rows in own.items():
            style = style_of(0 if scattered else names.index(name))  # the same in every panel
            points = {x: row for row in rows if (x := number_of(row, key)) is not None}
            if not points:
                dashes = 4, *[1.5] * (1 + 2 * (names.index(name) // len(COLOURS)))
                level = axes.axhline(rows[0].score(), color=style["color"], dashes=dashes, lw=1)
                legend[rows[0].marked(labels[name])] = level
                continue
            places = sorted(points)
            scores = [points[x].score() for x in places]
            bars = [deviation(points[x].percentages()) or 0 for x in places]
            legend["" if scattered else labels[name]] = axes.errorbar(
                places, scores, bars, elinewidth=0.7, capsize=2 * any(bars), **style
            )
            ticks.update(places)
            cautioned += [(x, row.score()) for x, row in points.items() if row.caution]
        if len(ticks) > 2 and 0 < 4 * min(ticks) <= max(ticks) and _are_geometric(sorted(ticks)):
            axes.set_xscale("log")
        if len(ticks) <= _MOST_TICKS and _lie_apart(sorted(ticks), axes):
            axes.set_xticks(sorted(ticks), [f"{x:g}" for x in sorted(ticks)])
            axes.minorticks_off()
        _finish(axes, {name: line for name, line in legend.items() if name}, cautioned)
        axes.set_xlabel(shorten(key, 60))
    return figure


def _lie_apart(values: list[float], axes: Axes) -> bool:
    """Whether a label at each of these sorted values would clear its neighbours."""
    gaps = np.diff(np.log(values) if axes.get_xscale() == "log" else values)
    return bool((gaps >= gaps.sum() / (1.5 * _MOST_TICKS)).all())


def _are_geometric(values: list[float]) -> bool:
    """Whether they are spaced more evenly on a logarithmic axis than on a linear one."""
    linear, logarithmic = np.diff(values), np.diff(np.log(values))
    return bool(logarithmic.std() / logarithmic.mean() < linear.std() / linear.mean())


def _panels(groups: list[Group], height: float) -> tuple[Figure, list[tuple[Group, Axes]]]:
    """One below another, since data sets and parts share no axis."""
    figure = Figure((9, height * len(groups)))
    panels = list(zip(groups, figure.subplots(len(groups), squeeze=False)[:, 0], strict=True))
    titles = shorten_all([group.title for group in groups], 70)
    for (group, axes), title in zip(panels, titles, strict=True):
        axes.set(title=title, ylabel=group.measure)
        axes.grid()
    return figure, panels


def _finish(axes: Axes, legend: dict[str, Any], cautioned: list[tuple[float, float]]) -> None:
    if len(legend) > _MOST_LEGEND_ROWS + 1:
        more = f"and {len(legend) - _MOST_LEGEND_ROWS} more: choose with --where"
        legend = dict([*legend.items()][:_MOST_LEGEND_ROWS]) | {more: Line2D([], [], linestyle="")}
    if cautioned:
        legend[CAUTION_LABEL] = ring_points(axes, cautioned)
    if legend:
        size, spacing = (8, 0.5) if len(legend) <= 16 else (7, 0.2)
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        axes.legend(legend.values(), legend, fontsize=size, labelspacing=spacing, **place)
    axes.set_ylim(*np.clip(axes.get_ylim(), -1, 101))


def _place(row: Row) -> tuple[float, float]:
    return row.mean("total"), row.score()


def _number_points(axes: Axes, group: Group) -> None:
    """The most accurate first, leaving out a number that would be printed over another."""
    room = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1) * 0.025
    taken, beside = np.empty((0, 2)), _shifted(axes, 5, 5)
    for row in sorted(group.rows, key=Row.score, reverse=True):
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
        colour = "#bbbbbb" if stage == "other" else _STAGE_COLOURS[at % len(_STAGE_COLOURS)]
        _bars(axes, left, left + seconds, 0.72, color=colour, label=shorten(stage, 16))
        left = left + seconds
    notes = [f"{row.mean('total'):.2f}" + " (partly cached)" * bool(row.cached) for row in rows]
    notes = [row.marked(note) for row, note in zip(rows, notes, strict=True)]
    _note_bars(axes, left, notes)
    groups = [key for key in GROUPING if key in sweep.shown]
    names = [sweep.label(row, [*groups, *sweep.telling[row.number]]) or sweep.title for row in rows]
    names = shorten_all(names, 60)
    _name_bars(axes, [f"{name}  {row.number:>2}" for row, name in zip(rows, names, strict=True)])
    parts = " or ".join(dict.fromkeys(group.part.name for group in sweep.groups))
    cut = f"; scored: {parts}" + f"; the first {len(rows)} rows" * (len(rows) < len(sweep.rows))
    cut += f"\n! {CAUTION_LABEL}" if any(row.caution for row in rows) else ""
    axes.set(xlabel=_seconds_label(sweep) + cut, xlim=(0, 1.2 * left.max() or 1))
    figure.legend(loc="outside upper center", ncols=len(times), handlelength=1, columnspacing=1.2)
    return figure


def per_class_rates(detail: Detail) -> Figure:
    """A bar for each class."""
    cut = f"; the {_MOST_CLASSES} lowest" if len(detail.rates) > _MOST_CLASSES else ""
    rates = dict(list(detail.rates.items())[-_MOST_CLASSES:])
    labels = dict(zip(rates, shorten_all([*rates], 20), strict=True))
    measure = "average precision" if detail.multi_label else "recall"
    columns = min(3, math.ceil(len(rates) / 25))
    height = math.ceil(len(rates) / columns)
    figure = Figure((9, 1.1 + 0.19 * max(height, 4)))
    for at, axes in enumerate(figure.subplots(1, columns, squeeze=False)[0]):
        names = list(rates)[at * height : (at + 1) * height]
        ends = np.array([100 * rates[name] for name in names])
        _bars(axes, np.zeros_like(ends), ends, 0.8, color=COLOURS[0])
        _note_bars(axes, ends, [f"{end:.0f}" for end in ends])
        _name_bars(axes, [labels[name] for name in names], height)
        axes.set(xlim=(0, 115), xticks=[0, 50, 100], xlabel=f"{measure} (%){cut}")
    return _titled(figure, detail)


def confusion_matrix(detail: Detail) -> Figure:
    """What each class was taken for."""
    confusion = detail.confusion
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
    names = shorten_all(classes, 20)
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
    return _titled(figure, detail)


def recall_against_rank(detail: Queries) -> Figure:
    """The share of queries with a right answer among their first k results, for every k."""
    ranks = np.sort([query.rank for _, query in detail.answered if query.rank])
    places = np.unique([1, *ranks, max(2, detail.row.runs[0].train - 1)])
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    recalls = 100 * ranks.searchsorted(places, "right") / len(detail.answered)
    axes.step(places, recalls, where="post", color=COLOURS[0])
    axes.set(xscale="log", xlabel="k, the results looked at", ylabel="recall at k (%)")
    ticks = [k for power in range(9) for k in (10**power, 5 * 10**power) if k <= places[-1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_ylim(min(recalls[0], 95) - 1, 100.5)
    axes.grid()
    return _titled(figure, detail)


def _titled(figure: Figure, detail: Detail | Queries) -> Figure:
    """With the data set, the scored part and the row, and any caution."""
    width, caution = round(13 * figure.get_figwidth()), detail.row.caution
    lines = textwrap.wrap(printable(detail.title), width)[:3]
    lines += [shorten(f"! {caution}", width)] * bool(caution)
    figure.suptitle("\n".join(lines), color=CAUTION_COLOUR if caution else "black", fontsize=9)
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
