from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.features.keypoints import KeypointExtractor
from gpubof.ops.surf import surf_keypoints
from gpubof.ops.surf.filters import DIMENSIONS, UNIT, ZERO
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class SURF(KeypointExtractor):
    """Speeded-up robust features: sums of Haar wavelets at the peaks of a box-filter Hessian.

    Parameters
    ----------
    dimensions : {64, 128, 256}, default=64
        64 are four sums in each of 4 × 4 regions. 128 split each sum by the sign of the other
        wavelet. 256 are the four sums in 8 × 8 regions.
    upright : bool, default=True
        If false, each point is described along its dominant gradient, and so matches across
        rotation. `Features.orientations` then has its angle. Upright points classify better.
    max_points : int or None, default=500
        Each image keeps this many of its strongest points, the strongest first. None keeps all.

    Notes
    -----
    A descriptor x has unit length, and is stored as 128 + round(127·x). Positions are x, y in
    pixels, and a scale is half the side of the square described. A strength is the Hessian's
    determinant, for grey values of 0 to 255. An image under 15 pixels a side has no points.

    References
    ----------
    Bay, Ess, Tuytelaars and Van Gool, "Speeded-Up Robust Features (SURF)", Computer Vision and
    Image Understanding 110 (2008).

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Context, Images
    >>> y, x = np.mgrid[:40, :50]
    >>> blob = (255 * np.exp(-((x - 30) ** 2 + (y - 20) ** 2) / 18)).astype(np.uint8)
    >>> found = SURF(max_points=1).extract(Images.of([blob]), Context("library"))
    >>> found.positions.round().tolist(), tuple(found.descriptors.shape)
    ([[30.0, 20.0]], (1, 64))
    """

    def __init__(
        self, dimensions: int = 64, upright: bool = True, max_points: int | None = 500
    ) -> None:
        super().__init__(upright, max_points)
        self.dimensions = dimensions

    def check(self) -> None:
        super().check()
        checks.choice("dimensions", self.dimensions, DIMENSIONS)

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        """Find and describe the points of every image, the strongest first."""
        self.check()
        settings = int(self.dimensions), bool(self.upright), self.max_points
        points = surf_keypoints(images.pixels, images.sizes, *settings, context.backend)
        return self._as_features(points, images, UNIT, ZERO)
