"""Visual words: k-means, and the nearest words of descriptors."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import pad

from gpubof.core import checks
from gpubof.core.arrays import as_descriptors, require_like
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import indices_of, upload
from gpubof.core.stage import Stage
from gpubof.ops.word_search import word_search
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import using_threads

DEFAULT_WORDS, MAX_WORDS = 1024, 1 << 20
_ROWS_AT_ONCE = PerDevice(1 << 9, 1 << 18)

Nearest = Callable[[torch.Tensor], torch.Tensor]


class Vocabulary(Stage):
    """Visual words: the centres that k-means finds among descriptors.

    The same uint8 descriptors and seed give the same words on every backend and device.

    Parameters
    ----------
    size : int, optional
        The number of words K. The default is the encoder's own, or 1024 without an encoder.
    samples_per_word : int, default 100
        In a pipeline, k-means runs on about this many points a word, drawn evenly from the images.
    iterations : int, default 15
        The rounds of k-means.

    Attributes
    ----------
    words_ : Tensor
        (K, d). The words of uint8 descriptors are rounded to uint8, and others are float32.

    References
    ----------
    Csurka, Dance, Fan, Willamowski and Bray, "Visual Categorization with Bags of Keypoints", 2004.

    Examples
    --------
    >>> descriptors = np.uint8([[0], [2], [200], [204]])
    >>> sorted(Vocabulary(size=2).fit(descriptors).words_.flatten().tolist())
    [1, 202]
    """

    words_: torch.Tensor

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

    def check_learnt(self) -> None:
        require_tensor("Vocabulary.words_", self.words_, (None, None), (torch.uint8, torch.float32))

    def check_descriptors(self, width: int, dtype: torch.dtype) -> None:
        require_tensor("Vocabulary.words_", self.words_, (None, width), (dtype,))

    def fit(
        self, descriptors: Any, context: Context = DEFAULT_CONTEXT, nearest: Nearest | None = None
    ) -> Self:
        """Cluster all of the descriptors, and return the vocabulary.

        Parameters
        ----------
        descriptors : array or Tensor
            (n, d), uint8 or float, with at least `size` different rows.
        context : Context, optional
            Gives the seed and the backend. With `allow_spare_words`, fewer different rows will
            do: they become the first words, and repeat to fill the rest. No rows give zeros.
        nearest : callable, optional
            Given (K, d) words, it returns the (n, 1) indices of the descriptors' nearest ones. It
            replaces the exact search in every round, which makes this approximate k-means.
        """
        self.check()
        descriptors = as_descriptors("descriptors", descriptors)
        descriptors = descriptors.float() if descriptors.is_floating_point() else descriptors
        size, seed = int(self.size or DEFAULT_WORDS), int(context.seed)
        distinct = _distinct_rows(descriptors)
        if len(distinct) < size and not context.allow_spare_words:
            raise UserError(
                f"vocabulary.size={size} is more than the {len(distinct)} distinct descriptors "
                "found in the training images. Use fewer words, or more images or points."
            )
        if not len(distinct):
            words = descriptors.new_zeros((size, descriptors.shape[1])).float()
        elif len(distinct) < size:
            words = descriptors[upload(np.resize(distinct, size), descriptors.device)].float()
        else:
            firsts = np.random.default_rng(seed).choice(distinct, size, replace=False)
            start = descriptors[upload(firsts, descriptors.device)].float()
            words = _cluster(descriptors, start, int(self.iterations), context, nearest)
        self.forget()
        self.words_ = _like(words, descriptors)
        return self

    def nearest(
        self, descriptors: torch.Tensor, k: int = 1, context: Context = DEFAULT_CONTEXT
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Find each descriptor's nearest words. A tie goes to the lowest index.

        Parameters
        ----------
        descriptors : Tensor
            (n, d), of the words' dtype.
        k : int, default 1
            The number of words for each descriptor.
        context : Context, optional
            Gives the backend and the timer.

        Returns
        -------
        indices, squared_distances : Tensor
            (n, k) int64 and float32, nearest first, in the descriptors' stored units.
        """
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
    descriptors: torch.Tensor, centres: torch.Tensor, rounds: int, context: Context,
    nearest: Nearest | None = None,
) -> torch.Tensor:  # fmt: skip
    """Lloyd's algorithm. It gives the centres of `faiss.contrib.clustering.kmeans`."""
    size, device = len(centres), descriptors.device
    generator = np.random.RandomState(int(context.seed))
    generator.permutation(len(descriptors))  # FAISS draws this first, to choose its own start
    # Whole numbers add exactly in any order, and on a CPU torch adds them fastest as float64.
    whole = descriptors.dtype == torch.uint8 and not descriptors.is_cpu
    exact = torch.int64 if whole else torch.float64
    # Every point starts in a spare last cluster.
    sums = torch.zeros((size + 1, descriptors.shape[1]), dtype=exact, device=device)
    before = torch.full((len(descriptors),), size, device=device)
    with context.progress("k-means", rounds, "rounds") as advance:
        for _ in range(rounds):
            now = _like(centres, descriptors)
            found = (
                nearest(now) if nearest else word_search(now, context.backend)(descriptors, 1)[0]
            )
            words = found[:, 0]
            with using_threads(1):  # these steps are too small for a team of threads
                for changed in indices_of(words != before).split(_ROWS_AT_ONCE.on(device)):
                    values = descriptors.index_select(0, changed).to(exact)
                    sums.index_add_(0, words.index_select(0, changed), values)
                    sums.index_add_(0, before.index_select(0, changed), values.neg_())
                counts = words.new_zeros(size).index_add_(0, words, torch.ones_like(words))
                centres = sums[:-1].double() / counts.clamp(min=1)[:, None]
                centres, before = _refill_empty(centres, counts.cpu().numpy(), generator), words
            advance(1)
    return centres


def _refill_empty(
    centres: torch.Tensor, counts: np.ndarray, generator: np.random.RandomState
) -> torch.Tensor:
    """Give each cluster without points half of a large one, by FAISS's rule."""
    if counts.all():
        return centres
    from faiss.contrib.clustering import reassign_centroids

    on_host = centres.cpu().numpy()
    reassign_centroids(counts, on_host, generator)
    return torch.from_numpy(on_host).to(centres.device)
