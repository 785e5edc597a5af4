"""All that an index learns, and how that turns pictures into what is stored or searched for."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch

from gpubof.channel import Channel
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import offsets_of, rows_of
from gpubof.core.stage import Stage
from gpubof.data.batches import Batches
from gpubof.data.sources.base import Batch
from gpubof.engine import Engine
from gpubof.inputs import Inputs
from gpubof.ops.common.ranking import best_of_each
from gpubof.ops.inner_products import quantise
from gpubof.ops.inverted_file import Terms
from gpubof.retrieval.inverted import Assigned, InvertedEncoder
from gpubof.retrieval.points import pack_points, point_columns
from gpubof.retrieval.segments import Entries, Filed
from gpubof.retrieval.verification import Points
from gpubof.runtime.context import Context
from gpubof.runtime.devices import PerDevice
from gpubof.vectors import NoCache, vectors_of

_STORED_POINTS, _QUERY_POINTS = 1000, 4000  # the strongest of a picture, for verification
_BATCH_ENTRIES = PerDevice(1 << 21, 1 << 26)  # the most entries in one batch's vectors


class Code(NamedTuple):
    """What one channel makes of n pictures."""

    values: Terms | torch.Tensor  # terms, or (n, D) int8 vectors
    norms: torch.Tensor  # (n,) float32: the root of each one's score with itself, but at least 1


class Coded(NamedTuple):
    """What all the channels make of n pictures."""

    codes: list[Code]
    points: Points | None  # those of the first channel that has an inverted file
    empty: torch.Tensor  # (n,) whether a picture has no points in any channel
    found: int = 0  # points in all the pictures and channels, before selection
    kept: int = 0  # and after it


class Coder(Stage):
    """Fitted channels, and the mean vector of each one that has no inverted file."""

    engine_: Engine
    means_: list[torch.Tensor | None]

    def __init__(self) -> None:
        pass

    @property
    def channels(self) -> list[Channel]:
        return self.engine_.channels_

    @property
    def sizes(self) -> list[int]:
        """The number of words of each channel."""
        return [len(channel.vocabulary_.words_) for channel in self.channels]

    @property
    def geometric(self) -> int | None:
        """The place of the channel whose points are verified, if there is one."""
        return next((at for at, mean in enumerate(self.means_) if mean is None), None)

    @property
    def point_words(self) -> int:
        """The number of words that the verified points may have."""
        return 1 if self.geometric is None else self.sizes[self.geometric]

    def check_learnt(self) -> None:
        for channel, mean in zip(self.channels, self.means_, strict=True):
            if (mean is None) != isinstance(channel.encoding_, InvertedEncoder):
                raise ValueError("its mean vectors do not suit its channels")
            if mean is not None:
                require_tensor("a mean vector", mean, (channel.vector_length,))

    def fit(self, engine: Engine, training: Inputs, cache: NoCache) -> Self:
        """Take a fitted engine, and learn the mean vectors from the training pictures."""
        self.engine_, self.means_ = engine, []
        for channel in self.channels:
            inverted = isinstance(channel.encoding_, InvertedEncoder)
            self.means_.append(None if inverted else _mean_vector(channel, training, cache))
        return self

    def limit(self, batches: Batches) -> Batches:
        """The same pictures, in batches whose vectors fit in memory."""
        length = sum(len(mean) for mean in self.means_ if mean is not None)
        most = max(1, _BATCH_ENTRIES.on(batches.device) // max(length, 1))
        return replace(batches, most_images=min(most, batches.most_images))

    def code(self, batch: Batch, batches: Batches, as_queries: bool) -> Coded:
        """One of the `batches`, as it is stored or as it is searched for."""
        context, codes, points, found, kept = batches.context, [], None, 0, 0
        empty = torch.ones(len(batch), dtype=torch.bool, device=batches.device)
        for channel, mean in zip(self.channels, self.means_, strict=True):
            if not isinstance(encoder := channel.encoding_, InvertedEncoder):
                assert mean is not None
                encoded = channel.encode(batch, batches)
                with context.timer.stage("pool"):
                    centred = _normalised(channel, encoded.vectors) - mean.to(batches.device)
                    codes.append(vector_code(quantise(centred * ~encoded.empty[:, None])))
                empty &= encoded.empty
                found, kept = found + encoded.found, kept + encoded.kept
                continue
            described = channel.describe(batch, batches)
            features = channel.select(described, context).points
            found += len(described.points.descriptors)
            kept += len(features.descriptors)
            with context.timer.stage("pool"):
                k = encoder.query_words if as_queries else 1
                assigned = encoder.assign(features, k, context)
                terms = encoder.terms(assigned, context)
                codes.append(Code(terms, _root(encoder.self_scores(terms))))
                if points is None:
                    most = _QUERY_POINTS if as_queries else _STORED_POINTS
                    points = _strongest_points(encoder, assigned, most, context)
            empty &= features.counts == 0
        return Coded(codes, points, empty, found, kept)

    def entries(self, coded: Coded) -> Entries:
        """What is stored of the pictures, on the host."""

        def stored(values: Terms | torch.Tensor) -> Filed | np.ndarray:
            if not isinstance(values, Terms):
                return values.numpy(force=True)
            columns = values.words.int(), values.signatures, values.offsets.diff()
            return Filed(*(column.numpy(force=True) for column in columns))

        if (points := coded.points) is None:
            sizes, counts = np.ones((len(coded.empty), 2)), np.zeros(len(coded.empty), np.int64)
            rows = np.empty((0, point_columns(1)), np.uint16)
        else:
            sizes, counts = points.sizes, points.offsets.diff().numpy(force=True)
            rows = pack_points(points, self.point_words)
        norms = [code.norms.numpy(force=True) for code in coded.codes]
        codes = [stored(code.values) for code in coded.codes]
        return Entries(sizes.astype(np.int32), rows, counts, norms, codes)


def vector_code(vectors: torch.Tensor) -> Code:
    return Code(vectors, _root(vectors.int().square().sum(1)))


def _root(self_scores: torch.Tensor) -> torch.Tensor:
    return self_scores.clamp(min=1).double().sqrt().float()


def _normalised(channel: Channel, vectors: torch.Tensor) -> torch.Tensor:
    """In float64, so that the rounding to 8 bits hardly depends on the batch or the device."""
    how, vectors = NORMALISATIONS[channel.encoding_.kind.normalisation], vectors.double()
    if how.power != 1:
        vectors = vectors.sign() * vectors.abs() ** how.power
    return torch.nn.functional.normalize(vectors)


def _mean_vector(channel: Channel, training: Inputs, cache: NoCache) -> torch.Tensor:
    total, count = torch.zeros(channel.vector_length, dtype=torch.float64, device="cpu"), 0
    for part in vectors_of([channel], training, cache=cache):
        total += _normalised(channel, part.vectors).sum(0).cpu()
        count += len(part.indices)
    # As if there were one more vector, of zeros. A lone picture would otherwise become zero.
    mean = training.batches.context.ranks.broadcast((total / (count + 1)).float())
    return mean.to(training.batches.device)


def _strongest_points(
    encoder: InvertedEncoder, assigned: Assigned, most: int, context: Context
) -> Points:
    features = assigned.features
    rows = best_of_each(features.strengths, features.owners, most)
    chosen = Assigned(features, rows_of(assigned.words, rows), rows_of(assigned.rotated, rows))
    angles = features.orientations
    angles = torch.zeros_like(features.scales) if angles is None else angles
    frames = rows_of(torch.column_stack([features.positions, features.scales, angles]), rows)
    offsets = offsets_of(features.counts.clamp(max=most))
    signatures = encoder.point_signatures(chosen, context)
    return Points(frames, chosen.words.int(), signatures, offsets, features.sizes)
