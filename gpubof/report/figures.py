"""What all figures share: one look, users' text kept as text, and files written whole."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gpubof.report.formats import printable
from gpubof.runtime.files import replacing

DPI = 160
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442", "#444444"]
SHAPES = "osD^vPX"
CAUTION_LABEL, CAUTION_COLOUR = "not converged, or pictures skipped", "#a3261b"
_STYLE = {
    "text.parse_math": False,
    "figure.dpi": DPI,  # text is then measured once, for the layout and the PNG
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@contextmanager
def drawing() -> Iterator[None]:
    """Make and save figures in here, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def save(figure: Figure, *paths: Path) -> None:
    """Lays the figure out once. With its engine in place, every file would be drawn twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with matplotlib.rc_context({"figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
        for path in paths:
            with replacing(path) as draft:
                figure.savefig(draft, format=path.suffix[1:].lower(), dpi=DPI)


def style_of(series: int) -> dict[str, Any]:
    """A colour and a marker. Neighbours differ in both, so that a grey print tells them apart."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": SHAPES[series % len(SHAPES)]}


def ring_points(axes: Axes, points: list[tuple[float, float]]) -> Line2D:
    """Draw a ring round the points of rows that have a caution. Returns it, for a legend."""
    x, y = zip(*points, strict=True)
    return axes.plot(x, y, "o", markersize=12, mfc="none", color=CAUTION_COLOUR, zorder=11)[0]


def shorten(text: str, most: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def shorten_all(texts: Sequence[str], most: int) -> list[str]:
    """As `shorten`, but texts that differ still differ: they keep the part where they do."""
    whole = {text: printable(text) for text in texts}
    alike, short = defaultdict(list), {}
    for text in whole:
        alike[shorten(text, most)].append(text)
    for cut, group in alike.items():
        letters = enumerate(zip_longest(*(whole[text] for text in group)))
        start = next((at for at, own in letters if len({*own}) > 1), 0) - most // 4
        for text in group:
            rest = f"{cut[: most // 4]}…{whole[text][start:]}" if start > most // 4 else whole[text]
            short[text] = cut if len(group) == 1 else rest[:most] + "…" * (len(rest) > most)
    counts = Counter(short.values())
    for number, text in enumerate(whole, 1):
        short[text] += f" ({number})" * (counts[short[text]] > 1)
    return [short[text] for text in texts]
