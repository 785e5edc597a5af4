"""Every precision of a linear layer in float32 arithmetic, for any device."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch.nn.functional import pad

from gpubof.ops.gram.reference import products

Layer = Callable[[torch.Tensor], torch.Tensor]

BFLOAT16, INT8 = "bfloat16_linear", "int8_linear"
BLOCK = 128  # the entries that are rotated together
LEVELS = 127
LEAST_PEAK = 1e-30  # which gives a row of zeros a scale
# The Rudin-Shapiro sequence. Without these signs, a row's mean would gather in one entry.
SIGNS = np.array([(-1) ** (i & i >> 1).bit_count() for i in range(BLOCK)], np.float32)


def prepare(weight: torch.Tensor, bias: torch.Tensor, precision: str) -> Layer:
    if precision == INT8:
        levels, scales = quantise_weight(weight)

        def layer(rows: torch.Tensor) -> torch.Tensor:
            own_levels, own_scales = quantise(rows)
            return products(own_levels, levels).mul_(own_scales[:, None]).mul_(scales).add_(bias)

        return layer
    if precision == BFLOAT16:
        weight, bias = _rounded(weight), _rounded(bias)
        return lambda rows: _rounded(products(_rounded(rows), weight).add_(bias))
    return lambda rows: products(rows, weight).add_(bias)


def quantise(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows, padded to whole blocks and rotated, as whole-numbered floats and (n,) scales."""
    blocks = pad(rows, (0, -rows.shape[1] % BLOCK)).reshape(-1, BLOCK)
    rotated = products(blocks, _rotation(rows.device)).view(len(rows), -1)
    scales = rotated.abs().amax(1).clamp_(min=LEAST_PEAK).div_(LEVELS)
    return rotated.div_(scales[:, None]).round_(), scales


def quantise_weight(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """As `quantise`. The scales also undo the rotation's gain, which is √128 on each side."""
    levels, scales = quantise(weight)
    return levels, scales / BLOCK


@cache
def _rotation(device: torch.device) -> torch.Tensor:
    """Sylvester's Hadamard matrix, with its columns' signs changed."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < BLOCK:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return torch.from_numpy(matrix * SIGNS).to(device)


def _rounded(values: torch.Tensor) -> torch.Tensor:
    return values.bfloat16().float()
