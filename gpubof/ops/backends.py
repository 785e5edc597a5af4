"""Which form of the hot operations runs: `library`, or `fused` for a CPU or for CUDA."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from gpubof.core.ragged import shuffled
from gpubof.ops.common.distances import is_compact
from gpubof.ops.dispatch import choose_kernel
from gpubof.ops.sift.grid import DensePoints, Grid

_FARTHEST = 2.0**14  # above every distance between compact descriptors

# (descriptors, k) -> the k nearest words' indices and squared distances, each (n, k)
Search = Callable[[torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def uses_numba(device: torch.device, backend: str) -> bool:
    return choose_kernel("", device, backend) == "cpu"


def form_of(operation: str, device: torch.device, backend: str, fusable: bool = True) -> Any:
    kernel = choose_kernel(operation, device, backend) if fusable else "reference"
    return import_module(f"gpubof.ops.{operation}.{kernel}")


def describe_batch(
    pixels: torch.Tensor, sizes: np.ndarray, grid: Grid, backend: str
) -> DensePoints:
    """Dense SIFT of images that lie end to end in `pixels`, with (n, 2) heights and widths."""
    return form_of("sift", pixels.device, backend).dense_sift(pixels.contiguous(), sizes, grid)


def select_batch(
    descriptors: torch.Tensor, offsets: torch.Tensor, threshold: float, seed: int, backend: str
) -> torch.Tensor:
    """A mask of every image's IKS representatives. The threshold is in the descriptors' units."""
    if is_compact(descriptors):
        threshold = min(threshold, _FARTHEST)
    limit = threshold * threshold
    if is_compact(descriptors):  # the last whole squared distance whose root is within it
        limit = round(limit) - (math.sqrt(round(limit)) > threshold)
    form = form_of("iterative_selection", descriptors.device, backend, is_compact(descriptors))
    return form.iks(descriptors, offsets, shuffled(offsets, len(descriptors), seed), limit)


def word_search(words: torch.Tensor, backend: str) -> Search:
    """Prepare once for many searches with descriptors of the words' type."""
    if words.dtype == torch.float32 and uses_numba(words.device, backend):
        return import_module("gpubof.ops.word_search.cpu_float").WordSearch(words)
    return form_of("word_search", words.device, backend, is_compact(words)).WordSearch(words)
