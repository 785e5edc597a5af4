"""What one pass over the training images keeps for the next."""

import threading
from collections.abc import Iterator

import numpy as np

from gpubof.core.records import Features
from gpubof.data.sources.base import Batch, Source, join_chunks, weight_of

_MOST_PIXELS = 1 << 29


class _Held:
    """Whole batches, from which any consecutive images can be cut. The caller holds a lock."""

    def __init__(self, total: int) -> None:
        self.batches: dict[int, Batch] = {}  # by the index of the first image
        self._holders = np.full(total, -1)  # the key of each image's batch

    def add(self, batch: Batch) -> bool:
        """Keep a batch, unless some of its images are held already."""
        if fresh := bool((self._holders[batch.indices] < 0).all()):
            self.batches[int(batch.indices[0])] = batch
            self._holders[batch.indices] = batch.indices[0]
        return fresh

    def holding(self, indices: np.ndarray) -> list[Batch]:
        """The batches that these images lie in, or none unless all are held."""
        holders = self._holders[indices]
        return [] if holders.min() < 0 else [self.batches[k] for k in np.unique(holders).tolist()]


def _cut(batches: list[Batch], indices: np.ndarray) -> list[Batch]:
    ends = indices[0], indices[-1] + 1
    return [one.part(slice(*one.indices.searchsorted(ends).tolist())) for one in batches]


class RetainedChunks:
    """Decoded chunks on the host, as many as fit. A later pass may cut its spans elsewhere."""

    def __init__(self) -> None:
        self._held: _Held | None = None
        self._pixels = 0
        self._lock = threading.Lock()

    def read(self, source: Source, span: slice) -> Iterator[Batch]:
        """As `source.chunks(span)`. A span is kept if it comes whole in one chunk."""
        indices = np.arange(span.start, span.stop)
        with self._lock:
            held = self._held = self._held or _Held(len(source))
            chunks = held.holding(indices)
        if parts := _cut(chunks, indices):
            yield parts[0] if len(parts) == 1 else join_chunks(parts, pinned=False)
            return
        for chunk in source.chunks(span):
            with self._lock:
                pixels = self._pixels + weight_of(chunk)
                if len(chunk) == len(indices) and pixels <= _MOST_PIXELS and held.add(chunk):
                    self._pixels = pixels
            yield chunk


class RetainedFeatures:
    """Each extractor's whole batches of features, on their device."""

    def __init__(self) -> None:
        # By the extractor's id. It is held too, so that no other takes that id.
        self._held: dict[int, tuple[object, _Held]] = {}
        self._bytes: dict[int, float] = {}  # estimates for all the images
        self._lock = threading.Lock()
        self._dropped = False

    def add(self, extractor: object, batch: Batch, total: int, most_bytes: float) -> None:
        """Keep a described batch, if all `total` images would fit beside other extractors'."""
        key, size = id(extractor), batch.points.descriptors.nbytes * total / len(batch)
        with self._lock:
            others = sum(self._bytes.values()) - self._bytes.get(key, 0)
            if self._dropped or others + size > most_bytes:
                return
            if key not in self._held:
                self._held[key] = extractor, _Held(total)
            self._held[key][1].add(batch)
            self._bytes[key] = size

    def get(self, extractor: object, indices: np.ndarray) -> Features | None:
        """The features of these consecutive images, if all were kept."""
        with self._lock:
            if id(extractor) not in self._held:
                return None
            batches = self._held[id(extractor)][1].holding(indices)
        parts = _cut(batches, indices)
        if sum(map(len, parts)) != len(indices):  # or a file that was read then is unreadable now
            return None
        return parts[0].points if len(parts) == 1 else Features.join([p.points for p in parts])

    def drop(self) -> bool:
        """Free the memory and keep nothing from now on. Returns whether there was any to free."""
        with self._lock:
            held, self._held, self._dropped = self._held, {}, True
        return bool(held)
