"""The cosine of tf-idf vectors, as votes in an inverted file."""

from typing import Self

import numpy as np
import torch

from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import offsets_of, owners_of, upload
from gpubof.data.batches import Batches
from gpubof.data.sources.base import Batch
from gpubof.ops.inverted_file import Terms
from gpubof.retrieval.inverted import Assigned, Groups, InvertedEncoder
from gpubof.runtime.context import Context
from gpubof.vocabulary.kmeans import Vocabulary

_UNIT = 1 << 16  # of the squared weights, which are whole numbers so that they add exactly


class TfIdf(InvertedEncoder):
    """The textbook baseline for an `ImageIndex`: the cosine of two pictures' weighted word counts.

    A word's weight is ln(n / m), where m of the n pictures that teach the words have it. Like the
    words, the weights stay fixed as the index grows. A word that no picture had counts as if one
    had.

    Parameters
    ----------
    probes : int or None, default 8
        As for `ASMK`.

    Attributes
    ----------
    idf_ : Tensor
        (K,) float32, the weight of each word.

    References
    ----------
    Sivic and Zisserman, "Video Google: A Text Retrieval Approach to Object Matching in Videos",
    ICCV 2003.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import ImageIndex
    >>> images = np.random.default_rng(0).integers(0, 256, (12, 40, 40), np.uint8)
    >>> index = ImageIndex(encoding=TfIdf(), verify=0, expand=0).fit(images)
    >>> ids, scores = index.search(images[2], k=1)
    >>> ids.item(), round(scores.item(), 4)
    (2, 1.0)
    """

    signature_columns = 0
    idf_: torch.Tensor

    def __init__(self, probes: int | None = 8) -> None:
        self.probes = probes

    def check_learnt(self) -> None:
        super().check_learnt()
        require_tensor("TfIdf.idf_", self.idf_, (len(self.vocabulary_.words_),))

    def adopt(self, vocabulary: Vocabulary, training: Batches, context: Context) -> Self:
        super().adopt(vocabulary, training, context)

        def words_of(batch: Batch) -> tuple[int, np.ndarray]:
            groups = Groups.of(batch.points, self.assign(batch.points, 1, context).words)
            return len(batch), groups.words.numpy(force=True)

        pictures, having = 0, np.zeros(len(vocabulary.words_))
        for count, words in training.map(words_of, "weighing words"):
            pictures += count
            having += np.bincount(words, minlength=len(having))
        idf = np.log(max(pictures, 1) / having.clip(1))
        self.idf_ = upload(idf.astype(np.float32), vocabulary.words_.device)
        return self

    def table(self) -> np.ndarray:
        return np.ones(1, np.int64)

    def weights_of(self, words: torch.Tensor) -> torch.Tensor:
        return (self.idf_.to(words.device)[words].square() * _UNIT).round().long()

    def terms(self, points: Assigned, context: Context) -> Terms:
        # Every point is a term, so a word's pairs of terms number the product of its two counts.
        words = (points.features.owners << 32 | points.words[:, 0]).sort().values & 0xFFFFFFFF
        none = words.new_empty((len(words), 0))
        return Terms(words, none, self.weights_of(words), points.features.offsets)

    def self_scores(self, terms: Terms) -> torch.Tensor:
        keys = owners_of(terms.offsets, len(terms.words)) << 32 | terms.words
        repeats = torch.searchsorted(keys, keys, right=True) - torch.searchsorted(keys, keys)
        return offsets_of(terms.weights * repeats)[terms.offsets].diff()
