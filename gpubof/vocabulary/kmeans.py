"""Visual words: FAISS's k-means, and the nearest words of descriptors."""

import io
from contextlib import redirect_stdout
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import pad

from gpubof.core import checks
from gpubof.core.arrays import as_descriptors, require_like
from gpubof.core.errors import UserError
from gpubof.core.stage import Stage
from gpubof.ops.backends import word_search
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import using_threads

DEFAULT_WORDS, MAX_WORDS = 1024, 1 << 20
_ROWS_AT_ONCE = PerDevice(1 << 9, 1 << 15)


class Vocabulary(Stage):
    """`size` words, from `iterations` rounds of k-means on about `samples_per_word` points each.

    A size of None leaves the choice to the encoder. The words of uint8 descriptors are uint8.
    """

    def __init__(
        self, size: int | None = None, samples_per_word: int = 100, iterations: int = 15
    ) -> None:
        self.size = size
        self.samples_per_word = samples_per_word
        self.iterations = iterations

    def check(self) -> None:
        checks.integer("size", self.size, 1, MAX_WORDS, optional=True)
        checks.integer("samples_per_word", self.samples_per_word, 1, 10**9)
        checks.integer("iterations", self.iterations, 1)

    def fit(self, descriptors: Any, context: Context = DEFAULT_CONTEXT) -> Self:
        """Cluster all of the (n, d) descriptors."""
        self.check()
        descriptors = as_descriptors("descriptors", descriptors)
        descriptors = descriptors.float() if descriptors.is_floating_point() else descriptors
        size, seed = int(self.size or DEFAULT_WORDS), int(context.seed)
        distinct = _distinct_rows(descriptors)
        if len(distinct) < size:
            raise UserError(
                f"vocabulary.size={size} is more than the {len(distinct)} distinct descriptors "
                "found in the training images. Use fewer words, or more images or points."
            )
        firsts = np.random.default_rng(seed).choice(distinct, size, replace=False)
        words = _cluster(descriptors, firsts, int(self.iterations), seed, context.backend)
        self.forget()
        self.words_ = _like(words, descriptors)
        return self

    def nearest(
        self, descriptors: torch.Tensor, k: int = 1, context: Context = DEFAULT_CONTEXT
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The (n, k) indices and squared distances of the nearest words, nearest first."""
        words = self.words_
        require_like(descriptors, words.shape[1], words.dtype)
        checks.integer("k", k, 1, len(words))
        with context.timer.stage("assign"):
            device, backend = descriptors.device, context.backend
            search = self.prepared(
                (backend, device), lambda: word_search(words.to(device), backend)
            )
            return search(descriptors, int(k))


def _like(centres: torch.Tensor, descriptors: torch.Tensor) -> torch.Tensor:
    if descriptors.dtype == torch.uint8:
        return centres.round().clamp(0, 255).to(torch.uint8)
    return centres.float()


@using_threads(1)
def _distinct_rows(descriptors: torch.Tensor) -> np.ndarray:
    """The first index of every different row, told apart by a 64-bit hash of its bits."""
    padded = pad(descriptors, (0, -descriptors.shape[1] % 4)).contiguous()
    bits = (padded + 0).view(torch.int32)  # adding turns −0 into 0
    factors = np.random.default_rng(0).integers(-(2**63), 2**63, bits.shape[1])
    weights = torch.from_numpy(factors | 1).to(bits.device)
    parts = bits.split(_ROWS_AT_ONCE.on(bits.device))
    hashes = torch.cat([(part * weights).sum(1) for part in parts])
    return np.sort(np.unique(hashes.cpu().numpy(), return_index=True)[1])


def _cluster(
    descriptors: torch.Tensor, firsts: np.ndarray, rounds: int, seed: int, backend: str
) -> torch.Tensor:
    from faiss.contrib.clustering import kmeans  # FAISS brings an OpenMP runtime of its own

    start = descriptors[torch.from_numpy(firsts)].float()
    data = _Assigner(descriptors, start, backend)
    # It prints even when told not to, and its steps between searches are too small for threads.
    with redirect_stdout(io.StringIO()), using_threads(1):
        return kmeans(len(start), data, rounds, seed, verbose=False)


class _Assigner:
    """The data object of FAISS's k-means loop, on our nearest-word operation and device."""

    def __init__(self, descriptors: torch.Tensor, start: torch.Tensor, backend: str) -> None:
        self.descriptors = descriptors
        self.start = start
        self.backend = backend
        self.threads = torch.get_num_threads()
        # Every point starts in a spare last cluster.
        self.words = torch.full((len(descriptors),), len(start), device=descriptors.device)
        self.sums = start.new_zeros((len(start) + 1, start.shape[1]), dtype=torch.float64)

    def count(self) -> int:
        return len(self.descriptors)

    def dim(self) -> int:
        return self.descriptors.shape[1]

    def get_subset(self, indices: np.ndarray) -> torch.Tensor:
        return self.start  # FAISS's own choice could hold one descriptor twice

    def assign_to(self, centres: torch.Tensor) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        search = word_search(_like(centres, self.descriptors), self.backend)
        with using_threads(self.threads):
            nearest, distances = search(self.descriptors, 1)
        # Few points change their word, so only those are moved. Whole numbers add exactly in
        # float64, so no order of adding changes a word.
        words = nearest[:, 0]
        for moved in (words != self.words).nonzero()[:, 0].split(_ROWS_AT_ONCE.on(words.device)):
            values = self.descriptors.index_select(0, moved).double()
            self.sums.index_add_(0, words.index_select(0, moved), values)
            self.sums.index_add_(0, self.words.index_select(0, moved), values.neg_())
        self.words = words
        return words.cpu().numpy(), distances, self.sums[:-1]
