"""Vectors that are several channels' vectors, end to end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from gpubof.classify.blocks import spans_of
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.encoding.base import VectorKind


@dataclass(frozen=True)
class ChannelPart:
    """One channel's stretch of a vector: its entries, what its encoder says of them, its weight."""

    length: int
    kind: VectorKind
    weight: float = 1.0

    def stored(self) -> dict[str, Any]:
        """Plain values, for a model file."""
        return {"length": int(self.length), "weight": float(self.weight), **vars(self.kind)}

    @classmethod
    def restored(cls, values: dict[str, Any]) -> Self:
        kind = VectorKind(values["normalisation"], values["non_negative"])
        return cls(values["length"], kind, values["weight"])


def check_channels(channels: Sequence[ChannelPart], length: int) -> None:
    """Refuse channels that do not make up a vector of this length, or that all weigh nothing."""
    for part in channels:
        checks.integer("a channel's length", part.length, 1)
        checks.choice("a channel's normalisation", part.kind.normalisation, list(NORMALISATIONS))
        if not (checks.is_number(part.weight) and 0 <= part.weight < math.inf):
            raise BadSetting("weight", part.weight, "a finite number of 0 or more")
    if (total := sum(part.length for part in channels)) != length:
        raise UserError(f"the channels have {total:,} entries in all, but the vectors {length:,}")
    if not any(part.weight for part in channels):
        raise UserError("at least one channel must have a weight above 0")


def joint_kind(channels: Sequence[ChannelPart]) -> VectorKind:
    """The kind of what `joined` gives, or a lone channel's own kind."""
    if len(channels) == 1:
        return channels[0].kind
    return VectorKind("none", all(part.kind.non_negative for part in channels))


def columns_of(channels: Sequence[ChannelPart]) -> list[slice]:
    """Where each channel lies in a vector."""
    return spans_of([part.length for part in channels])


def shares_of(channels: Sequence[ChannelPart]) -> list[float]:
    """The weights, scaled so that they add up to 1."""
    largest = max(part.weight for part in channels)  # so that the sum cannot overflow
    weights = [float(part.weight / largest) for part in channels]
    return [weight / sum(weights) for weight in weights]


def joined(vectors: torch.Tensor, channels: Sequence[ChannelPart]) -> torch.Tensor:
    """A copy with each channel normalised as its kind suits, and scaled by the root of its share.

    Products of the results are the weighted mean of the channels' linear kernels.
    """
    pieces = zip(channels, columns_of(channels), shares_of(channels), strict=True)
    return torch.cat(
        [
            NORMALISATIONS[part.kind.normalisation](vectors[:, columns]).mul_(math.sqrt(share))
            for part, columns, share in pieces
        ],
        1,
    )
