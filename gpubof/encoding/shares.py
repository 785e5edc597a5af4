"""Dividing a number for each entry of a vector, its term, among the points that made the entry."""

from typing import NamedTuple, Self

import torch

from gpubof.core.records import Features
from gpubof.ops.common.segments import sum_by_bin
from gpubof.ops.pooling.pyramid import Pyramid

_LEAST_NET = 0.02  # of an entry's summed magnitudes; a smaller sum has all but cancelled
_LEAST_MAGNITUDE = 1e-20  # lets points that all added exactly 0 share what rounding left


class Additions(NamedTuple):
    """What points add to words: P pairs of a point and a word, each with d amounts."""

    points: torch.Tensor  # (P,) int64
    words: torch.Tensor  # (P,) int64
    amounts: torch.Tensor  # (P, d) float32

    @classmethod
    def of(cls, words: torch.Tensor, amounts: torch.Tensor) -> Self:
        """From each point's (N, k) words and (N, k, d) amounts."""
        points = torch.arange(len(words), device=words.device)[:, None].expand_as(words)
        return cls(points.flatten(), words.flatten(), amounts.flatten(0, 1))


def divide(
    terms: torch.Tensor,
    additions: Additions,
    features: Features,
    levels: int,
    max_pooled: bool = False,
) -> torch.Tensor:
    """(N,) shares of the terms, which come image by image, cell by cell and word by word.

    With `max_pooled`, an entry's term goes to the point with the largest amount, or equally to
    those that tie.
    """
    points, words, amounts = additions
    terms = terms.reshape(len(features), Pyramid(levels).cell_count, -1)
    width, shares = amounts.shape[1], amounts.new_zeros(len(points))
    size = terms.shape[2] // width
    for depth, level in enumerate(terms.split([4**depth for depth in range(levels + 1)], 1)):
        level = level.reshape(-1, width)
        bins = torch.add(words, Pyramid(depth).finest_cells(features)[points], alpha=size)
        counted = _winners(amounts, bins, len(level)) if max_pooled else amounts
        shares += _in_proportion(level, counted, bins)
    return sum_by_bin(shares[:, None], points, len(features.descriptors))[:, 0]


def _winners(amounts: torch.Tensor, bins: torch.Tensor, count: int) -> torch.Tensor:
    """1 for each of the (P, 1) amounts that is the largest of its bin, and otherwise 0."""
    largest = amounts.new_zeros((count, 1)).scatter_reduce_(0, bins[:, None], amounts, "amax")
    return (amounts == largest[bins]).float()


def _in_proportion(terms: torch.Tensor, amounts: torch.Tensor, bins: torch.Tensor) -> torch.Tensor:
    """An amount a gets the fraction a/S of its entry's term, where S = Σa.

    That has no bound when amounts of mixed sign cancel. So with M = Σ|a| and D = max(|S|, εM), the
    fraction is sign(S)·a/D + (1 − |S|/D)·|a|/M. It is a/S unless |S| < εM, it is never beyond
    1/ε + 1, and an entry's fractions always sum to 1.
    """
    magnitudes = amounts.abs().add_(_LEAST_MAGNITUDE)
    net, gross = (sum_by_bin(values, bins, len(terms)) for values in (amounts, magnitudes))
    divisor = torch.maximum(net.abs(), _LEAST_NET * gross)
    by_amount, by_magnitude = (
        terms * net.sign() / divisor,
        terms * (1 - net.abs() / divisor) / gross,
    )
    return magnitudes.mul_(by_magnitude[bins]).addcmul_(amounts, by_amount[bins]).sum(1)
