"""Fisher vectors."""

from collections.abc import Sequence

import torch

from gpubof.core import checks
from gpubof.core.arrays import require_like
from gpubof.core.learnt import require_tensor
from gpubof.core.records import Features
from gpubof.encoding.base import VectorKind
from gpubof.encoding.mixture import Mixture
from gpubof.encoding.projected import ProjectedEncoder
from gpubof.encoding.shares import divide
from gpubof.ops.pooling.pyramid import Pyramid
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class Fisher(ProjectedEncoder):
    """Fisher vectors on a diagonal Gaussian mixture that is grown from the words.

    A cell holds the gradients by all priors, means and deviations, over the image's number of
    points: K·(1 + 2d) entries, for K words (128 by default) of d entries. The classifier's
    Hellinger map makes them improved Fisher vectors.

    Parameters
    ----------
    levels : int, default 0
        The pyramid has levels 0 to `levels`, at most 6, and level l has 2^l × 2^l cells.
    weights : sequence of float, optional
        One factor for each level. The default is 1/2^(levels − l).
    pca : int or None, default 64
        The number of principal axes that descriptors are projected on; None keeps their own axes.
    whiten : float, default 0.5
        How far the axes' variances are evened out, from 0 to 1.
    positions : float, default 1.5
        The weight, from 0 to 8, of each point's appended place in its image.
    radii : float, default 0.0
        The weight, from 0 to 1, of each point's appended log₂ radius.
    iterations : int, default 20
        The rounds of expectation-maximisation.

    References
    ----------
    Perronnin, Sánchez and Mensink, "Improving the Fisher Kernel for Large-Scale Image
    Classification", ECCV 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (2, 48, 48), np.uint8)
    >>> model = BagOfFeatures(vocabulary=Vocabulary(4), encoding=Fisher(pca=16))
    >>> model.fit_transform(images).shape
    (2, 148)
    """

    kind = VectorKind("hellinger", non_negative=False)
    default_words = 128
    mixture_: dict[str, torch.Tensor]

    def __init__(
        self,
        levels: int = 0,
        weights: Sequence[float] | None = None,
        pca: int | None = 64,
        whiten: float = 0.5,
        positions: float = 1.5,
        radii: float = 0.0,
        iterations: int = 20,
    ) -> None:
        self.levels = levels
        self.weights = weights
        self.pca = pca
        self.whiten = whiten
        self.positions = positions
        self.radii = radii
        self.iterations = iterations

    def check(self) -> None:
        super().check()
        checks.integer("iterations", self.iterations, 0)

    def check_learnt(self) -> None:
        super().check_learnt()
        mixture, (words, width) = Mixture(**self.mixture_), self.vocabulary_.words_.shape
        shapes = {"centre": [width], "spread": [width], "priors": [words]}
        for name, value in self.mixture_.items():
            require_tensor(f"the mixture's {name}", value, shapes.get(name, [words, width]))
        if (
            min(float(one.min()) for one in (mixture.spread, mixture.priors, mixture.variances))
            <= 0
        ):
            raise ValueError("the mixture's spread, priors and variances must be above 0")

    def length(self, words: int, width: int | None = None) -> int:
        return Pyramid(self.levels).cell_count * words * (1 + 2 * (width or self._narrowest()))

    def _learn(self, points: Features, context: Context) -> None:
        words, rounds = self.vocabulary_.words_, int(self.iterations)
        sample = points.descriptors if len(points.descriptors) else words  # as for grey in colour
        self.mixture_ = vars(Mixture.fit(sample, words, rounds, context.backend))

    def encode(self, features: Features, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        pyramid, mixture = Pyramid(self.levels, self.weights), self._mixture(features.device)
        points = self.project(features, context).descriptors
        require_like(points, self.vocabulary_.words_.shape[1], self.vocabulary_.words_.dtype)
        cells, cell_count = pyramid.finest_cells(features), len(features) * pyramid.side**2
        with context.timer.stage("assign"):
            moments = mixture.moments(points, cells, cell_count, context.backend)
        vectors = pyramid.assemble(mixture.gradients(moments)).flatten(1)
        return vectors.div_(features.counts.clamp(min=1)[:, None])

    def shares(
        self, features: Features, terms: torch.Tensor, context: Context = DEFAULT_CONTEXT
    ) -> torch.Tensor:
        mixture = self._mixture(features.device)
        cells = terms.reshape(len(features), Pyramid(self.levels).cell_count, -1)
        parts = cells.split([len(mixture.priors), *[mixture.means.numel()] * 2], 2)
        additions = mixture.additions(self.project(features, context).descriptors)
        pairs = zip(parts, additions, strict=True)
        return torch.stack([divide(*pair, features, self.levels) for pair in pairs]).sum(0)

    def _mixture(self, device: torch.device) -> Mixture:
        return Mixture(**{key: part.to(device) for key, part in self.mixture_.items()})
