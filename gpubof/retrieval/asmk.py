"""The binarised aggregated selective match kernel."""

import numpy as np
import torch

from gpubof.core import checks
from gpubof.ops.inverted_file import Terms
from gpubof.ops.signatures import residual_signs
from gpubof.retrieval.inverted import BITS, Assigned, Groups, InvertedEncoder
from gpubof.runtime.context import Context

_UNIT = 1 << 20  # what two equal signatures score. Whole numbers add exactly in any order


class ASMK(InvertedEncoder):
    """The binarised aggregated selective match kernel, the default encoder of an `ImageIndex`.

    For each of its words, a picture keeps 128 signs: those of the sum of its points' residuals,
    after a fixed random rotation. Two pictures score the sum of max(0, u)^selectivity over their
    shared words, where u is the agreement of the signs from −1 to 1. The sum is divided by the root
    of each picture's number of words.

    Parameters
    ----------
    neighbours : int, default 3
        A query's point belongs to this many nearest words, at most 16. A stored point has one.
    selectivity : float, default 3.0
        The power, from 1 to 8, by which weak agreements are suppressed.
    probes : int or None, default 8
        A vocabulary of over 1,024 words is grouped into cells, and a point looks for its words in
        this many, at most 64. None compares it with every word.

    References
    ----------
    Tolias, Avrithis and Jégou, "To aggregate or not to aggregate: selective match kernels for image
    search", ICCV 2013.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import ImageIndex
    >>> images = np.random.default_rng(0).integers(0, 256, (4, 64, 64), np.uint8)
    >>> index = ImageIndex(encoding=ASMK(neighbours=1), verify=0, expand=0).fit(images)
    >>> ids, scores = index.search(images[2], k=1)
    >>> ids.item(), round(scores.item(), 4)
    (2, 1.0)
    """

    signature_columns = BITS // 64

    def __init__(self, neighbours: int = 3, selectivity: float = 3.0, probes: int | None = 8):
        self.neighbours = neighbours
        self.selectivity = selectivity
        self.probes = probes

    def check(self) -> None:
        super().check()
        checks.integer("neighbours", self.neighbours, 1, 16)
        checks.between("selectivity", self.selectivity, 1, 8)

    @property
    def query_words(self) -> int:
        return int(self.neighbours)

    def table(self) -> np.ndarray:
        agreement = np.linspace(1, -1, BITS + 1).clip(0)
        return (agreement**self.selectivity * _UNIT).round().astype(np.int64)

    def terms(self, points: Assigned, context: Context) -> Terms:
        words, rows, offsets, pictures = Groups.of(points.features, points.words)
        centres = self._centres(words.device)
        signs = residual_signs(points.rotated, centres, rows, words, offsets, context.backend)
        signatures = signs.view(-1).view(torch.int64).view(-1, self.signature_columns)
        return Terms(words, signatures, self.weights_of(words), pictures)

    def self_scores(self, terms: Terms) -> torch.Tensor:
        return terms.offsets.diff() * _UNIT
