"""The `library` backend's nearest word on a GPU, by FAISS's exhaustive search."""

from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gpubof.ops.common.distances import FLOAT_WIDTH
from gpubof.ops.word_search import reference
from gpubof.runtime.threads import slices

_ROWS = 1 << 21  # descriptors that are converted to float32 together
_SCRATCH_BYTES = 1 << 29  # FAISS would otherwise hold 1.5 GiB of the GPU


class FaissSearch:
    """Finds the nearest of fixed uint8 words. The self-check decides whether it is used."""

    def __init__(self, words: torch.Tensor) -> None:
        self._words, self._reference = _centred(words), reference.WordSearch(words)

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        faiss: Any = import_module("faiss")  # its stubs leave out some GPU functions
        # FAISS lists equally near words in no fixed order, and rounds the scores of wider words.
        if k > 1 or descriptors.shape[1] > FLOAT_WIDTH:
            return self._reference(descriptors, k)
        device = descriptors.device
        indices = torch.empty((len(descriptors), 1), dtype=torch.int64, device=device)
        distances = torch.empty_like(indices, dtype=torch.float32)
        resources, stream = _resources(device), torch.cuda.current_stream(device).cuda_stream
        resources.setDefaultStream(device.index, faiss.cast_integer_to_cudastream_t(stream))
        for part in slices(len(descriptors), _ROWS):
            queries = _centred(descriptors[part])
            faiss.knn_gpu(
                resources, _address(queries), _address(self._words), 1,
                _address(distances[part]), _address(indices[part]), device=device.index,
            )  # fmt: skip
        return indices, distances


def _centred(vectors: torch.Tensor) -> torch.Tensor:
    """Less 128, so that every sum stays within float32's whole numbers."""
    return vectors.float().contiguous().sub_(128)


class _DeviceArray(np.ndarray):
    """An array whose memory is the GPU's. Reading it would crash, so it does not print."""

    def __repr__(self) -> str:
        return f"<{self.shape} {self.dtype} on a GPU>"

    __str__ = __repr__


def _address(tensor: torch.Tensor) -> np.ndarray:
    """A contiguous tensor's own memory, as the NumPy array that `knn_gpu` insists on.

    FAISS reads only the array's shape and address, and finds out itself where that address is.
    """
    interface = {
        "version": 3,
        "shape": tuple(tensor.shape),
        "typestr": "<f4" if tensor.dtype == torch.float32 else "<i8",
        "data": (tensor.data_ptr(), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(_DeviceArray)


@cache
def _resources(device: torch.device) -> Any:
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    resources.setPinnedMemory(0)
    return resources
