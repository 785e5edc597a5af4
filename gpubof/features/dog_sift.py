from gpubof.features.keypoints import KeypointSIFT
from gpubof.ops.keypoint_sift.geometry import DOG


class DoGSIFT(KeypointSIFT):
    """RootSIFT at Kornia's difference-of-Gaussians keypoints, bright and dark alike.

    Each image keeps its `max_points` strongest points (None: all). Unless `upright`, a point is
    described along its dominant gradient. Its strength is the size of the difference.
    """

    _detector = DOG
