"""Iterative Keypoint Selection."""

from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.ops.iterative_selection import select_batch
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.selection.base import Selection


class IKS(Selection):
    """Iterative Keypoint Selection, which keeps one point of each group of similar descriptors.

    While an image has points left, keep a random one and drop those whose descriptors lie within
    `threshold` of its own. Plain images keep few points, and busy ones many.

    Parameters
    ----------
    threshold : float, default 0.6
        A Euclidean distance between unit-length descriptors. 0 keeps one of each distinct
        descriptor.

    References
    ----------
    Ranathunga and Ramanan, "An Improved Approach of Iterative Keypoint Selection with Spatial
    Pyramid Matching for Visual Object Classification".

    Examples
    --------
    >>> import numpy as np
    >>> descriptors = np.array([[1.0, 0.0], [0.96, 0.28], [0.0, 1.0]])
    >>> features = Features.of([descriptors], [np.zeros((3, 2))], [(1, 1)])
    >>> IKS(threshold=0.5).select(features, context=Context("library")).counts.tolist()
    [2]
    """

    def __init__(self, threshold: float = 0.6) -> None:
        self.threshold = threshold

    def check(self) -> None:
        checks.non_negative("threshold", self.threshold)

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep each image's representative points, in an order drawn from the context's seed."""
        self.check()
        threshold = float(self.threshold) * features.unit
        return features.keep(
            select_batch(
                features.descriptors, features.offsets, threshold, context.seed, context.backend
            )
        )
