"""What one pass over the training images keeps for the next."""

import threading
from collections.abc import Iterator

import numpy as np

from gpubof.core.records import Features
from gpubof.data.sources.base import Batch, Source, weight_of

_MOST_PIXELS = 1 << 29


class RetainedChunks:
    """Decoded chunks on the host, as many as fit."""

    def __init__(self) -> None:
        self._chunks: dict[tuple[int, int], Batch] = {}
        self._pixels = 0
        self._lock = threading.Lock()

    def read(self, source: Source, span: slice) -> Iterator[Batch]:
        """As `source.chunks(span)`. A span is kept if it comes whole in one chunk."""
        key = span.start, span.stop
        if key in self._chunks:
            yield self._chunks[key]
            return
        for chunk in source.chunks(span):
            with self._lock:
                pixels = self._pixels + weight_of(chunk)
                if len(chunk) == span.stop - span.start and pixels <= _MOST_PIXELS:
                    self._chunks[key], self._pixels = chunk, pixels
            yield chunk


class RetainedFeatures:
    """Whole batches of features, on their device. A later pass may cut its batches elsewhere."""

    def __init__(self) -> None:
        self._batches: dict[int, Batch] = {}  # by the index of the first image
        self._holders = np.empty(0, np.int64)  # the key of each image's batch, or -1
        self._lock = threading.Lock()
        self._dropped = False

    def add(self, indices: np.ndarray, features: Features, total: int) -> None:
        """Keep the features of these images, out of `total`."""
        with self._lock:
            if self._dropped:
                return
            if not self._batches:
                self._holders = np.full(total, -1)
            if (self._holders[indices] < 0).all():
                self._batches[int(indices[0])] = Batch(indices, None, features)
                self._holders[indices] = indices[0]

    def get(self, indices: np.ndarray) -> Features | None:
        """The features of these consecutive images, if all were kept."""
        with self._lock:
            if not self._batches or (holders := self._holders[indices]).min() < 0:
                return None
            batches = [self._batches[key] for key in np.unique(holders).tolist()]
        ends = indices[0], indices[-1] + 1
        parts = [one.part(slice(*one.indices.searchsorted(ends).tolist())) for one in batches]
        if sum(map(len, parts)) != len(indices):  # a file that was read then is unreadable now
            return None
        return parts[0].points if len(parts) == 1 else Features.join([p.points for p in parts])

    def drop(self) -> bool:
        """Free the memory and keep nothing from now on. Returns whether there was any to free."""
        with self._lock:
            held, self._batches, self._dropped = self._batches, {}, True
        return bool(held)
