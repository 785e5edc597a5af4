from typing import Any

from gpubof.encoding.vlad import VLAD
from gpubof.estimator import BagOfFeatures
from gpubof.features.dense_sift import DenseSIFT
from gpubof.selection.strongest import Strongest
from gpubof.vocabulary.kmeans import Vocabulary


def fast(**options: Any) -> BagOfFeatures:
    """VLAD on the strongest tenth of the points."""
    stages: dict[str, Any] = {
        "features": DenseSIFT(overlap=True),
        "selection": Strongest(keep=0.1),
        "encoding": VLAD(neighbours=4),
    }
    return BagOfFeatures(**stages | options)


def accurate(**options: Any) -> BagOfFeatures:
    """VLAD on every point of dense SIFT at several scales."""
    stages: dict[str, Any] = {
        "features": DenseSIFT(overlap=True, scales=[1.414, 1.0, 0.707, 0.5, 0.354]),
        "vocabulary": Vocabulary(size=512, samples_per_word=200),
        "encoding": VLAD(pca=80, radii=0.3, neighbours=2),
    }
    return BagOfFeatures(**stages | options)
