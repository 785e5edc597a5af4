"""The plot of the timing study."""

from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpubof.report.figures import (
    CAUTION_LABEL,
    COLOURS,
    SHAPES,
    ring_points,
    shorten_all,
)
from gpubof.report.sweep import Group
from gpubof.studies import speedup


def study_plot(lines: list[speedup.Line]) -> Figure:
    """A row of panels for each vocabulary, each against the share of points kept."""
    groups = list(dict.fromkeys(tuple(line.names.items()) for line in lines))
    kinds = list(dict.fromkeys([*speedup.KINDS, *(line.kind for line in lines)]))
    titles = {
        "encoding_speedup": "speed-up of encoding (×)",
        "run_speedup": "speed-up of the whole run (×)",
    }
    labels = shorten_all(["no selection", *kinds[1:]], 40)
    headings = shorten_all([", ".join(f"{k}={v}" for k, v in group if v) for group in groups], 60)
    figure, legend = Figure((9, 0.5 + 2.7 * len(groups))), {}
    rings: dict[str, Any] = {}
    grid = figure.subplots(len(groups), 3, squeeze=False)
    for group, heading, panels in zip(groups, headings, grid, strict=True):
        row = next(line.row for line in lines if tuple(line.names.items()) == group)
        titles["accuracy"] = Group([row]).measure
        for axes, measure in zip(panels, titles, strict=True):
            for at, kind in enumerate(kinds):
                alike = [x for x in lines if (tuple(x.names.items()), x.kind) == (group, kind)]
                if drawn := _draw_rule(axes, alike, measure, at):
                    legend[labels[at]] = drawn
            cautioned = [x for x in lines if x.caution and tuple(x.names.items()) == group]
            if points := _points(cautioned, measure):
                rings = {CAUTION_LABEL: ring_points(axes, [point[:2] for point in points])}
            axes.set(xlabel="points kept (%)", ylabel=titles[measure])
            axes.margins(0.15)
            axes.set_ylim(bottom=None if measure == "accuracy" else 0)
            axes.grid()
        panels[1].set_title(heading)
    legend |= rings
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
    return figure


def _points(lines: list[speedup.Line], measure: str) -> list[tuple[Any, ...]]:
    """For each line that has the measure: per cent kept, the middle, least and most, the line."""
    points = []
    for line in lines:
        values = line.row.percentages() if measure == "accuracy" else line.times[measure]
        if values:
            middle = median(values) if measure in speedup.TIMES else np.mean(values)
            points.append((100 * line.kept_share, middle, min(values), max(values), line))
    return sorted(points, key=lambda point: point[0])


def _draw_rule(axes: Axes, lines: list[speedup.Line], measure: str, style: int) -> Any:
    """The table's figures with their whole range; no selection is a level to compare with."""
    if not (points := _points(lines, measure)):
        return None
    x, y, least, most = np.array([point[:4] for point in points]).T
    if lines[0].kind == speedup.NONE:
        return axes.axhline(y[0], color="#444444", linestyle="--", linewidth=1)
    if lines[0].kind == speedup.IKS and measure == "accuracy":  # the other panels have no room
        for kept, *_, line in points:
            axes.text(
                kept, 0.02, f"T={line.threshold}", transform=axes.get_xaxis_transform(),
                ha="center", fontsize=7, color=COLOURS[0],
            )  # fmt: skip
    colour, shape = COLOURS[(style - 1) % len(COLOURS)], SHAPES[(style - 1) % len(SHAPES)]
    return axes.errorbar(
        x, y, np.abs([y - least, most - y]), color=colour, marker=shape, markersize=4, linewidth=1,
        zorder=10 - style / 100,
    )  # fmt: skip
