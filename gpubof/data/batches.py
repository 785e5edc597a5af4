"""Streaming images through the stages, in batches sized by pixels.

On a CPU, each core takes whole batches, from file to result, so a batch stays in one core's cache
and no stage waits for another's slowest image. On CUDA, the cores only decode, while the calling
thread joins their chunks into large batches and feeds the device.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

from gpubof.core.ragged import starts_of
from gpubof.core.records import Features
from gpubof.data.sources.inputs import Batch, Pictures, RecordSource, Source
from gpubof.data.workers import decoding_processes
from gpubof.runtime.context import Context
from gpubof.runtime.devices import free_bytes
from gpubof.runtime.threads import thread_imap

Result = TypeVar("Result")

_CHUNK_PIXELS, _CHUNK_IMAGES = 1 << 21, 64
_FEWEST_CHUNKS = 16  # so that a few images still keep many cores busy
_GPU_PIXELS, _GPU_IMAGES = 1 << 25, 4096  # small enough to start before much is decoded
_RESIDENT_PIXELS = 1 << 28  # when there is no decoding to overlap
_GPU_BYTES_A_PIXEL = 256  # a generous guess; running out anyway only halves the batch
_RETAINED_PIXELS, _RETAINED_FEATURES = 1 << 29, 3 << 29  # bytes


def plan(weights: np.ndarray, most_weight: int, most_items: int) -> list[slice]:
    """Consecutive spans within both limits, but of at least one item."""
    totals, spans, start = np.cumsum(weights), [], 0
    while start < len(weights):
        fits = int(np.searchsorted(totals, totals[start] - weights[start] + most_weight, "right"))
        spans.append(slice(start, max(start + 1, min(fits, start + most_items))))
        start = spans[-1].stop
    return spans


@dataclass(frozen=True)
class Batches:
    """Images that can be read again and again, in order. `len` counts images."""

    source: Source
    device: torch.device
    context: Context
    labels: np.ndarray | None = None  # the class number of every image
    retain: bool = False  # whether to keep decoded pixels for the next pass, as far as they fit
    steps: tuple[Callable[[Batch], Batch], ...] = ()
    most_images: int = _GPU_IMAGES  # in one batch, for results that are large whatever the pixels
    _retained: dict[tuple[int, int], Any] = field(default_factory=dict)
    _described: dict[int, Features] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.source.weights)

    def __iter__(self) -> Iterator[Batch]:
        return self.map(lambda batch: batch)

    def then(self, step: Callable[[Batch], Batch]) -> "Batches":
        return replace(self, steps=(*self.steps, step))

    def map(
        self, work: Callable[[Batch], Result], title: str = "reading", leader_only: bool = False
    ) -> Iterator[Result]:
        """`work` of every batch, in order. It runs on many threads or ranks, perhaps twice."""

        def process(batch: Batch) -> tuple[int, Result]:
            batch = batch.to(self.device)
            if self.labels is not None:
                batch = replace(batch, labels=self.labels[batch.indices])
            with torch.no_grad():
                for step in self.steps:
                    batch = step(batch)
                return len(batch), work(batch)

        def own_results() -> Iterator[Result]:
            spans = self.own_chunks()
            run = self._on_gpu if self.device.type == "cuda" else self._on_cpu
            total = sum(span.stop - span.start for span in spans)
            with (
                self.context.progress(title, total) as count,
                closing(run(process, spans)) as results,
            ):
                for size, result in results:
                    count(size)
                    yield result

        return self.context.ranks.merge(own_results(), leader_only)

    def features_once(self, batch: Batch, extract: Callable[[], Features]) -> Features:
        """A batch's features, which are retained for the next pass if all images' would fit."""
        indices = batch.indices.tolist()  # image by image, since passes may cut other batches
        if all(index in self._described for index in indices):
            return Features.join([self._described[index] for index in indices])
        features = extract()
        size = features.descriptors.nbytes * len(self) / len(batch)
        if self.retain and size <= min(_RETAINED_FEATURES, free_bytes(self.device) / 2):
            self._described.update(zip(indices, features.split(), strict=True))
        return features

    def own_chunks(self) -> Sequence[slice]:
        """This rank's chunks. They are cut in one way whatever the threads and ranks."""
        most = min(_CHUNK_IMAGES, self.most_images, max(1, len(self) // _FEWEST_CHUNKS))
        return self.context.ranks.share(plan(self.source.weights, _CHUNK_PIXELS, most))

    def _reader(self, spans: Sequence[slice]) -> Callable[[slice], Any]:
        first = spans[0].start if spans else 0
        fitting = np.cumsum(self.source.weights[first:]) <= _RETAINED_PIXELS
        end = first + int(fitting.sum()) if self.retain else 0

        def read(span: slice) -> Any:
            key = span.start, span.stop
            chunk = self._retained[key] if key in self._retained else self.source.reader(span)()
            if span.stop <= end:
                self._retained[key] = chunk
            return chunk

        return read

    def _on_cpu(
        self, process: Callable[[Batch], Any], spans: Sequence[slice]
    ) -> Generator[Any, None, None]:
        timer, read = self.context.timer, self._reader(spans)

        def job(span: slice) -> list[Any]:
            with timer.stage("decode"):
                batch = self.source.assemble([read(span)], pinned=False)
            return [process(batch)] if len(batch) else []

        for done in thread_imap(job, spans, timer=timer):
            yield from done

    def _on_gpu(
        self, process: Callable[[Batch], Any], spans: Sequence[slice]
    ) -> Generator[Any, None, None]:
        resident, workers = isinstance(self.source, RecordSource), torch.get_num_threads()
        room = free_bytes(self.device) // _GPU_BYTES_A_PIXEL
        totals = starts_of(self.source.weights)
        groups = plan(
            np.array([totals[span.stop] - totals[span.start] for span in spans]),
            min(room, _RESIDENT_PIXELS if resident else _GPU_PIXELS),
            len(spans),
        )
        if isinstance(self.source, Pictures):
            self.source.processes = decoding_processes(workers, len(self))
        shrinking = Shrinking(process, self.most_images)
        with closing(thread_imap(self._reader(spans), spans, 4 * workers)) as chunks:
            for group in groups:
                with self.context.timer.stage("decode"):
                    ready = list(islice(chunks, group.stop - group.start))
                    batch = self.source.assemble(ready, pinned=torch.cuda.is_available())
                yield from shrinking(batch)


class Shrinking:
    """Processes a batch in parts as large as the device's memory has proved to allow."""

    def __init__(self, process: Callable[[Batch], Any], most: int = _GPU_IMAGES) -> None:
        self._process = process
        self._most = most

    def __call__(self, batch: Batch) -> Iterator[Any]:
        start = 0
        while start < len(batch):
            stop = min(len(batch), start + self._most)
            try:
                result = self._process(batch.part(slice(start, stop)))
            except torch.OutOfMemoryError:
                if stop - start == 1:
                    raise
                self._most = (stop - start) // 2
                continue
            yield result
            start = stop
