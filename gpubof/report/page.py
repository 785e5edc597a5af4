"""report.html: one file with its pictures inside, which loads nothing and runs no script."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from gpubof.report.additions import Plot, Section
from gpubof.report.classes import Detail, relative_path
from gpubof.report.confusion import Confusion
from gpubof.report.figures import DPI
from gpubof.report.formats import Table
from gpubof.report.html import data_address, render, thumbnail
from gpubof.report.queries import Queries
from gpubof.report.runs import RATES
from gpubof.report.settings import natural
from gpubof.report.sweep import Sweep

_MISTAKES, _PAIRS, _WARNINGS, _THUMBNAIL_SIDE = 24, 12, 50, 160


def render_page(
    sweep: Sweep,
    tables: dict[str, Table],
    sections: Sequence[Section],
    pictures: dict[Plot, Path],
    curves: Sequence[Plot],
    details: Sequence[Detail],
    searches: Sequence[Queries],
) -> str:
    warnings = Counter(message for run in sweep.runs for message in run.warnings)
    return render(
        "page.html",
        sweep=sweep,
        tables=tables,
        sections=sections,
        plots={plot.name: _embedded(plot, path) for plot, path in pictures.items()},
        curves=curves,
        details=[(detail, _mistakes(detail), _pairs(detail.confusion)) for detail in details],
        searches=[(one, _hardest(one)) for one in searches],
        rates=RATES,
        shared=_shared_settings(sweep),
        warnings=warnings.most_common(_WARNINGS),
        more_warnings=max(0, len(warnings) - _WARNINGS),
    )


def _shared_settings(sweep: Sweep) -> dict[str, str]:
    """Those with one value in all the runs that have them."""
    values: dict[str, set[str]] = defaultdict(set)
    for run in sweep.runs:
        for key in run.settings.keys() - sweep.keys:
            values[key].add(sweep.names[run.folder][key])
    return {key: ", ".join(sorted(values[key], key=natural)) for key in sorted(values)}


def _mistakes(detail: Detail) -> list[dict[str, Any]]:
    return [
        {
            "true": detail.spelt(mistake.labels) or "no label",
            "predicted": detail.spelt(mistake.predicted),
            "score": mistake.score,
            "name": relative_path(mistake.path),
            "pictures": _thumbnails([file]),
        }
        for file, mistake in detail.confusion.worst_mistakes()[:_MISTAKES]
    ]


def _pairs(confusion: Confusion) -> list[dict[str, Any]]:
    return [
        {
            "true": pair[0],
            "predicted": pair[1],
            "count": confusion.counts[pair],
            "tested": confusion.tested[pair[0]],
            "mistaken": _thumbnails(confusion.pictures[pair]),
            "examples": _thumbnails(confusion.examples(pair[1])),
        }
        for pair in confusion.worst_pairs(_PAIRS)
    ]


def _hardest(detail: Queries) -> list[dict[str, Any]]:
    """The queries whose first result is wrong, with that result and the first right one."""
    wrong = [(run.root, query) for run, query in detail.hardest() if query.rank != 1]
    return [
        {
            "query": query,
            "name": relative_path(query.path),
            "pictures": _thumbnails([os.path.join(root, path) for path in paths if path]),
        }
        for root, query in wrong[:_MISTAKES]
        for paths in [(query.path, query.first, query.first_right)]
    ]


def _thumbnails(paths: list[str]) -> list[dict[str, str]]:
    """A picture that has moved or changed since the run keeps only its name."""
    found = []
    for path in (Path(path) for path in paths if not path.endswith(".npz")):  # no picture
        source = thumbnail(path, _THUMBNAIL_SIDE)
        found.append({"name": f"{path.parent.name}/{path.name}", "source": source})
    return found


def _embedded(plot: Plot, path: Path) -> dict[str, Any]:
    with Image.open(path) as picture:
        width, height = (round(side * 115 / DPI) for side in picture.size)  # text of about 14 px
    source = data_address("png", path.read_bytes())
    return {"source": source, "width": width, "height": height, "caption": plot.caption}
