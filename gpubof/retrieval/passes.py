"""The passes of an index over pictures: adding them, and searching with them as queries."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpubof.core import checks
from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import is_path
from gpubof.data.sources.base import Batch
from gpubof.inputs import Inputs, Tally
from gpubof.retrieval.contents import Contents
from gpubof.retrieval.ranking import Ranked, Ranker
from gpubof.retrieval.segments import Entries, Label
from gpubof.runtime.devices import PerDevice, require_memory, resolve_device
from gpubof.runtime.threads import slices, thread_imap

_STORED_AT_ONCE = PerDevice(128, 4096)  # queries
_ALWAYS_FITS = 1 << 26  # bytes of results, below which free memory is not worth asking about

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # some queries' places, their ids and scores


class Match(NamedTuple):
    """How a query's points match a stored picture's, in the pixels of both after `max_side`.

    Attributes
    ----------
    inliers : int
        The number of matched points that agree on one transform.
    transform : (3, 3) array
        The homography from the query to the picture. It is NaN if there are no inliers.
    points : (inliers, 2, 2) array
        x, y in the query at `[:, 0]`, and in the picture at `[:, 1]`.
    sizes : (2, 2) array
        The height and width of the query, and then of the picture.

    Examples
    --------
    >>> from gpubof import ImageIndex
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 80, 80), np.uint8)
    >>> [match] = ImageIndex().fit(images).match(images[1][8:], [1])
    >>> round(float(match.transform[1, 2]))  # the query lacks the top 8 rows
    8
    """

    inliers: int
    transform: np.ndarray
    points: np.ndarray
    sizes: np.ndarray


def labels_of(inputs: Inputs, names: Any, stamps: Any) -> list[Label]:
    """A caller's names and stamps, checked before any picture is read."""
    count, images = len(inputs.batches), inputs.images
    if names is None and isinstance(images, list | tuple):
        names = [os.fspath(image) if is_path(image) else "" for image in images]

    def column(key: str, given: Any) -> list[str]:
        texts = [""] * count if given is None else [given] if is_path(given) else [*given]
        if len(texts) != count or not all(map(is_path, texts)):
            raise UserError(f"{key} must have one string for each of the {count} images")
        return [*map(os.fspath, texts)]

    return [*zip(column("names", names), column("stamps", stamps), strict=True)]


def added(contents: Contents, inputs: Inputs, labels: list[Label], tally: Tally) -> Contents:
    """The contents with these pictures too. A warning names those that have no points."""
    coder, batches = contents.coder, contents.coder.limit(inputs.batches)
    timer, blank = batches.context.timer, list[int]()

    def code(batch: Batch) -> tuple[np.ndarray, np.ndarray, Entries, int, int]:
        coded = coder.code(batch, batches, as_queries=False)
        with timer.stage("index"):
            empty = coded.empty.numpy(force=True)
            return batch.indices, empty, coder.entries(coded), coded.found, coded.kept

    def parts() -> Iterator[tuple[list[Label], Entries]]:
        for indices, empty, entries, found, kept in batches.map(code, "indexing"):
            tally.images += len(indices)
            tally.found, tally.kept = tally.found + found, tally.kept + kept
            blank.extend(indices[empty].tolist())
            yield [labels[at] for at in indices.tolist()], entries

    with timer.stage("index"):
        contents = contents.added(parts())
    if blank:
        message = f"{len(blank)} of {len(labels)} images have no points, and so match nothing"
        warnings.warn(f"{message}: {inputs.some_names(blank)}", ResultWarning, stacklevel=3)
    return contents


def room_for(queries: int, k: int) -> Ranked:
    """Results that are all padding."""
    checks.integer("k", k, 1)
    if (size := 12 * queries * int(k)) > _ALWAYS_FITS:
        what = f"{k:,} results for each of {queries:,} queries"
        require_memory(what, size, resolve_device("cpu"), "Lower k.")
    return Ranked.padding(queries, int(k))


def searched(ranker: Ranker, batches: Batches, k: int) -> Iterator[Found]:
    """Each batch is described and ranked on one thread or rank."""
    coder, most = ranker.contents.coder, min(batches.most_images, ranker.most_queries)
    batches = coder.limit(replace(batches, most_images=most))

    def search(batch: Batch) -> Found:
        return batch.indices, *ranker.rank(coder.code(batch, batches, as_queries=True), k)

    return batches.map(search, "searching")


def neighbours_of(ranker: Ranker, asked: np.ndarray, k: int) -> Ranked:
    """The results of the stored pictures at these places."""
    context, found = ranker.context, room_for(len(asked), k)
    places, rows = np.unique(asked, return_inverse=True)
    size = min(ranker.most_queries, _STORED_AT_ONCE.on(ranker.device))
    parts = context.ranks.share(slices(len(places), size))

    def rank(part: slice) -> tuple[slice, Ranked]:
        return part, ranker.rank_stored(places[part], int(k))

    on_cpu = ranker.device.type == "cpu"
    own = thread_imap(rank, parts, timer=context.timer) if on_cpu else map(rank, parts)
    with context.progress("searching", len(places)) as advance:
        for part, ranked in context.ranks.merge(own):
            found.ids[part], found.scores[part] = ranked
            advance(len(ranked.ids))
    return Ranked(found.ids[rows], found.scores[rows])


def matches_of(ranker: Ranker, query: Batches, places: np.ndarray) -> list[Match]:
    contents = ranker.contents
    if len(query) != 1:
        raise UserError(f"match takes one query, not {len(query)}")
    [coded] = query.map(lambda batch: contents.coder.code(batch, query, as_queries=True))
    if coded.points is None:
        raise UserError("this index keeps no points to match: one channel needs ASMK or TfIdf")
    found, [size] = ranker.verified(coded.points, places[None]), coded.points.sizes
    return [
        Match(
            int(found.inliers[at]),
            found.transforms[at],
            found.points(at),
            np.stack([size, contents.size_of(place)]),
        )
        for at, place in enumerate(places.tolist())
    ]
