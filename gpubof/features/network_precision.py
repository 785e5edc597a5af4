"""Running a network's linear layers in a lower precision, and judging whether that is safe.

Nine tenths of a transformer's arithmetic is in those layers. The residual stream, the norms,
attention and all convolutions stay in float32, since rounding them does far more harm.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from gpubof.core.records import Images
from gpubof.ops.linear_layer import prepare_linear, quickest_precision

_LEAST_WEIGHTS = 1 << 20  # smaller linear layers take too little time to matter
_MOST_ERROR = 0.1  # the mean distance between unit-length descriptors, or a cosine of 0.995


class _Linear(torch.nn.Module):
    def __init__(self, original: torch.nn.Linear, precision: str, backend: str) -> None:
        super().__init__()
        weight = original.weight.detach()
        bias = weight.new_zeros(len(weight)) if original.bias is None else original.bias.detach()
        self.layer = prepare_linear(weight, bias, precision, backend)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.layer(values.flatten(0, -2).contiguous()).unflatten(0, values.shape[:-1])


def with_linear_layers(network: torch.nn.Module, precision: str, backend: str) -> torch.nn.Module:
    """A copy whose linear layers run in that precision. It shares the other layers' tensors."""
    copies: dict[int, Any] = {id(one): one for one in (*network.parameters(), *network.buffers())}
    copies |= {id(one): _Linear(one, precision, backend) for one in _linear_layers(network)}
    return deepcopy(network, copies)


def safe_precision(network: torch.nn.Module, cells: Callable[[Images, str], torch.Tensor]) -> str:
    """This processor's quickest precision if it hardly moves the descriptors, and else float32.

    `cells` gives the network's last feature map of some images, in a precision.
    """
    if sum(layer.weight.numel() for layer in _linear_layers(network)) < _LEAST_WEIGHTS:
        return "float32"
    if (precision := quickest_precision()) == "float32":
        return precision
    picture = _dead_leaves()
    exact, rounded = (normalize(cells(picture, one), dim=3) for one in ("float32", precision))
    return precision if (rounded - exact).norm(dim=3).mean() <= _MOST_ERROR else "float32"


def _linear_layers(network: torch.nn.Module) -> list[torch.nn.Linear]:
    return [module for module in network.modules() if isinstance(module, torch.nn.Linear)]


def _dead_leaves(side: int = 256, discs: int = 200) -> Images:
    """Overlapping discs of all sizes, which have the edges and flat parts of a photograph.

    The picture is fixed, so that every split, fold and rank chooses the same precision.
    """
    random = np.random.default_rng(0)
    rows, columns = np.ogrid[:side, :side]
    colour = np.zeros((side, side, 3))
    for radius in side / np.arange(1, discs + 1) ** 0.75:
        y, x = random.uniform(0, side, 2)
        shade = random.uniform(0, 175) + random.uniform(0, 80, 3)
        colour[(rows - y) ** 2 + (columns - x) ** 2 < radius**2] = shade
    rgb = (colour + random.normal(0, 3, colour.shape)).clip(0, 255).astype(np.uint8)
    return Images.of([rgb[..., 1].copy()], [rgb])
