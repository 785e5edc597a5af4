from gpubof.features.keypoints import KeypointSIFT
from gpubof.ops.keypoint_sift.geometry import DOG


class DoGSIFT(KeypointSIFT):
    """RootSIFT at the peaks of a difference of Gaussians, bright and dark alike.

    The points are those of Kornia's `MultiResolutionDetector`, on levels √2 apart. Unlike Lowe's,
    they are not interpolated, and those on edges are kept. A point's strength is the absolute
    difference, for grey values of 0 to 255.

    Parameters
    ----------
    upright : bool, default=True
        If false, each point is described along its dominant gradient, and so matches across
        rotation. `Features.orientations` then has its angle. Upright points classify better.
    max_points : int or None, default=500
        Each image keeps this many of its strongest points, the strongest first. None keeps all.
    colour : {"opponent", "chroma", "rgb"}, optional
        Describe the planes of this colour space as `DenseSIFT` does, in 384, 256 or 384 entries.
        The points are still found and oriented on the grey picture.
    prefer_large : bool, default=False
        If true, a point's strength is multiplied by its area relative to the smallest point's.
        Large points survive blur and shrinking, and so serve image search better.

    Notes
    -----
    A descriptor x has unit length, and is stored as min(255, round(512·x)): 128 entries for grey.
    Positions are x, y in pixels, and a scale is half the side of the square described. An image
    under 31 pixels a side has no points.

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", IJCV 60 (2004).
    Arandjelović and Zisserman, "Three things everyone should know to improve object retrieval",
    CVPR 2012, for RootSIFT.
    Van de Sande, Gevers and Snoek, "Evaluating Color Descriptors for Object and Scene Recognition",
    PAMI 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Context, Images
    >>> y, x = np.mgrid[:40, :50]
    >>> blob = (255 * np.exp(-((x - 30) ** 2 + (y - 20) ** 2) / 18)).astype(np.uint8)
    >>> found = DoGSIFT(max_points=1).extract(Images.of([blob]), Context("library"))
    >>> found.positions.round().tolist(), tuple(found.descriptors.shape)
    ([[30.0, 20.0]], (1, 128))
    """

    _detector = DOG
