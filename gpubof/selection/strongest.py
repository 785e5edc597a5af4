"""Selection by the extractor's own measure of strength."""

from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection
from gpubof.selection.blocks import best_of_blocks


class Strongest(Selection):
    """Keep the strongest point of each block of an image, so that the points stay spread out.

    The bounding box of an image's points is cut into as many nearly square blocks as points are
    wanted. Where blocks are empty, the strongest of the other points take their places. A tie goes
    to the earlier point.

    Parameters
    ----------
    keep : float, default 0.1
        The fraction to keep, in (0, 1]. It is rounded down, but to no fewer than one point.

    Examples
    --------
    >>> import numpy as np
    >>> positions = np.array([[x, 0] for x in range(4)])
    >>> features = Features.of([np.eye(4)], [positions], [(1, 4)], strengths=[[1, 2, 9, 8]])
    >>> Strongest(keep=0.5).select(features, context=Context("library")).strengths.tolist()
    [2.0, 9.0]
    """

    def __init__(self, keep: float = 0.1) -> None:
        self.keep = keep

    def check(self) -> None:
        checks.fraction("keep", self.keep)

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the point with the highest `features.strengths` in each block."""
        self.check()
        return best_of_blocks(features, features.strengths, self.keep, context.backend)
