"""Finding the pictures of a collection that are edited copies of one another."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpubof.core.errors import ResultWarning, UnreadableImage
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import source_of
from gpubof.retrieval.copy_checks import (
    Aligned,
    Copies,
    align_by_layout,
    align_by_points,
    align_identical,
    join,
    judge,
)
from gpubof.retrieval.copy_features import EXTRACTOR, LAYOUT, MAX_SIDE, THUMBNAIL, describe
from gpubof.retrieval.index import ImageIndex
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.progress import Progress, no_progress
from gpubof.runtime.threads import slices
from gpubof.vocabulary.kmeans import Nearest, Vocabulary

_CANDIDATES = 8  # that are verified for each picture
_POINTS_AT_ONCE = 1 << 20  # wait to be indexed. The words are learnt from the first of these
_QUERIES_AT_ONCE, _RESULTS_AT_ONCE = 512, 1 << 22
_WORDS_A_PICTURE, _FEWEST_WORDS, _MOST_WORDS = 2, 64, 1 << 16


class DuplicatePair(NamedTuple):
    """Two pictures that were compared and found to be copies, with the evidence.

    Attributes
    ----------
    first, second : int
        Their places among the inputs, the lower one first.
    inliers : int
        The matched points that align them. It is 0 if they were aligned as wholes.
    correlation : float
        Of their fine detail where they overlap, from 0 to 1. Blank pictures have 0.
    overlap : float
        The share of the picture that shows more which is also in the other.
    mirrored : bool
    transform : (3, 3) array
        The affine map from the first to the second, for x and y that run from 0 to 1 across each.

    Examples
    --------
    >>> import numpy as np
    >>> picture = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    >>> [pair] = find_duplicates([picture, picture[:, ::-1]]).pairs
    >>> pair.first, pair.second, pair.mirrored
    (0, 1, True)
    """

    first: int
    second: int
    inliers: int
    correlation: float
    overlap: float
    mirrored: bool
    transform: np.ndarray


@dataclass(frozen=True, eq=False)
class Duplicates:
    """What `find_duplicates` found.

    Attributes
    ----------
    groups : list of lists of int
        The places among the inputs of pictures that are copies of one another, in ascending order.
        A picture without a copy is in no group.
    pairs : list of DuplicatePair
        The links that hold the groups together. A large group does not have all of its pairs here.

    Examples
    --------
    >>> import numpy as np
    >>> one, other = np.random.default_rng(0).integers(0, 256, (2, 64, 64), np.uint8)
    >>> find_duplicates([one, other, other, np.rot90(one)]).groups
    [[0, 3], [1, 2]]
    """

    groups: list[list[int]]
    pairs: list[DuplicatePair]


def find_duplicates(
    images: Any,
    *,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Duplicates:
    """Group the pictures that are copies of one another.

    A copy may be recompressed, resized, cropped, turned, mirrored, captioned or given a border.
    Candidates come from an index of local features, and from coarse colour layouts for pictures
    without detail. Each pair is aligned, and counts only if its pixels then agree. Two
    photographs from one spot, in which little has moved, may also count.

    Parameters
    ----------
    images : folder, or collection of images
        Paths, bytes, PIL images, arrays or tensors. A folder's pictures are numbered as
        `list_pictures` lists them. A file that cannot be read is named in a `ResultWarning` and
        skipped, and the others keep their places.
    device, backend, threads
        As for `ImageIndex`.
    progress : callable, optional
        Shows how far each step has come, as for `Context`.

    Returns
    -------
    Duplicates
        Its `groups` list places among the inputs, and its `pairs` have the evidence.

    Examples
    --------
    >>> import numpy as np
    >>> one, other = np.random.default_rng(0).integers(0, 256, (2, 64, 64), np.uint8)
    >>> found = find_duplicates([one, other, one[8:, ::-1]])
    >>> found.groups, found.pairs[0].mirrored
    ([[0, 2]], True)
    """
    index = ImageIndex(
        EXTRACTOR, verify=0, expand=0, device=device, backend=backend, threads=threads
    )
    index.check_all()
    engine, unreadable = index.engine(), list[UnreadableImage]()
    context = replace(engine.context(), progress=progress)
    source = source_of(images, MAX_SIDE, True, unreadable.append)
    with engine.working():
        collection = _Collection(index, Batches(source, resolve_device(device), context))
        for problem in sorted(map(str, unreadable)):
            warnings.warn(f"a file was skipped: {problem}", ResultWarning, stacklevel=2)
        copies = collection.find_copies()
    places, groups = collection.places, _groups(copies.pairs, len(collection.places))
    return Duplicates([places[group].tolist() for group in groups], _evidence(copies, places))


class _Words(Vocabulary):
    """Words that may repeat, since nearly blank pictures have few different descriptors."""

    def fit(
        self, descriptors: Any, context: Context = DEFAULT_CONTEXT, nearest: Nearest | None = None
    ) -> Self:
        return super().fit(descriptors, replace(context, allow_spare_words=True), nearest)


class _Collection:
    """The readable pictures, numbered from 0.

    The index holds each picture that has points twice: as it is, and mirrored. Stored pictures can
    then be the queries, so no picture is read again and no descriptor is kept.
    """

    def __init__(self, index: ImageIndex, batches: Batches) -> None:
        self.index, self.context, self.device = index, batches.context, batches.device
        self.thumbnails = np.empty((len(batches), THUMBNAIL, THUMBNAIL), np.uint8)
        self.layouts = np.empty((len(batches), 3, LAYOUT, LAYOUT), np.uint8)
        self.places = np.empty(len(batches), np.int64)  # among the inputs
        self.ids = np.full((len(batches), 2), -1)  # in the index
        waiting: list[Features] = []
        count = indexed = points = 0
        for part in batches.map(partial(describe, context=self.context), "describing"):
            rows = count + np.arange(len(part.indices))
            self.thumbnails[rows], self.layouts[rows] = part.thumbnails, part.layouts
            self.places[rows] = part.indices
            self.ids[rows[part.pointed]] = indexed + np.arange(len(part.features)).reshape(2, -1).T
            count, indexed = count + len(rows), indexed + len(part.features)
            waiting.append(part.features)
            if (points := points + len(part.features.descriptors)) >= _POINTS_AT_ONCE:
                self._add(waiting, count)
                points = 0
        if points:
            self._add(waiting, count)
        self.thumbnails, self.layouts = self.thumbnails[:count], self.layouts[:count]
        self.places, self.ids = self.places[:count], self.ids[:count]

    def _add(self, waiting: list[Features], count: int) -> None:
        """Move the features into the index. `count` pictures have been read so far."""
        features = Features.join(waiting)
        waiting.clear()
        if len(self.index):
            self.index.add(features)
            return
        # Copies do not count: with a word for each of their points, residuals would be noise.
        alike = align_by_layout(self.layouts[:count], self.device, self.context.backend).pairs
        different = len(self.places) * (_components(alike, count).max() + 1) // count
        words = int(np.clip(_WORDS_A_PICTURE * different, _FEWEST_WORDS, _MOST_WORDS))
        self.index.set_params(vocabulary=_Words(words, samples_per_word=30, iterations=4))
        self.index.fit(features)

    def find_copies(self) -> Copies:
        count = len(self.places)
        wholes = [align_identical(self.thumbnails, self.layouts)]
        if count > 1:
            wholes.append(align_by_layout(self.layouts, self.device, self.context.backend))
        copies = judge(join(wholes), self.thumbnails, self.device)
        asking, depth = np.arange(count), _CANDIDATES
        sizes = np.ones(count, np.int64)
        while len(asking := asking[self.ids[asking, 0] >= 0]):
            copies = join([copies, *self._search(asking, depth, copies)])
            # The members of a large group fill each other's results. A few of them look deeper.
            groups = _groups(copies.pairs, count)
            grown = [one for one in groups if len(one) > max(_CANDIDATES // 2, sizes[one[0]])]
            for group in grown:
                sizes[group] = len(group)
            spread = (group[:: len(group) // (_CANDIDATES // 2)] for group in grown)
            asking = np.concatenate([asking[:0], *spread])
            depth = 2 * max(map(len, grown), default=0) + _CANDIDATES
        return copies

    def _search(self, asking: np.ndarray, depth: int, known: Copies) -> list[Copies]:
        """Check each asking picture's best results, apart from those already in its group."""
        components, found = _components(known.pairs, len(self.places)), []
        owners, mirrored = np.divmod(self.ids.ravel().argsort()[-len(self.index) :], 2)  # by id
        with self.context.progress("comparing", len(asking)) as advance:
            for at in slices(len(asking), min(_QUERIES_AT_ONCE, _RESULTS_AT_ONCE // depth)):
                queries = asking[at]
                ids, _ = self.index.neighbours(self.ids[queries, 0], depth)
                new = (ids >= 0) & (components[owners[ids]] != components[queries, None])
                new &= new.cumsum(1) <= _CANDIDATES
                pairs = np.column_stack([queries[new.nonzero()[0]], owners[ids[new]]])
                if len(pairs):
                    found.append(self._check(pairs, mirrored[ids[new]]))
                advance(len(queries))
        return found

    def _check(self, pairs: np.ndarray, mirrored: np.ndarray) -> Copies:
        wanted = np.column_stack([self.ids[pairs[:, 0], 0], self.ids[pairs[:, 1], mirrored]])
        ids, among = np.unique(wanted, return_inverse=True)
        points, among = self.index.contents_.points_of(ids, self.device), among.reshape(-1, 2)
        kept, maps, inliers = align_by_points(points, among, mirrored > 0, self.context.backend)
        return judge(Aligned(pairs[kept], maps, inliers), self.thumbnails, self.device)


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    """(count,) numbers from 0, which are equal for pictures that a chain of pairs links."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return connected_components(links, directed=False)[1]


def _groups(pairs: np.ndarray, count: int) -> list[np.ndarray]:
    """The linked pictures, group by group, in the order of their first members."""
    if not len(pairs):
        return []
    linked = np.unique(pairs)
    components = _components(pairs, count)[linked]
    order = components.argsort(stable=True)
    groups = np.split(linked[order], np.flatnonzero(np.diff(components[order])) + 1)
    return sorted(groups, key=lambda group: group[0])


def _evidence(copies: Copies, places: np.ndarray) -> list[DuplicatePair]:
    """Each pair once, with the alignment that correlates best."""
    best: dict[tuple[int, int], DuplicatePair] = {}
    for row in np.argsort(-copies.correlations, stable=True):
        (first, second), transform = places[copies.pairs[row]].tolist(), copies.maps[row]
        if first > second:
            first, second, transform = second, first, np.linalg.inv(transform)
        pair = DuplicatePair(
            first, second, int(copies.inliers[row]), float(copies.correlations[row]),
            float(copies.overlaps[row]), bool(np.linalg.det(transform) < 0), transform,
        )  # fmt: skip
        best.setdefault((first, second), pair)
    return [best[key] for key in sorted(best)]
