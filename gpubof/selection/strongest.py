from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.blocks import best_of_blocks


class Strongest(Selection):
    """The fraction `keep` of each image's points: the strongest of each of as many blocks."""

    def __init__(self, keep: float = 0.1) -> None:
        self.keep = keep

    def check(self) -> None:
        checks.fraction("keep", self.keep)

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        self.check()
        return best_of_blocks(features, features.strengths, self.keep, context.backend)
