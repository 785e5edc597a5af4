"""An index's pictures lie in segments, which are written once and then only read or merged.

A segment has these arrays, for n pictures:

- `ids` (n,), ascending, and `labels`, the JSON of each picture's name and stamp;
- `sizes` (n, 2), `point_starts` (n + 1,) and `points`, for verification;
- for the channel at place c, `c.norms` (n,), and either `c.vectors` (n, D) or an inverted file of
  `c.starts` (K + 1,), `c.rows` and `c.signatures`.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from gpubof.core.errors import UserError
from gpubof.core.ragged import starts_of
from gpubof.retrieval.packed import Packed
from gpubof.runtime.threads import slices

MOST_PICTURES = 8192  # in a segment, which bounds what one merge costs
MOST_TERMS = 2**31 - 1  # in one of its inverted files
_ENTRIES_AT_ONCE = 1 << 19
_FEW_ROWS = 8  # for which NumPy compares with each in turn, and that is quicker than a table
_BULKY = ("points", "rows", "signatures", "vectors")

Label = tuple[str, str]  # a picture's name and stamp


class Filed(NamedTuple):
    """One channel's terms of n pictures on the host, picture after picture."""

    words: np.ndarray  # (T,)
    signatures: np.ndarray  # (T, 2 or 0) int64
    counts: np.ndarray  # (n,)


class Entries(NamedTuple):
    """All that is stored of n pictures, but for their ids and labels."""

    sizes: np.ndarray  # (n, 2)
    points: np.ndarray  # (N, columns) uint16
    point_counts: np.ndarray  # (n,)
    norms: list[np.ndarray]  # (n,) for each channel
    codes: list[Filed | np.ndarray]  # for each channel, its terms or (n, D) int8 vectors


def new_token() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True, eq=False)
class Segment:
    """Some pictures' arrays, and which of the pictures have since been removed."""

    arrays: Packed
    removed: tuple[int, ...] = ()  # rows, ascending
    token: str = field(default_factory=new_token)  # names its file

    @cached_property
    def kept(self) -> np.ndarray:
        """(n,) whether each row is still in the index."""
        kept = np.ones(len(self.arrays["ids"]), bool)
        kept[[*self.removed]] = False
        return kept

    @cached_property
    def ids(self) -> np.ndarray:
        """Those of the pictures that are still in the index."""
        return self.arrays["ids"][self.kept]

    @property
    def terms(self) -> int:
        """The length of its longest inverted file."""
        lists = [name for name in self.arrays.layout if name.endswith(".rows")]
        return max((len(self.arrays[name]) for name in lists), default=0)

    def labels(self) -> list[Label]:
        return [*compress(json.loads(self.arrays["labels"].tobytes()), self.kept)]

    @cached_property
    def labels_by_id(self) -> dict[int, Label]:
        return dict(zip(self.ids.tolist(), self.labels(), strict=True))

    def without(self, ids: np.ndarray) -> "Segment":
        gone = np.isin(self.arrays["ids"], ids)
        if not gone.any():
            return self
        return replace(self, removed=tuple(np.flatnonzero(gone | ~self.kept).tolist()))

    def require_intact(self, bulk: bool = True) -> None:
        """Compare the arrays with their checksums. Without `bulk`, only the small tables."""
        for name in self.arrays.layout:
            if (bulk or not name.endswith(_BULKY)) and not self.arrays.is_intact(name):
                raise Damaged(f"{name} in segment {self.token} does not match its checksum")

    def require_words(self, sizes: Sequence[int]) -> None:
        """The kernels trust that an inverted file has a list for every word."""
        for channel, size in enumerate(sizes):
            if (place := self.arrays.layout.get(f"{channel}.starts")) and place.shape != [size + 1]:
                raise Damaged(f"segment {self.token} does not belong to its words")

    def terms_of(self, channel: int, rows: np.ndarray) -> Filed:
        """The terms of these ascending rows, by one scan of the inverted file's row numbers."""
        listed = self.arrays[f"{channel}.rows"]
        wanted = np.zeros(1 << 16, bool)
        wanted[rows] = True

        def scan(part: slice) -> np.ndarray:
            if len(rows) <= _FEW_ROWS:
                found = np.isin(listed[part], rows.astype(np.int16), kind="sort")
            else:
                found = wanted.take(listed[part].view(np.uint16))
            return np.flatnonzero(found) + part.start

        entries = np.concatenate(
            [*map(scan, slices(len(listed), _ENTRIES_AT_ONCE) or [slice(0, 0)])]
        )
        words = self.arrays[f"{channel}.starts"].searchsorted(entries, "right") - 1
        order = listed[entries].argsort(kind="stable")
        counts = np.bincount(listed[entries], minlength=len(self.kept))[rows]
        return Filed(words[order], self.arrays[f"{channel}.signatures"][entries[order]], counts)


class Damaged(UserError):
    """A part of an index that is not as it was written."""

    def __str__(self) -> str:
        remedy = "Restore a copy, or make it again with gpubof index --rebuild"
        return f"the index is damaged: {self.args[0]}. {remedy}"


