"""A random control that costs none of the time of the rule that it imitates."""

from typing import Self

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.records import Features, Images
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.data.sources.inputs import Batch
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.iks import IKS
from gpubof.selection.random import Random


class FlatRandom(Selection):
    """A control that keeps the same random fraction of every image's points.

    Parameters
    ----------
    like : Selection, optional
        The rule whose average share of points is kept. None means `IKS()`. It runs only while
        fitting, and its time is not counted as selection.

    Attributes
    ----------
    keep_ : float
        The fraction of all the training images' points that `like` keeps.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Vocabulary
    >>> positions = np.array([[x, 0] for x in range(8)])
    >>> features = Features.of([np.eye(8)], [positions], [(1, 8)])
    >>> rule = FlatRandom(like=Random(keep=0.25))
    >>> model = BagOfFeatures(selection=rule, vocabulary=Vocabulary(2), backend="library")
    >>> model.fit(features).selection_.keep_
    0.25
    """

    keep_: float

    def __init__(self, like: Selection | None = None) -> None:
        self.like = like

    def check(self) -> None:
        if not isinstance(self.like, Selection | None):
            raise BadSetting("like", self.like, "a selection rule, or null for IKS")

    def check_learnt(self) -> None:
        checks.fraction("keep_", self.keep_)

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Fit `like`, and count the training points that it keeps."""
        self.check()
        rule = IKS() if self.like is None else clone(self.like)

        def count(batch: Batch) -> tuple[int, int]:
            kept = rule.select(batch.points, batch.images, context)
            return len(batch.points.descriptors), len(kept.descriptors)

        with context.timer.stage(None):
            rule.fit(training, context)
            found, kept = map(sum, zip(*training.map(count, "counting points"), strict=True))
        if not kept:
            raise UserError(f"{rule} keeps no point of the training images, so gives no fraction")
        self.keep_ = kept / found
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the fraction `keep_` of each image's points, at random."""
        if not hasattr(self, "keep_"):
            raise UserError("FlatRandom learns its fraction from training images: call fit first")
        return Random(self.keep_).select(features, images, context)
