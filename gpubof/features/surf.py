from gpubof.core import checks
from gpubof.core.records import Features, Images
from gpubof.features.keypoints import KeypointExtractor, as_features
from gpubof.ops.surf.filters import DIMENSIONS, UNIT, ZERO
from gpubof.runtime.context import DEFAULT_CONTEXT, Context


class SURF(KeypointExtractor):
    """Speeded-up robust features (Bay, Ess, Tuytelaars and Van Gool, 2008).

    64 `dimensions` are four sums in each of 4 × 4 regions; 128 split each sum by the sign of the
    other wavelet; 256 are the four sums in 8 × 8 regions. Each image keeps its `max_points`
    strongest points (None: all). Unless `upright`, a point is described along its dominant
    gradient. Its strength is the determinant of the box-filter Hessian.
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
        points = self._form("surf", images, context).surf(
            images.pixels, images.sizes, int(self.dimensions), bool(self.upright), self.max_points
        )
        return as_features(points, images, UNIT, ZERO)