def new_segment(
    first_id: int, labels: Sequence[Label], parts: Sequence[Entries], words: Sequence[int]
) -> Segment:
    """The segment of consecutive pictures. `words` has the size of each channel's vocabulary."""
    arrays: dict[str, Iterable[np.ndarray]] = {
        "ids": [first_id + np.arange(len(labels))],
        "labels": [_as_json(labels)],
        "sizes": [part.sizes for part in parts],
        "point_starts": [starts_of(np.concatenate([part.point_counts for part in parts]))],
        "points": [part.points for part in parts],
    }
    for channel, size in enumerate(words):
        arrays[f"{channel}.norms"] = [part.norms[channel] for part in parts]
        codes = [part.codes[channel] for part in parts]
        if not isinstance(codes[0], Filed):
            arrays[f"{channel}.vectors"] = map(np.asarray, codes)
            continue
        listed, signatures, counts = map(np.concatenate, zip(*codes, strict=True))
        order = listed.astype(np.min_scalar_type(size - 1)).argsort(kind="stable")  # by radix
        rows = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
        arrays[f"{channel}.starts"] = [_as_starts(np.bincount(listed, minlength=size))]
        arrays[f"{channel}.rows"] = [rows[order]]
        arrays[f"{channel}.signatures"] = [signatures.take(order, 0)]
    return Segment(Packed.of(arrays))


def compacted(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """The same pictures in few segments.

    A segment joins the next if it is at most twice as large, so a picture is rewritten a number of
    times that grows with the logarithm of a segment's size. One that has lost half its pictures is
    rewritten too.
    """
    groups: list[list[Segment]] = []
    for segment in filter(lambda segment: len(segment.ids), segments):
        groups.append([segment])
        while len(groups) > 1 and _should_join(*groups[-2:]):
            groups[-2:] = [groups[-2] + groups[-1]]
    return tuple(
        first if not others and len(first.removed) < len(first.ids) else _merged([first, *others])
        for first, *others in groups
    )


def _should_join(older: list[Segment], newer: list[Segment]) -> bool:
    old, new = (sum(len(segment.ids) for segment in group) for group in (older, newer))
    terms = sum(segment.terms for segment in older + newer)
    return old <= 2 * new and old + new <= MOST_PICTURES and terms <= MOST_TERMS


def _merged(segments: Sequence[Segment]) -> Segment:
    """One segment of the pictures that these still have, written in flat memory."""
    for segment in segments:
        segment.require_intact()  # or the damage would get a valid checksum

    def kept(name: str) -> Iterator[np.ndarray]:
        for segment in segments:
            values, chosen = segment.arrays[name], segment.kept
            if name == "points":
                chosen = chosen.repeat(np.diff(segment.arrays["point_starts"]))
            yield values[:0]
            for part in slices(len(values), 8 * _ENTRIES_AT_ONCE // max(values[:1].size, 1)):
                yield values[part].compress(chosen[part], 0)
                segment.arrays.release()

    counts = [np.diff(segment.arrays["point_starts"])[segment.kept] for segment in segments]
    arrays: dict[str, Iterable[np.ndarray]] = {
        "labels": [_as_json([label for segment in segments for label in segment.labels()])],
        "point_starts": [starts_of(np.concatenate(counts))],
    }
    for name in segments[0].arrays.layout:
        channel, _, kind = name.rpartition(".")
        if kind == "starts":
            lengths = np.zeros(len(segments[0].arrays[name]) - 1, np.int64)
            for column in ("rows", "signatures"):
                arrays[f"{channel}.{column}"] = _merged_lists(segments, channel, column, lengths)
            arrays[name] = map(_as_starts, [lengths])  # once the rows have been counted
        elif name not in arrays and kind not in ("rows", "signatures"):
            arrays[name] = kept(name)
    return Segment(Packed.of(arrays))


def _merged_lists(
    segments: Sequence[Segment], channel: str, column: str, lengths: np.ndarray
) -> Iterator[np.ndarray]:
    """A column of the merged inverted file, a run of words at a time. This fills in `lengths`."""
    firsts = starts_of(np.array([len(segment.ids) for segment in segments]))
    renumbered = [
        (first + one.kept.cumsum() - 1).astype(np.int16)
        for first, one in zip(firsts, segments, strict=False)
    ]
    total = sum(len(segment.arrays[f"{channel}.rows"]) for segment in segments)
    for run in slices(len(lengths), min(len(lengths) * _ENTRIES_AT_ONCE // max(total, 1), 1 << 16)):
        words, values = [], []
        for segment, new_rows in zip(segments, renumbered, strict=True):
            starts = segment.arrays[f"{channel}.starts"][run.start : run.stop + 1]
            span = slice(starts[0], starts[-1])
            rows = segment.arrays[f"{channel}.rows"][span]
            kept = segment.kept.take(rows)
            own = (
                new_rows.take(rows)
                if column == "rows"
                else segment.arrays[f"{channel}.{column}"][span]
            )
            words.append(np.arange(len(starts) - 1, dtype=np.uint16).repeat(np.diff(starts))[kept])
            values.append(own.compress(kept, 0))
            segment.arrays.release()
        listed = np.concatenate(words)
        lengths[run] = np.bincount(listed, minlength=run.stop - run.start)
        yield np.concatenate(values).take(listed.argsort(kind="stable"), 0)


def _as_starts(lengths: np.ndarray) -> np.ndarray:
    return starts_of(lengths).astype(np.int32)


def _as_json(labels: Sequence[Label]) -> np.ndarray:
    return np.frombuffer(json.dumps(labels, separators=(",", ":")).encode(), np.uint8)
