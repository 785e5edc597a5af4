"""Streaming images through the stages, in batches sized by pixels.

On a CPU, each core takes whole chunks, from file to result, so a chunk stays in one core's cache
and no stage waits for another's slowest image. On CUDA, the cores decode chunks and one more thread
packs them into a large batch in pinned memory, while the calling thread uploads the batch before
and launches its kernels.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch

from gpubof.core.records import Features
from gpubof.data.retained import RetainedChunks, RetainedFeatures
from gpubof.data.sources.base import Batch, Source, join_chunks, weight_of
from gpubof.runtime.context import Context
from gpubof.runtime.devices import free_bytes, is_out_of_memory
from gpubof.runtime.threads import run_ahead, thread_imap

Result = TypeVar("Result")
Process = Callable[[Batch], Any]

_CHUNK_PIXELS, _CHUNK_IMAGES = 1 << 21, 64
_FEWEST_CHUNKS = 16  # so that a few images still keep many cores busy
_GPU_PIXELS, _GPU_IMAGES = 1 << 26, 4096  # small enough to start before much is decoded
_RESIDENT_PIXELS = 1 << 28  # when there is no decoding to overlap
_GPU_BYTES_A_PIXEL = 256  # a generous guess; running out anyway only halves the batch
_RETAINED_FEATURE_BYTES = 3 << 29


def plan(weights: np.ndarray, most_weight: int, most_items: int) -> list[slice]:
    """Consecutive spans within both limits, but of at least one item."""
    totals, spans, start = np.cumsum(weights), [], 0
    while start < len(weights):
        fits = int(totals.searchsorted(totals[start] - weights[start] + most_weight, "right"))
        spans.append(slice(start, max(start + 1, min(fits, start + most_items))))
        start = spans[-1].stop
    return spans


@dataclass(frozen=True)
class Batches:
    """Images that can be read again and again, in order. A stage's `fit` is given these.

    Iterating gives each `Batch`, and `len` counts images. The batches are cut in the same way
    whatever the number of threads.

    Attributes
    ----------
    source : Source
        The caller's inputs.
    device : torch.device
        Where each batch is put.
    context : Context
        The run's timer, progress bars and ranks.
    labels : (n,) integer array, optional
        The label index of every image.
    retain : bool
        Whether to keep decoded pixels and costly features for the next pass, as far as they fit.
    steps : tuple of callables
        What is done to each batch before it is handed out. `then` adds one.
    most_images : int
        The limit for one batch, for results that are large whatever the number of pixels.
    needed : (n,) boolean array, optional
        The only images that matter. Chunks without any of them need not be read.

    Examples
    --------
    >>> from gpubof.data.sources.inputs import source_of
    >>> source = source_of([np.full((8, 8), level) for level in (5, 7)], 300, colour=False)
    >>> training = Batches(source, torch.device("cpu"), Context())
    >>> sum(training.map(lambda batch: int(batch.images.pixels.sum())))
    768
    """

    source: Source
    device: torch.device
    context: Context
    labels: np.ndarray | None = None
    retain: bool = False
    steps: tuple[Callable[[Batch], Batch], ...] = ()
    most_images: int = _GPU_IMAGES
    needed: np.ndarray | None = None
    _chunks: RetainedChunks = field(default_factory=RetainedChunks)
    _features: RetainedFeatures = field(default_factory=RetainedFeatures)

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Batch]:
        return self.map(lambda batch: batch)

    def then(self, step: Callable[[Batch], Batch]) -> "Batches":
        """The same images, with `step` applied to each batch after the present steps."""
        return replace(self, steps=(*self.steps, step))

    def map(
        self, work: Callable[[Batch], Result], title: str = "reading", leader_only: bool = False
    ) -> Iterator[Result]:
        """Yield `work(batch)` for every batch, in order.

        Parameters
        ----------
        work : callable
            It runs on many threads or ranks at once, without gradients. If a GPU runs out of
            memory, it is called again on parts of the batch.
        title : str
            What the progress bar says.
        leader_only : bool
            Whether, among several ranks, only rank 0 gets the results.
        """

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

    def features_once(
        self, batch: Batch, extract: Callable[[], Features], extractor: object = None
    ) -> Features:
        """An extractor's features of a batch, retained for the next pass if all would fit."""
        if (features := self._features.get(extractor, batch.indices)) is not None:
            return features
        features = extract()
        if self.retain:
            room = min(_RETAINED_FEATURE_BYTES, free_bytes(self.device) / 2)
            self._features.add(extractor, Batch(batch.indices, None, features), len(self), room)
        return features

    def unretained(self) -> "Batches":
        """The stream for altered images, whose features are not the retained ones."""
        return replace(self, retain=False, _features=RetainedFeatures())

    def own_chunks(self) -> Sequence[slice]:
        """This rank's spans of images. They are cut in one way whatever the threads and ranks."""
        most = min(_CHUNK_IMAGES, self.most_images, max(1, len(self) // _FEWEST_CHUNKS))
        spans = plan(self.source.weights, _CHUNK_PIXELS, most)
        if self.needed is not None and not (self.source.resident and self.device.type == "cuda"):
            spans = [span for span in spans if self.needed[span].any()]
        return self.context.ranks.share(spans)

    def _read(self, span: slice) -> Iterator[Batch]:
        if self.retain and self.source.worth_retaining:
            return self._chunks.read(self.source, span)
        return self.source.chunks(span)

    def _timed(self, reading: Iterator[Batch]) -> Iterator[Batch]:
        while True:
            with self.context.timer.stage("decode"):
                batch = next(reading, None)
            if batch is None:
                return
            yield batch

    def _on_cpu(self, process: Process, spans: Sequence[slice]) -> Generator[Any, None, None]:
        def job(span: slice) -> list[Any]:
            return [*map(process, self._timed(self._read(span)))]

        with closing(thread_imap(job, spans, timer=self.context.timer)) as done:
            yield from chain.from_iterable(done)

    def _on_gpu(self, process: Process, spans: Sequence[slice]) -> Generator[Any, None, None]:
        if not spans:
            return
        room = free_bytes(self.device) // _GPU_BYTES_A_PIXEL
        in_parts = _Shrinking(process, self.most_images, self._features.drop)
        if self.source.resident:
            first = spans[0].start
            weights = self.source.weights[first : spans[-1].stop]
            for span in plan(weights, min(room, _RESIDENT_PIXELS), self.most_images):
                own = slice(first + span.start, first + span.stop)
                yield from in_parts(lambda part: next(self._read(part)), own)
            return
        pack = partial(_pack, most_pixels=min(room, _GPU_PIXELS), most_images=self.most_images)
        chunks = self._decode(spans)
        with closing(run_ahead(pack, chunks) if len(spans) > 1 else pack(chunks)) as batches:
            for batch in self._timed(batches):
                yield from in_parts(batch.part, slice(0, len(batch)))

    def _decode(self, spans: Sequence[slice]) -> Generator[Batch, None, None]:
        def start(span: slice) -> Iterator[Batch]:
            # The rare further chunks of a span wait until they are needed, to bound the memory.
            chunks = self._read(span)
            return chain([*islice(chunks, 1)], chunks)

        with closing(thread_imap(start, spans, ahead=4 * torch.get_num_threads())) as started:
            yield from chain.from_iterable(started)


def _pack(
    chunks: Iterator[Batch], most_pixels: int, most_images: int
) -> Generator[Batch, None, None]:
    """Join consecutive chunks into batches within both limits, but of at least one chunk."""
    group: list[Batch] = []
    pixels = images = 0
    pinned = torch.cuda.is_available()
    for chunk in chunks:
        pixels, images = pixels + weight_of(chunk), images + len(chunk)
        if group and (pixels > most_pixels or images > most_images):
            yield join_chunks(group, pinned)
            group, pixels, images = [], weight_of(chunk), len(chunk)
        group.append(chunk)
    if group:
        yield join_chunks(group, pinned)


@dataclass
class _Shrinking:
    """Processes images in parts as large as the device's memory has proved to allow."""

    process: Process
    most_images: int
    free_memory: Callable[[], bool]  # which says whether it freed any

    def __call__(self, read: Callable[[slice], Batch], span: slice) -> Iterator[Any]:
        start = span.start
        while start < span.stop:
            stop = min(span.stop, start + self.most_images)
            try:
                result = self.process(read(slice(start, stop)))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if not self.free_memory():
                    if stop - start == 1:
                        raise
                    self.most_images = (stop - start) // 2
            else:
                yield result
                start = stop
                continue
            # The error's tensors are gone by now. cuBLAS, Triton and FAISS cannot use the memory
            # while torch keeps it cached.
            torch.cuda.empty_cache()
