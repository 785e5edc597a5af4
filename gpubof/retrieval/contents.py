"""One state of an index. A change makes a new state, so a search never sees half of it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gpubof.core.errors import UserError
from gpubof.core.ragged import starts_of, upload
from gpubof.ops.inverted_file import Terms
from gpubof.retrieval.coder import Code, Coder, vector_code
from gpubof.retrieval.inverted import InvertedEncoder
from gpubof.retrieval.points import point_columns, unpack_points
from gpubof.retrieval.segments import (
    MOST_PICTURES,
    Entries,
    Label,
    Segment,
    compacted,
    new_segment,
    new_token,
)
from gpubof.retrieval.verification import Points

_PICTURES_IN_MEMORY = 512  # that wait to be written as a segment


@dataclass(frozen=True, eq=False)
class Contents:
    """The words and the pictures."""

    coder: Coder
    segments: tuple[Segment, ...] = ()  # in order of their ids
    next_id: int = 0
    token: str = field(default_factory=new_token)  # names the file of the words

    @cached_property
    def ids(self) -> np.ndarray:
        """(N,) ascending. A picture's place here is its column in a table of scores."""
        ids = np.concatenate([np.empty(0, np.int64), *(one.ids for one in self.segments)])
        ids.flags.writeable = False
        return ids

    def places_of(self, ids: Any) -> np.ndarray:
        """The places of a caller's ids, which must all be in the index."""
        given = np.asarray([*ids] if isinstance(ids, set | Iterator) else ids).reshape(-1)
        if len(given) and given.dtype.kind not in "iu":
            raise UserError(f"ids must be whole numbers, not {given[:1].tolist()[0]!r}")
        places = self.ids.searchsorted(given := given.astype(np.int64))
        if len(missing := given[self.ids.searchsorted(given, "right") == places]):
            raise UserError(f"the index has no picture with the id {missing[0]}")
        return places

    def added(self, parts: Iterable[tuple[Sequence[Label], Entries]]) -> "Contents":
        """With more pictures, which come batch by batch and are never all in memory."""
        segments, next_id, unmerged = self.segments, self.next_id, 0
        for labels, entries in _gathered(parts):
            segments += (new_segment(next_id, labels, entries, self.coder.sizes),)
            next_id, unmerged = next_id + len(labels), unmerged + len(labels)
            if unmerged >= MOST_PICTURES:
                segments, unmerged = compacted(segments), 0
        return replace(self, segments=compacted(segments), next_id=next_id)

    def without(self, ids: Any) -> "Contents":
        gone = self.ids[self.places_of(ids)]
        return replace(self, segments=compacted(one.without(gone) for one in self.segments))

    def size_of(self, place: int) -> np.ndarray:
        """A picture's height and width, as its points were found."""
        [(segment, [row])] = self._located(np.array([place]))
        return segment.arrays["sizes"][row]

    def points_of(self, places: np.ndarray, device: torch.device) -> Points:
        """The stored points of the pictures at these ascending places."""
        words = self.coder.point_words
        parts, sizes = [np.empty((0, point_columns(words)), np.uint16)], [np.empty((0, 2), int)]
        for segment, rows in self._located(places):
            starts, points = segment.arrays["point_starts"], segment.arrays["points"]
            parts += [
                points[start:stop]
                for start, stop in zip(starts[rows], starts[rows + 1], strict=True)
            ]
            sizes.append(segment.arrays["sizes"][rows])
        starts = starts_of(np.array([len(part) for part in parts[1:]]))
        return unpack_points(np.concatenate(parts), starts, np.concatenate(sizes), words, device)

    def codes_of(self, places: np.ndarray, device: torch.device) -> list[Code]:
        """The pictures at these ascending places, of which there must be some, as queries."""
        located, codes = [*self._located(places)], []
        for at, channel in enumerate(self.coder.channels):

            def column(name: str, at: int = at) -> torch.Tensor:
                parts = [segment.arrays[f"{at}.{name}"][rows] for segment, rows in located]
                return upload(np.concatenate(parts), device)

            if not isinstance(encoder := channel.encoding_, InvertedEncoder):
                codes.append(vector_code(column("vectors")))
                continue
            filed = (segment.terms_of(at, rows) for segment, rows in located)
            listed, signatures, counts = map(np.concatenate, zip(*filed, strict=True))
            words, offsets = upload(listed, device), upload(starts_of(counts), device)
            terms = Terms(words, upload(signatures, device), encoder.weights_of(words), offsets)
            codes.append(Code(terms, column("norms")))
        return codes

    def _located(self, places: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        """The segments that have any of these ascending places, and their rows there."""
        firsts = starts_of(np.array([len(segment.ids) for segment in self.segments]))
        groups = np.split(places, places.searchsorted(firsts[1:]))
        for segment, first, own in zip(self.segments, firsts, groups, strict=False):
            if len(own):
                yield segment, np.flatnonzero(segment.kept)[own - first]


class LabelColumn(Mapping[int, str]):
    """The pictures' names or stamps, by id. A segment's are read when one of them is asked for."""

    def __init__(self, contents: Contents, column: int) -> None:
        self._contents, self._column = contents, column
        self._firsts = [int(segment.ids[0]) for segment in contents.segments]

    def __getitem__(self, id_: int) -> str:
        if not isinstance(id_, int | np.integer) or not (at := bisect_right(self._firsts, id_)):
            raise KeyError(id_)
        return self._contents.segments[at - 1].labels_by_id[id_][self._column]

    def __iter__(self) -> Iterator[int]:
        return iter(self._contents.ids.tolist())

    def __len__(self) -> int:
        return len(self._contents.ids)

    def __repr__(self) -> str:
        return repr(dict(self))


def _gathered(
    parts: Iterable[tuple[Sequence[Label], Entries]],
) -> Iterator[tuple[list[Label], list[Entries]]]:
    """Runs of consecutive batches, each of which becomes a segment."""
    labels: list[Label] = []
    entries: list[Entries] = []
    for some_labels, some_entries in parts:
        labels += some_labels
        entries.append(some_entries)
        if len(labels) >= _PICTURES_IN_MEMORY:
            yield labels, entries
            labels, entries = [], []
    if labels:
        yield labels, entries
