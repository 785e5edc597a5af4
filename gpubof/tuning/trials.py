"""Encoding the training images in one channel, and scoring sums of channels on held-out images."""

import mmap
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch

from gpubof.channel import Channel, Encoded
from gpubof.classify import kernels
from gpubof.classify.blocks import all_pair_sums
from gpubof.inputs import Inputs
from gpubof.runtime.devices import require_memory
from gpubof.tuning.validation import Outcome, Validation
from gpubof.vectors import Keep, NoCache, View, vectors_of, views_of


@dataclass(frozen=True)
class Encoding:
    """A fitted channel's vectors of the tuning images. Only rank 0 has them and their matrix."""

    channel: Channel
    vectors: deque[Encoded]
    gram: np.ndarray | None


class Trials:
    """The images that a tuner learns from. All ranks make the same calls, and get one answer."""

    def __init__(
        self, inputs: Inputs, cache: NoCache, validation: Validation, normalise: str
    ) -> None:
        self._inputs, self._cache, self._context = inputs, cache, inputs.batches.context
        self._validation, self._normalise = validation, normalise

    def encode(self, channel: Channel, mirror: bool, plain: Encoding | None = None) -> Encoding:
        """A fitted channel's encoding. Its `plain` one, without mirroring, saves half the work."""
        batches, backend = self._inputs.batches, self._context.backend
        # The vectors and their normalised copy, then the Gram matrix and a weighted sum of them.
        size = 8 * len(batches) * (channel.vector_length + len(batches))
        require_memory("The vectors for tuning", size, batches.device, "Lower tuner.images.")
        held = {channel: plain.vectors.copy()} if plain else {}
        parts = vectors_of([channel], self._inputs, mirror, _Held(held, self._cache))
        vectors = deque(map(_off_the_heap, parts))
        if self._context.ranks.rank:
            return Encoding(channel, vectors, None)
        kind = channel.encoding_.kind
        normalise = kind.normalisation if self._normalise == "auto" else self._normalise
        spec = kernels.spec_of("linear", normalise, kind.non_negative, 1, 1)

        def compute() -> torch.Tensor:
            blocks = [*spec.blocks((part.vectors for part in vectors), backend)]
            return all_pair_sums(blocks, spec.term, batches.device, backend)

        with self._context.timer.stage("classify"):
            views = views_of([channel], mirror)
            gram = self._cache.remember(views, self._inputs, "gram", normalise, compute)
            return Encoding(channel, vectors, gram.cpu().numpy())

    def score(
        self, encodings: Sequence[Encoding], weights: Sequence[float], costs: Sequence[float]
    ) -> dict[float, Outcome]:
        """The outcome of a weighted sum of the channels' kernels, with each value of C."""
        outcomes = {}
        with self._context.timer.stage("classify"):
            if self._context.ranks.rank == 0:
                # Only the weights' ratios count, and these stay within float32's range.
                pairs = zip(encodings, [w / max(weights) for w in weights], strict=True)
                first, *others = [(torch.from_numpy(one.gram), w) for one, w in pairs if w]
                gram = first[0] * first[1]
                for other, weight in others:
                    gram.add_(other, alpha=weight)
                outcomes = self._validation.outcomes(gram.numpy(), costs)
            return self._context.ranks.broadcast(outcomes)

    def hand_over(self, encodings: Sequence[Encoding]) -> Iterator[Encoded]:
        """The channels' vectors end to end. Each batch is freed as it is used."""
        held = {one.channel: one.vectors for one in encodings}
        return vectors_of([*held], self._inputs, False, _Held(held, self._cache))


def _off_the_heap(part: Encoded) -> Encoded:
    """A copy in memory that the system gets back when it is freed, which a heap would keep."""
    if not part.vectors.is_cpu:
        return part
    pages = torch.frombuffer(mmap.mmap(-1, part.vectors.nbytes), dtype=part.vectors.dtype)
    return part._replace(vectors=pages.view(part.vectors.shape).copy_(part.vectors))


class _Held(NoCache):
    """Gives some channels' unmirrored vectors from memory, and all others from the run's cache."""

    def __init__(self, held: dict[Channel, deque[Encoded]], cache: NoCache) -> None:
        self._held, self._cache = held, cache

    def replay(self, view: View, inputs: Inputs) -> Iterator[Encoded] | None:
        if view.mirrored or view.channel not in self._held:
            return self._cache.replay(view, inputs)
        parts = self._held[view.channel]
        return (parts.popleft() for _ in range(len(parts)))

    def recording(self, view: View, inputs: Inputs) -> AbstractContextManager[Keep | None]:
        return self._cache.recording(view, inputs)
