"""The mixture's moments on a CPU, which visits only the components that a point belongs to."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.ops.common.simd import kernel
from gpubof.ops.moments.reference import FAINTEST


def add_moments(
    totals: torch.Tensor, terms: torch.Tensor, logits: torch.Tensor, cells: torch.Tensor
) -> None:
    _add_moments(totals.numpy(), *map(as_array, (terms, logits, logits.amax(1), cells)))


@kernel
def _add_moments(totals: Any, terms: Any, logits: Any, largest: Any, cells: Any) -> None:
    found = np.empty(logits.shape[1], np.uint64)
    shares = np.empty(logits.shape[1], np.float32)
    for point in range(len(terms)):
        count, peak, mass = 0, largest[point], np.float32(0)
        for component in range(logits.shape[1]):
            found[np.uint64(count)] = component
            count += logits[point, component] - peak > np.float32(-FAINTEST)
        for at in range(count):
            shares[at] = np.exp(logits[point, found[at]] - peak)
            mass += shares[at]
        for at in range(count):
            cell, component, posterior = np.uint64(cells[point]), found[at], shares[at] / mass
            for i in range(terms.shape[1]):
                totals[cell, component, i] += posterior * terms[point, i]
