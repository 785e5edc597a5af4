from typing import Self

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting
from gpubof.core.ragged import shuffled
from gpubof.core.records import Features, Images
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.ops.backends import uses_numba
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection, quota


class Random(Selection):
    """The control: the fraction `keep` of each image's points, at random.

    With `like`, it keeps as many points in each image as that rule would, and `keep` is unused.
    """

    def __init__(self, keep: float = 0.1, like: Selection | None = None) -> None:
        self.keep = keep
        self.like = like

    def check(self) -> None:
        checks.fraction("keep", self.keep)
        if not isinstance(self.like, Selection | None):
            raise BadSetting("like", self.like, "a selection rule, or null")

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        self.forget()
        if self.like is not None:
            self.like_ = clone(self.like).fit(training, context)
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        self.check()
        rule = self.like_ if hasattr(self, "like_") else self.like
        if rule is None:
            wanted = quota(features.counts, self.keep)
        else:
            wanted = rule.select(features, images, context).counts
        if uses_numba(features.device, context.backend):
            from gpubof.ops.point_selection.cpu import shuffle_leaders

            kept = wanted.new_zeros(len(features.descriptors), dtype=torch.bool)
            offsets, seed = features.offsets.contiguous().numpy(), int(context.seed)
            shuffle_leaders(offsets, wanted.numpy(), seed, kept.numpy())
        else:
            order = shuffled(features.offsets, len(features.descriptors), context.seed)
            kept = torch.empty_like(order, dtype=torch.bool)
            kept[order] = features.ranks() < wanted[features.owners]
        return features.keep(kept)
