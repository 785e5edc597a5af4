"""The points that verification needs, as rows of 16-bit numbers.

A row holds x and y as shares of the picture's sides, the scale and the orientation in a byte each,
the two halves of the signature, and the word. Over 65,536 words take one more column.
"""

import math

import numpy as np
import torch

from gpubof.core.ragged import owners_of, upload
from gpubof.retrieval.verification import Points

_STEPS_AN_OCTAVE, _SMALLEST_OCTAVE = 16, -2  # so scales run from ¼ to 16,000 pixels
_LOW = 0xFFFF


def point_columns(words: int) -> int:
    return 6 if words <= 1 << 16 else 7


def pack_points(points: Points, words: int) -> np.ndarray:
    """(N, columns) uint16 on the host, with each point's nearest word, of so many."""
    frames, word, signature = points.frames, points.words[:, 0], points.signatures[:, 0]
    shares = (frames[:, :2] + 0.5) / _sides(points.sizes, points.offsets, len(frames))
    x, y = (shares * _LOW).round().clamp(0, _LOW).int().unbind(1)
    scale = ((frames[:, 2].log2() - _SMALLEST_OCTAVE) * _STEPS_AN_OCTAVE).nan_to_num().round()
    angle = (frames[:, 3] * (256 / math.tau)).round().int() & 255
    shape = scale.clamp(0, 255).int() << 8 | angle
    columns = x, y, shape, signature, signature >> 16, word.int(), word.int() >> 16
    return torch.stack(columns[: point_columns(words)], 1).numpy(force=True).astype(np.uint16)


def unpack_points(
    rows: np.ndarray, starts: np.ndarray, sizes: np.ndarray, words: int, device: torch.device
) -> Points:
    """The points of pictures of those sizes, whose packed rows begin at `starts`."""
    columns = (upload(rows.view(np.int16), device).T.contiguous().int() & _LOW).unbind()
    x, y, shape, low, high, word, *upper = columns
    offsets = upload(starts, device)
    width, height = (_sides(sizes, offsets, len(rows)) / _LOW).unbind(1)
    scale = torch.exp2((shape >> 8) / _STEPS_AN_OCTAVE + _SMALLEST_OCTAVE)
    angle = (shape & 255) * (math.tau / 256)
    frames = torch.stack([x * width - 0.5, y * height - 0.5, scale, angle], 1)
    word = (word | upper[0] << 16 if upper else word).clamp(0, words - 1)  # even if damaged
    return Points(frames, word[:, None], (low | high << 16)[:, None], offsets, sizes)


def _sides(sizes: np.ndarray, offsets: torch.Tensor, total: int) -> torch.Tensor:
    """(N, 2) the width and height of each point's picture."""
    sides = upload(sizes[:, ::-1].astype(np.float32), offsets.device)
    return sides.index_select(0, owners_of(offsets, total))
