"""The two sides of a search. Signatures have two int64 columns, or none."""

from typing import NamedTuple

import torch

MOST_PICTURES = 1 << 15  # in one inverted file, whose pictures are numbered in int16


class Terms(NamedTuple):
    """The words of several pictures, picture after picture."""

    words: torch.Tensor  # (T,) int64
    signatures: torch.Tensor  # (T, 2 or 0) int64
    weights: torch.Tensor  # (T,) int64
    offsets: torch.Tensor  # (n + 1,) int64


class Lists(NamedTuple):
    """An inverted file: the same terms, word after word."""

    starts: torch.Tensor  # (K + 1,) int32
    rows: torch.Tensor  # (T,) int16: each term's picture
    signatures: torch.Tensor  # (T, 2 or 0) int64
    pictures: int
