"""A mixture of Gaussians with diagonal covariances, learnt by EM from k-means' clusters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch

from gpubof.encoding.shares import Additions
from gpubof.ops.moments import sum_moments
from gpubof.ops.moments.reference import FAINTEST, powers_of
from gpubof.runtime.precision import full_precision

_LEAST_VARIANCE = 1e-3  # of the sample's, so that no component collapses onto repeated points
_LEAST_POINTS = 1e-3  # keeps a component that loses all its points finite


@dataclass(frozen=True)
class Mixture:
    """Means and variances are of the standardised points (x − centre)/spread.

    Fisher vectors do not depend on that choice, and it keeps float32's digits where they matter.
    """

    centre: torch.Tensor  # (d,)
    spread: torch.Tensor  # (d,)
    priors: torch.Tensor  # (K,)
    means: torch.Tensor  # (K, d)
    variances: torch.Tensor  # (K, d)

    @classmethod
    def fit(cls, points: torch.Tensor, words: torch.Tensor, rounds: int, backend: str) -> Self:
        spread, centre = (v.float() for v in torch.std_mean(points.double(), 0, correction=0))
        spread = spread.clamp(min=1e-3 * float(spread.max()) or 1.0)
        # Narrow and round in the points' own space, these share them out much as k-means did.
        narrow = _LEAST_VARIANCE * spread.square().mean() / spread.square()
        means = (words - centre) / spread
        mixture = cls(centre, spread, torch.ones_like(means[:, 0]), means, narrow.expand_as(means))
        cells = points.new_zeros(len(points), dtype=torch.int64)
        for _ in range(1 + rounds):
            mass, first, second = mixture.split(mixture.moments(points, cells, 1, backend)[0])
            mass = mass.clamp(min=_LEAST_POINTS)
            means = first / mass
            variances = (second / mass - means.square()).clamp_(min=_LEAST_VARIANCE)
            mixture = cls(centre, spread, mass[:, 0] / mass.sum(), means, variances)
        return mixture

    def moments(
        self, points: torch.Tensor, cells: torch.Tensor, cell_count: int, backend: str
    ) -> torch.Tensor:
        """(cells, K, 1 + 2d) sums of 1, x and x² over each cell's points, times the posteriors."""
        mixture = self.centre, self.spread, self._factors()
        return sum_moments(points, *mixture, cells, cell_count, backend)

    def split(self, moments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return moments.tensor_split([1, 1 + len(self.centre)], -1)

    def gradients(self, moments: torch.Tensor) -> torch.Tensor:
        """(cells, K + 2·K·d) Fisher-normalised sums by prior, mean and deviation.

        The order and signs are scikit-image's.
        """
        mass, first, second = self.split(moments)
        centred = first - mass * self.means
        squared = second - (first + centred) * self.means
        priors = self.priors[:, None]
        parts = (
            (mass - mass.sum(1, keepdim=True) * priors) * priors.rsqrt(),
            centred * (priors * self.variances).rsqrt(),
            (mass - squared / self.variances) * (2 * priors).rsqrt(),
        )
        return torch.cat([part.flatten(1) for part in parts], 1)

    def additions(self, points: torch.Tensor) -> Iterator[Additions]:
        """What each point adds to the three parts of `gradients`, but for their positive factors.

        Every point adds to every prior's entry, and so the priors count as one word of K entries.
        """
        powers = powers_of(points, self.centre, self.spread)
        with full_precision():
            logits = powers @ self._factors().T
        posteriors, one_word = logits.softmax(1), logits.new_zeros((len(points), 1)).long()
        yield Additions.of(one_word, (posteriors - self.priors)[:, None])
        # The margin of 1 keeps every pair that `moments` counted, however it rounded.
        rows, components = (logits > logits.amax(1, keepdim=True) - FAINTEST - 1).nonzero().T
        weights = posteriors[rows, components][:, None]
        z = self.split(powers)[1][rows].sub_(self.means[components])
        z *= self.variances.rsqrt()[components]
        yield Additions(rows, components, weights * z)
        yield Additions(rows, components, z.square_().neg_().add_(1).mul_(weights))

    def _factors(self) -> torch.Tensor:
        """(K, 1 + 2d) factors that turn a point's powers into the logits of its posteriors."""
        precisions = self.variances.reciprocal()
        constants = (self.means.square() * precisions + self.variances.log()).sum(1, keepdim=True)
        return torch.cat(
            [self.priors.log()[:, None] - constants / 2, self.means * precisions, -precisions / 2],
            1,
        )
