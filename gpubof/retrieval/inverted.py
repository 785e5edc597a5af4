"""What the encoders of an inverted file share: a large vocabulary, and signatures of residuals."""

import math
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.arrays import require_like
from gpubof.core.errors import UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import offsets_of, upload
from gpubof.core.records import Features
from gpubof.data.batches import Batches
from gpubof.data.sampling import sample_points
from gpubof.encoding.base import Encoder, VectorKind
from gpubof.ops.common.segments import row_blocks
from gpubof.ops.inverted_file import Terms
from gpubof.ops.signatures import residual_signs
from gpubof.retrieval.cells import TwoLevelSearch, learn_cells
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import using_threads
from gpubof.vocabulary.kmeans import Vocabulary

BITS = 128
MOST_WORDS = 1 << 16  # of a vocabulary whose size follows the collection
_WORDS_A_PICTURE = 40
# With fewer points a word, two matching points pull their word between them, and their residuals
# then point in opposite directions.
_FEWEST_POINTS_A_WORD = 16
_MOST_EXHAUSTIVE = 1024  # words. Two levels are no quicker for these
_LEARNING_PROBES = 4
_AXIS_LENGTH = 256  # of the rotation, whose products with uint8 are then exact in float32
_FLOAT_LENGTH = 512  # float descriptors are scaled to about SIFT's length before they are rounded


def words_for(pictures: int) -> int:
    """The vocabulary's size for a collection: the power of two nearest to 40 words a picture."""
    return min(2 ** round(math.log2(_WORDS_A_PICTURE * max(pictures, 1))), MOST_WORDS)


class Assigned(NamedTuple):
    """The N points of a batch, with their words."""

    features: Features
    words: torch.Tensor  # (N, k) int64, nearest first
    rotated: torch.Tensor  # (N, BITS) int32


class Groups(NamedTuple):
    """The points of each picture that share a word, picture after picture."""

    words: torch.Tensor  # (G,)
    rows: torch.Tensor  # the points of all the groups, end to end
    offsets: torch.Tensor  # (G + 1,) into `rows`
    pictures: torch.Tensor  # (n + 1,) into the groups

    @classmethod
    def of(cls, features: Features, words: torch.Tensor) -> "Groups":
        keys, order = (features.owners[:, None] << 32 | words).flatten().sort(stable=True)
        keys, counts = keys.unique_consecutive(return_counts=True)
        firsts = torch.arange(len(features) + 1, device=words.device) << 32
        rows = order // words.shape[1]
        return cls(keys & 0xFFFFFFFF, rows, offsets_of(counts), torch.searchsorted(keys, firsts))


