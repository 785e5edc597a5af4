"""Learning an index's words from a sample of the collection, or taking them from elsewhere."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from gpubof.channel import Channel
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.data.sources.base import Batch, Source
from gpubof.encoding.histogram import Histogram
from gpubof.engine import Engine
from gpubof.inputs import Inputs
from gpubof.retrieval.coder import Coder
from gpubof.retrieval.inverted import InvertedEncoder
from gpubof.vectors import NoCache

MOST_TRAINING_PICTURES = 2048  # so that learning takes bounded time and memory
_MOST_RETAINED = 512  # pictures. More are described again when they are added
_HOST = torch.device("cpu")


def learn(engine: Engine, inputs: Inputs, cache: NoCache) -> Coder:
    """Fit the engine's channels to the pictures."""
    training = _training_part(inputs)
    engine.fit(training, cache=cache, retain=training.batches.retain)
    return Coder().fit(engine, training, cache)


def adopt(model: Engine, encoder: InvertedEncoder, inputs: Inputs, cache: NoCache) -> Coder:
    """Take a model's fitted channels. A histogram's words go to a copy of `encoder`."""
    training, engine = _training_part(inputs), copy(model)
    engine.channels_ = [
        _with_encoder(one, encoder, training) if isinstance(one.encoding_, Histogram) else one
        for one in model.channels_
    ]
    engine.channels, engine.mirror, engine.mirror_ = clone(engine.channels_), False, False
    return Coder().fit(engine, training, cache)


def _with_encoder(channel: Channel, encoder: InvertedEncoder, training: Inputs) -> Channel:
    batches, changed = training.batches, copy(channel)
    selected = batches.then(partial(channel.describe, batches=batches))
    selected = selected.then(partial(channel.select, context=batches.context))
    changed.encoding = encoder
    changed.encoding_ = clone(encoder).adopt(channel.vocabulary_, selected, batches.context)
    return changed


def _training_part(inputs: Inputs) -> Inputs:
    """All of a small collection, or else a random sample of it."""
    batches = inputs.batches
    if len(batches) <= MOST_TRAINING_PICTURES:
        return replace(inputs, batches=replace(batches, retain=len(batches) <= _MOST_RETAINED))
    generator = np.random.default_rng(batches.context.seed)
    chosen = np.sort(generator.choice(len(batches), MOST_TRAINING_PICTURES, replace=False))
    images = inputs.images
    if isinstance(images, list | tuple):  # a cache then need not read the other files
        images = [images[at] for at in chosen]
    sample = Batches(_Sample(batches.source, chosen), batches.device, batches.context)
    return replace(inputs, images=images, batches=sample)


@dataclass
class _Sample(Source):
    """Some inputs of another source, numbered from 0."""

    source: Source
    chosen: np.ndarray

    def __len__(self) -> int:
        return len(self.chosen)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.source.weights[self.chosen]

    def chunks(self, span: slice) -> Iterator[Batch]:
        for place, at in enumerate(self.chosen[span].tolist(), span.start):
            for chunk in self.source.chunks(slice(at, at + 1)):
                yield replace(chunk.to(_HOST), indices=np.array([place]))
