from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.ops.iterative_selection import select_batch
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection


class IKS(Selection):
    """Iterative Keypoint Selection (Ranathunga and Ramanan).

    While an image has points left, keep a random one and drop those whose descriptors lie within
    `threshold` of its own. The threshold is a distance between unit-length descriptors.
    """

    def __init__(self, threshold: float = 0.6) -> None:
        self.threshold = threshold

    def check(self) -> None:
        checks.non_negative("threshold", self.threshold)

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        self.check()
        threshold = float(self.threshold) * features.unit
        return features.keep(
            select_batch(
                features.descriptors, features.offsets, threshold, context.seed, context.backend
            )
        )
