"""The page of a search: each query beside its results, with lines between their matched points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpubof.report.classes import relative_path
from gpubof.report.html import render, thumbnail
from gpubof.retrieval.collection import Collection
from gpubof.retrieval.index import ImageIndex
from gpubof.retrieval.passes import Match
from gpubof.runtime.files import write_text
from gpubof.runtime.progress import Progress
from gpubof.runtime.threads import thread_map

_SIDE, _GAP = 320, 8  # pixels: a picture's square, and the room between two
_MOST_LINES = 30  # more would hide the pictures
_NO_MATCH = Match(0, np.eye(3), np.empty((0, 2, 2)), np.array([[3, 4], [3, 4]]))


def write_matches(
    page: Path,
    title: str,
    index: ImageIndex,
    collection: Collection,
    answers: Sequence[tuple[str, Mapping[int, float]]],
    progress: Progress,
) -> None:
    """`answers` has each query's path, with the scores of its results by id, the best first."""
    numbers: dict[str, int] = {}  # each picture is stored once, however often it is shown
    queries, has_points = [], index.contents_.coder.geometric is not None
    with progress("matching", len(answers), "queries") as advance:
        for query, ranked in answers:
            results, matches = [], [_NO_MATCH] * len(ranked)
            if ranked and has_points:
                matches = index.match(query, [*ranked])
            for (id_, score), match in zip(ranked.items(), matches, strict=True):
                files = query, collection.path(collection.picture(id_))
                results.append(
                    {
                        "name": relative_path(collection.printed(id_)),
                        "score": score,
                        "inliers": match.inliers,
                        "pictures": [numbers.setdefault(file, len(numbers)) for file in files],
                        **_drawing(match.sizes, match.points),
                    }
                )
            queries.append({"name": relative_path(query), "results": results})
            advance(1)
    reading = replace(index.engine().reading, max_side=_SIDE)
    sources = thread_map(lambda file: file and thumbnail(file, reading), [*numbers])
    values = {"queries": queries, "sources": sources, "has_points": has_points}
    text = render("matches.html", title=title, most=_MOST_LINES, **values)
    page.parent.mkdir(parents=True, exist_ok=True)
    write_text(page, text)


def _drawing(sizes: np.ndarray, points: np.ndarray) -> dict[str, Any]:
    """Where two pictures of these heights and widths lie side by side, and the lines' ends."""
    sizes = np.maximum(sizes[:, ::-1], 1)
    scales = _SIDE / sizes.max(axis=1, keepdims=True)
    extents = sizes * scales
    height = extents[:, 1].max()
    lefts = _SIDE - extents[0, 0], _SIDE + _GAP
    corners = np.stack([lefts, (height - extents[:, 1]) / 2], axis=1)
    points = points[points[:, 0, 1].argsort()]
    chosen = np.unique(np.linspace(0, len(points) - 1, min(len(points), _MOST_LINES)).astype(int))
    ends = (points[chosen] + 0.5) * scales + corners
    return {
        "view": f"0 0 {2 * _SIDE + _GAP} {height:.0f}",
        "boxes": np.hstack([corners, extents]).round(1).tolist(),
        "lines": ends.reshape(-1, 4).round().astype(int).tolist(),
    }
