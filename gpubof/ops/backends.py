"""Which form of the hot operations runs: `library`, or `fused` for a CPU or for CUDA."""

import math
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from gpubof import checks
from gpubof.errors import UserError
from gpubof.ops.grid import DensePoints, Grid
from gpubof.ops.library.distances import is_compact
from gpubof.ops.ragged import shuffled

BACKENDS = ("auto", "fused", "library")
_OLDEST_GPU = (8, 0)  # Triton has no int8 tensor-core product before Ampere
_IN_TRITON = ("sift", "representatives", "words", "resize")
_FARTHEST = 2.0**14  # above every distance between compact descriptors

# (descriptors, k) -> the k nearest words' indices and squared distances, each (n, k)
Search = Callable[[torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def _obstacle(device: torch.device) -> str | None:
    """Why the fused backend cannot run on this device, if it cannot."""
    if device.type == "cpu":
        return None
    if device.type != "cuda" or torch.version.hip:
        return "it has kernels for CPUs and NVIDIA GPUs only"
    if torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return "it needs a GPU of compute capability 8.0 or more"
    return None if find_spec("triton") else "Triton is not installed"


def resolve_backend(backend: str, device: torch.device) -> str:
    checks.choice("backend", backend, BACKENDS)
    if backend == "library":
        return backend
    obstacle = _obstacle(device)
    if obstacle and backend == "fused":
        raise UserError(f"backend=fused cannot run on {device}: {obstacle}. Use backend=library.")
    # The Triton kernels have yet to pass on a real GPU, so there they run only when asked for.
    return "fused" if backend == "fused" or device.type == "cpu" else "library"


def uses_numba(device: torch.device, backend: str) -> bool:
    return resolve_backend(backend, device) == "fused" and device.type == "cpu"


def form_of(operation: str, device: torch.device, backend: str, fusable: bool = True) -> Any:
    """The module of that name that runs here: the device's fused one, or else the library's."""
    fused = resolve_backend(backend, device) == "fused" and fusable
    if fused and (device.type == "cpu" or operation in _IN_TRITON):
        return import_module(f"gpubof.ops.{device.type}.{operation}")
    return import_module(f"gpubof.ops.library.{operation}")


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
    form = form_of("representatives", descriptors.device, backend, is_compact(descriptors))
    return form.iks(descriptors, offsets, shuffled(offsets, len(descriptors), seed), limit)


def word_search(words: torch.Tensor, backend: str) -> Search:
    """Prepare once for many searches with descriptors of the words' type."""
    if words.dtype == torch.float32 and uses_numba(words.device, backend):
        return form_of("float_words", words.device, backend).WordSearch(words)
    return form_of("words", words.device, backend, is_compact(words)).WordSearch(words)
