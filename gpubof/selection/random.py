"""Random selection, the control for the other rules."""

from typing import Self

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.core.ragged import shuffled
from gpubof.core.records import Features, Images
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection, leading_points, quota


class Random(Selection):
    """A control that keeps a random fraction of each image's points.

    The choice depends only on the seed and on the image's number of points.

    Parameters
    ----------
    keep : float, default 0.1
        The fraction to keep, in (0, 1]. It is rounded down, but to no fewer than one point.
    like : Selection, optional
        If given, each image keeps as many points as this rule would keep, and `keep` is unused.

    Attributes
    ----------
    like_ : Selection
        A fitted copy of `like`, if there is one.

    Examples
    --------
    >>> import numpy as np
    >>> positions = np.array([[x, 0] for x in range(8)])
    >>> features = Features.of([np.eye(8)], [positions], [(1, 8)])
    >>> Random(keep=0.25).select(features).counts.tolist()
    [2]
    """

    like_: Selection

    def __init__(self, keep: float = 0.1, like: Selection | None = None) -> None:
        self.keep = keep
        self.like = like

    def check(self) -> None:
        checks.fraction("keep", self.keep)
        if not isinstance(self.like, Selection | None):
            raise BadSetting("like", self.like, "a selection rule, or null")

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Fit `like`, if there is one."""
        self.forget()
        if self.like is not None:
            self.like_ = clone(self.like).fit(training, context)
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the first points of a seeded shuffle of each image."""
        self.check()
        rule = self.like_ if hasattr(self, "like_") else self.like
        if rule is None:
            wanted = quota(features.counts, self.keep)
        else:
            wanted = rule.select(features, images, context).counts.minimum(features.counts)
        order = shuffled(features.offsets, len(features.descriptors), context.seed)
        firsts = order[leading_points(features, wanted)[0]]
        return features.keep(torch.zeros_like(order, dtype=torch.bool).index_fill_(0, firsts, True))
