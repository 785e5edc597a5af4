from typing import Self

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
    """A control: one fraction of every image's points, at random.

    The fraction, `keep_`, is what the rule `like` keeps of all the training images' points. None
    means `IKS()`. That rule runs only while fitting, and its time is not counted as selection.
    """

    def __init__(self, like: Selection | None = None) -> None:
        self.like = like

    def check(self) -> None:
        if not isinstance(self.like, Selection | None):
            raise BadSetting("like", self.like, "a selection rule, or null for IKS")

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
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
        if not hasattr(self, "keep_"):
            raise UserError("FlatRandom learns its fraction from training images: call fit first")
        return Random(self.keep_).select(features, images, context)
