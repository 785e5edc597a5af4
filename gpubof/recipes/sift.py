"""Recipes on dense SIFT."""

from typing import Any

from gpubof.encoding.vlad import VLAD
from gpubof.estimator import BagOfFeatures
from gpubof.features.dense_sift import DenseSIFT
from gpubof.selection.strongest import Strongest
from gpubof.vocabulary.kmeans import Vocabulary


def fast(**options: Any) -> BagOfFeatures:
    """VLAD on the strongest tenth of the points, as `experiment=fast`.

    Parameters
    ----------
    **options
        Any arguments of `BagOfFeatures`, which replace the recipe's own.

    Returns
    -------
    BagOfFeatures
        An unfitted model.

    Examples
    --------
    >>> from gpubof import recipes
    >>> recipes.fast(seed=1).selection.keep
    0.1
    """
    stages: dict[str, Any] = {
        "features": DenseSIFT(overlap=True),
        "selection": Strongest(keep=0.1),
        "encoding": VLAD(neighbours=4),
    }
    return BagOfFeatures(**stages | options)


def accurate(**options: Any) -> BagOfFeatures:
    """VLAD on every point of dense SIFT at several scales, as `experiment=accurate`.

    Parameters
    ----------
    **options
        Any arguments of `BagOfFeatures`, which replace the recipe's own.

    Returns
    -------
    BagOfFeatures
        An unfitted model.

    Examples
    --------
    >>> from gpubof import recipes
    >>> recipes.accurate(device="cpu").vocabulary.size
    512
    """
    stages: dict[str, Any] = {
        "features": DenseSIFT(overlap=True, scales=[1.414, 1.0, 0.707, 0.5, 0.354]),
        "vocabulary": Vocabulary(size=512, samples_per_word=200),
        "encoding": VLAD(pca=80, radii=0.3, neighbours=2),
    }
    return BagOfFeatures(**stages | options)