class InvertedEncoder(Encoder):
    """An encoder whose pictures are lists of terms, which an `ImageIndex` files under their words.

    Two pictures score the sum of `weight · table[h]` over their pairs of terms with one word, where
    h bits of the terms' signatures differ, divided by the roots of their scores with themselves.
    """

    signature_columns: ClassVar[int]
    probes: int | None
    cells_: torch.Tensor | None  # the centres of the two-level search, if it is used
    rotation_: torch.Tensor
    pictures_: int  # how many the words were learnt from

    @property
    def kind(self) -> VectorKind:  # type: ignore[override]
        """Raises `UserError`, so that a classifier refuses this encoder before any work is done."""
        raise self._no_vectors()

    @property
    def query_words(self) -> int:
        """How many nearest words a query's point has."""
        return 1

    def table(self) -> np.ndarray:
        """(bits + 1,) int64: what a pair of terms scores, by the number of bits that differ."""
        raise NotImplementedError

    def terms(self, points: Assigned, context: Context) -> Terms:
        """The pictures' terms. The weights count only on the query's side."""
        raise NotImplementedError

    def self_scores(self, terms: Terms) -> torch.Tensor:
        """(n,) int64: each picture's score with itself, before it is normalised."""
        raise NotImplementedError

    def weights_of(self, words: torch.Tensor) -> torch.Tensor:
        """The int64 weight of a query's term of each of these words."""
        return torch.ones_like(words)

    def check(self) -> None:
        checks.integer("probes", self.probes, 1, 64, optional=True)

    def check_learnt(self) -> None:
        words, name = self.vocabulary_.words_, type(self).__name__
        require_tensor(f"{name}.rotation_", self.rotation_, (words.shape[1], BITS))
        if self.cells_ is not None:
            require_tensor(f"{name}.cells_", self.cells_, (None, words.shape[1]), (words.dtype,))

    def length(self, words: int, width: int | None = None) -> int:
        """The number of lists in the inverted file.

        Parameters
        ----------
        words : int
            The vocabulary's size.
        width : int, optional
            Not used.
        """
        return words

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        """Raise `UserError`, since this encoder makes no vectors."""
        raise self._no_vectors()

    def fit(
        self, training: Batches, vocabulary: Vocabulary, context: Context = DEFAULT_CONTEXT
    ) -> Self:
        """Learn the words. Without `vocabulary.size`, their number follows that of the pictures."""
        self.check()
        size = vocabulary.size or words_for(len(training))
        wanted = size * vocabulary.samples_per_word
        sample = sample_points(training, wanted, context).descriptors
        if not len(sample):
            raise UserError(
                "no points were found in any picture, so there are no words to learn. "
                "The pictures may be blank, or under 31 pixels a side"
            )
        if vocabulary.size is None:
            each = min(_FEWEST_POINTS_A_WORD, vocabulary.samples_per_word)
            size = min(size, 2 ** int(math.log2(max(len(sample) / each, 1))))
            context = replace(context, allow_spare_words=True)
        vocabulary.size = size
        self._learn_cells(sample, size, context)
        if (cells := self.cells_) is None:
            return self.adopt(vocabulary.fit(sample, context), training, context)

        def nearest(words: torch.Tensor) -> torch.Tensor:
            return TwoLevelSearch(words, cells, _LEARNING_PROBES, context.backend)(sample, 1)

        return self.adopt(vocabulary.fit(sample, context, nearest), training, context)

    def adopt(self, vocabulary: Vocabulary, training: Batches, context: Context) -> Self:
        """Take a fitted vocabulary, learn all else that goes with it, and return the encoder.

        Parameters
        ----------
        vocabulary : Vocabulary
            Its words lie in the space of the descriptors themselves.
        training : Batches
            Pictures of the collection, with their selected features.
        context : Context
        """
        words = vocabulary.words_
        if "cells_" not in vars(self):
            self._learn_cells(words, len(words), context)
        rotation = _random_axes(words.shape[1], context.seed) * _AXIS_LENGTH
        if words.is_floating_point():
            rotation *= _FLOAT_LENGTH / (float(words.norm(dim=1).mean()) or 1)
        else:
            rotation = rotation.round()
        self.vocabulary_, self.pictures_ = vocabulary, len(training)
        self.rotation_ = upload(rotation.astype(np.float32), words.device)
        return self

    def assign(self, features: Features, k: int, context: Context = DEFAULT_CONTEXT) -> Assigned:
        """Give each point its k nearest words, and its descriptor after the fixed rotation.

        Parameters
        ----------
        features : Features
            N points of n images, like those that the words were learnt from.
        k : int
            It is lowered to the vocabulary's size.
        context : Context, optional
        """
        descriptors, words, cells = features.descriptors, self.vocabulary_.words_, self.cells_
        device, k = descriptors.device, min(k, len(words))
        if not len(descriptors):
            none = torch.empty((0, BITS), dtype=torch.int32, device=device)
            return Assigned(features, none[:, :k].long(), none)
        require_like(descriptors, words.shape[1], words.dtype)
        if cells is None or self.probes is None:
            nearest = self.vocabulary_.nearest(descriptors, k, context)[0]
        else:
            settings = int(self.probes), context.backend
            with context.timer.stage("assign"):
                nearest = self.prepared(
                    (*settings, device),
                    lambda: TwoLevelSearch(words.to(device), cells.to(device), *settings),
                )(descriptors, k)
        return Assigned(features, nearest, self._rotate(descriptors))

    def point_signatures(self, points: Assigned, context: Context) -> torch.Tensor:
        """(N, k) int32: the first 32 signs of each point's residual from each of its words.

        Parameters
        ----------
        points : Assigned
            From `assign`.
        context : Context
        """
        words = points.words
        offsets = torch.arange(words.numel() + 1, device=words.device)
        rows, centres = offsets[:-1] // words.shape[1], self._centres(words.device, 32)
        some = points.rotated[:, :32]
        signs = residual_signs(some, centres, rows, words.flatten(), offsets, context.backend)
        return signs.view(words.shape)

    def _no_vectors(self) -> UserError:
        return UserError(f"{self!r} makes no vectors to classify: it is for an ImageIndex")

    def _learn_cells(self, descriptors: torch.Tensor, words: int, context: Context) -> None:
        exhaustive = self.probes is None or words <= _MOST_EXHAUSTIVE
        self.cells_ = None if exhaustive else learn_cells(descriptors, words, context)

    @full_precision()
    def _rotate(self, descriptors: torch.Tensor) -> torch.Tensor:
        rotation = self.rotation_.to(descriptors.device)
        if descriptors.is_floating_point():  # so that rounding hardly depends on the batch
            rotation = rotation.double()
        rotated = descriptors.new_empty((len(descriptors), BITS), dtype=torch.int32)
        for part in row_blocks(descriptors, BITS):
            rotated[part] = descriptors[part].to(rotation.dtype) @ rotation
        return rotated

    def _centres(self, device: torch.device, bits: int = BITS) -> torch.Tensor:
        """The first entries of the rotated words."""
        words = self.vocabulary_.words_
        return self.prepared(
            (bits, device), lambda: self._rotate(words.to(device))[:, :bits].contiguous()
        )


@using_threads(1)  # the work is small, and a team of threads stalls when cores are shared
def _random_axes(width: int, seed: int) -> np.ndarray:
    """(width, BITS): unit axes that are as nearly orthogonal as their number allows."""
    shape = max(width, BITS), min(width, BITS)
    noise = torch.from_numpy(np.random.default_rng(seed).normal(size=shape))
    axes = torch.linalg.qr(noise)[0].numpy()
    axes = axes if width >= BITS else axes.T
    return axes / np.linalg.norm(axes, axis=0)
