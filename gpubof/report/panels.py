"""The picture of `gpubof show`: a prediction's evidence, and each step from points to words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from gpubof.explanation import Explanation
from gpubof.report.figures import shorten

_PANEL_INCHES, _TITLE_INCHES = 3.6, 0.45
_EVIDENCE_INCHES, _STEP_INCHES = 4.2, 2.7  # the panels' widths when there is a prediction
_FOR, _AGAINST = (0.9, 0.1, 0.05), (0.0, 0.35, 0.95)
_FOUND, _KEPT = "#5ce1ff", "#ffe14d"
_CIRCLE_COVER = 0.4  # of the image's area; more circles would hide it
_MOST_NUMBERED_CELLS = 64


class Points(NamedTuple):
    positions: np.ndarray  # (N, 2) x, y
    scales: np.ndarray  # (N,) radii in pixels


@dataclass
class View:
    picture: np.ndarray  # (H, W, 3) uint8
    extractor: str
    rule: str
    found: Points
    kept: Points
    cells: np.ndarray  # the kept points in each of the pyramid's finest cells
    saliency: np.ndarray | None = None  # (H, W)
    words: np.ndarray | None = None  # of the kept points
    vocabulary: np.ndarray | None = None  # (K, d)
    # Of the class with the highest score, and then of another that was asked for.
    explanations: list[Explanation] = field(default_factory=list)


Panel = Callable[[Axes, View], tuple[str, str]]  # draws, and gives a title and a line below it
Row = tuple[View, float, list[Panel]]  # with the panels' width in inches


def draw_view(*views: View) -> Figure:
    """One view for each channel. The first has the explanations, if there are any."""
    rows, (height, width) = _rows(views), views[0].picture.shape[:2]
    tall = float(np.clip(height / width, 0.3, 1.5))
    across = max(inches * len(panels) for _, inches, panels in rows)
    top = down = sum(inches * tall + _TITLE_INCHES for _, inches, _ in rows)
    figure = Figure((across, down))
    figure.set_layout_engine("none")
    for view, inches, panels in rows:
        top -= inches * tall + _TITLE_INCHES
        height, width = view.picture.shape[:2]
        for at, panel in enumerate(panels):
            left = across / 2 + inches * (at - len(panels) / 2 + 0.015)
            box = np.array([[left, top + 0.06], [0.97 * inches, inches * tall - 0.06]])
            axes = figure.add_axes(tuple((box / [across, down]).ravel()))
            title, detail = panel(axes, view)
            axes.set_title(f"{title}\n{detail}", fontsize=9)
            axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
            axes.set_axis_off()
    return figure


def _rows(views: Sequence[View]) -> list[Row]:
    view = views[0]
    if view.explanations:
        head: Row = view, _EVIDENCE_INCHES, [_prediction, *_evidence_panels(view)]
        return [head, *((one, _STEP_INCHES, _steps(one)) for one in views)]
    if len(views) > 1:
        return [(one, _PANEL_INCHES, _steps(one)) for one in views]
    steps, (height, width) = _steps(view), view.picture.shape[:2]
    columns = 2 if len(steps) == 4 and width > height else len(steps)
    steps, columns = ([_picture, *steps], 3) if len(steps) == 5 else (steps, columns)
    return [(view, _PANEL_INCHES, steps[at : at + columns]) for at in range(0, len(steps), columns)]


def _steps(view: View) -> list[Panel]:
    steps: list[Panel] = [_found, _saliency, _kept, _pyramid, _words]
    absent: dict[Panel, bool] = {_saliency: view.saliency is None, _words: view.words is None}
    return [panel for panel in steps if not absent.get(panel)]


def _prediction(axes: Axes, view: View) -> tuple[str, str]:
    axes.imshow(view.picture)
    best = view.explanations[0]
    whose = f"{shorten(str(best.label), 20)}: " if isinstance(best.predicted, tuple) else ""
    return f"Predicted: {shorten(prediction_of(best), 44)}", whose + figures_of(best)


def prediction_of(explanation: Explanation) -> str:
    labels = explanation.predicted
    return ", ".join(map(str, labels)) or "no label" if isinstance(labels, tuple) else str(labels)


def figures_of(explanation: Explanation) -> str:
    score, probability = f"score {explanation.score:.3f}", explanation.probability
    return score if probability is None else f"{score}, probability {probability:.1%}"


def sum_of(explanation: Explanation) -> str:
    """How the score comes about."""
    assert explanation.shares is not None
    return f"{explanation.shares.sum():+.3f} from the points, {explanation.bias:+.3f} bias"


def _evidence_panels(view: View) -> list[Panel]:
    """All the maps have one scale of colours, so that they can be compared."""
    if view.explanations[0].shares is None:
        return [_no_evidence]
    maps = [explanation.heat_map() for explanation in view.explanations]
    limit = np.abs(maps).max() or 1.0
    return [
        partial(_evidence, explanation=explanation, heat=heat / limit)
        for explanation, heat in zip(view.explanations, maps, strict=True)
    ]


def _evidence(
    axes: Axes, view: View, explanation: Explanation, heat: np.ndarray
) -> tuple[str, str]:
    grey = axes.imshow(view.picture.mean(2), "gray", vmin=-170, vmax=290)  # pale, under the colours
    colours = np.where(heat[..., None] > 0, _FOR, _AGAINST)
    axes.imshow(np.dstack([colours, 0.85 * np.abs(heat)]), extent=grey.get_extent())
    title = f"Evidence for {shorten(str(explanation.label), 24)} in red, against it in blue"
    return title, f"score {explanation.score:.3f}: {sum_of(explanation)}"


def _no_evidence(axes: Axes, view: View) -> tuple[str, str]:
    text = fill(f"There is no heat map, since {view.explanations[0].why_no_shares}.", 44)
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center")
    return "", ""


def _picture(axes: Axes, view: View) -> tuple[str, str]:
    axes.imshow(view.picture)
    return "The image", "{1} × {0} pixels".format(*view.picture.shape)


def _found(axes: Axes, view: View) -> tuple[str, str]:
    title = f"{shorten(view.extractor, 24)}: {len(view.found.scales):,} points found"
    return title, _draw_points(axes, view, view.found, _FOUND)


def _kept(axes: Axes, view: View) -> tuple[str, str]:
    kept, found = len(view.kept.scales), len(view.found.scales)
    title = f"{shorten(view.rule, 24)}: {kept:,} kept" + (f" ({kept / found:.0%})" if found else "")
    return title, _draw_points(axes, view, view.kept, _KEPT)


def _saliency(axes: Axes, view: View) -> tuple[str, str]:
    assert view.saliency is not None
    axes.imshow(view.picture.mean(2), "gray", vmin=0, vmax=255)
    axes.imshow(view.saliency, "inferno", alpha=0.8)
    return "Saliency", "brighter is more salient"


def _pyramid(axes: Axes, view: View) -> tuple[str, str]:
    _backdrop(axes, view)
    side, (height, width) = len(view.cells), view.picture.shape[:2]
    _scatter(axes, view.kept, s=_dot(view, 1), c=_KEPT, alpha=0.5)
    for edge in range(1, side):
        weight = 2 * ((edge & -edge) * 2 / side) ** 1.2  # a coarser level's edges are thicker
        axes.axvline(width * edge / side, color="white", linewidth=max(weight, 0.2))
        axes.axhline(height * edge / side, color="white", linewidth=max(weight, 0.2))
    roomy = side**2 <= _MOST_NUMBERED_CELLS and 0.3 <= height / width <= 4
    for (row, column), count in np.ndenumerate(view.cells) if roomy else ():
        axes.text(
            (column + 0.5) / side, 1 - (row + 0.5) / side, str(count), transform=axes.transAxes,
            ha="center", va="center", color="white", fontsize=min(10, 56 / side),
            path_effects=[patheffects.withStroke(linewidth=2, foreground="black")],
        )  # fmt: skip
    title = f"Pyramid: levels 0 to {side.bit_length() - 1}" if side > 1 else "No pyramid: one cell"
    return title, "points kept in each finest cell" if roomy and side > 1 else ""


def _words(axes: Axes, view: View) -> tuple[str, str]:
    assert view.words is not None and view.vocabulary is not None
    _backdrop(axes, view)
    colours = _word_colours(view.vocabulary)[view.words]
    _scatter(axes, view.kept, s=_dot(view, 3.4), c=colours)
    title = f"Words: {len(np.unique(view.words)):,} of {len(view.vocabulary):,} used"
    return title, "similar words have similar colours"


def _word_colours(vocabulary: np.ndarray) -> np.ndarray:
    """Red, green and blue are a word's ranks along the vocabulary's three principal axes."""
    centred = vocabulary - vocabulary.mean(0, dtype=np.float64)
    axes = np.linalg.eigh(centred.T @ centred)[1].take([-1, -2, -3], axis=1, mode="wrap")
    return 0.15 + 0.85 * ((centred @ axes).argsort(0).argsort(0) + 1) / len(vocabulary)


def _draw_points(axes: Axes, view: View, points: Points, colour: str) -> str:
    """A dot for every point, growing with its scale, and the regions of as many as fit."""
    _backdrop(axes, view)
    if not len(points.scales):
        return ""
    sizes = (points.scales / max(np.median(view.found.scales), 1e-6)).clip(0.4, 6)
    _scatter(axes, points, s=_dot(view, 1.6) * sizes, c=colour)
    order = np.random.default_rng(0).permutation(len(points.scales))
    cover = np.cumsum(np.pi * points.scales[order] ** 2) / view.picture[..., 0].size
    chosen = order[: max(30, int(np.searchsorted(cover, _CIRCLE_COVER)))]
    diameters = 2 * points.scales[chosen]
    circles = EllipseCollection(
        diameters, diameters, 0, units="xy", offsets=points.positions[chosen],
        offset_transform=axes.transData, facecolors="none", edgecolors=colour, linewidths=0.4,
    )  # fmt: skip
    axes.add_collection(circles)
    some = "" if len(chosen) == len(order) else f", for {len(chosen)} of them"
    return f"circles show scales{some}"


def _scatter(axes: Axes, points: Points, **style: Any) -> None:
    axes.scatter(points.positions[:, 0], points.positions[:, 1], linewidths=0, **style)


def _backdrop(axes: Axes, view: View) -> None:
    axes.imshow((0.62 * view.picture).astype(np.uint8))


def _dot(view: View, width: float) -> float:
    """The area of a marker, smaller where many points would otherwise merge."""
    shrink = _STEP_INCHES / _PANEL_INCHES if view.explanations else 1.0
    return (shrink * width) ** 2 * min(1.0, 6000 / max(1, len(view.found.scales)))
