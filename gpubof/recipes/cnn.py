"""The recipe on a pretrained network."""

from typing import Any

from gpubof.encoding.vlad import VLAD
from gpubof.estimator import BagOfFeatures
from gpubof.features.cnn import CNN
from gpubof.vocabulary.kmeans import Vocabulary


def cnn(**options: Any) -> BagOfFeatures:
    """VLAD on the cells of DINOv2's last feature map, as `experiment=cnn`.

    It needs the `cnn` extra, and downloads the network when it is first fitted.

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
    >>> recipes.cnn().features.model
    'facebook/dinov2-small'
    """
    stages: dict[str, Any] = {
        "features": CNN(),
        "vocabulary": Vocabulary(size=32, samples_per_word=1000),
        "encoding": VLAD(pca=None, positions=0.0),
    }
    return BagOfFeatures(**stages | options)
