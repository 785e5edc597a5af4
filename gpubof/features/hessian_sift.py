from gpubof.features.keypoints import KeypointSIFT
from gpubof.ops.keypoint_sift.geometry import HESSIAN


class HessianSIFT(KeypointSIFT):
    """RootSIFT at Kornia's Hessian keypoints, on five levels √2 apart.

    Each image keeps its `max_points` strongest points (None: all). Unless `upright`, a point is
    described along its dominant gradient. Its strength is the Hessian's determinant.
    """

    _detector = HESSIAN
