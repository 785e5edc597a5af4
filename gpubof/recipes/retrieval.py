"""Recipes for image search."""

from typing import Any

from gpubof.channel import Channel
from gpubof.encoding.vlad import VLAD
from gpubof.features.dense_sift import DenseSIFT
from gpubof.features.dog_sift import DoGSIFT
from gpubof.features.local_colour import LocalColour
from gpubof.retrieval.asmk import ASMK
from gpubof.retrieval.index import ImageIndex
from gpubof.vocabulary.kmeans import Vocabulary


def retrieval_accurate(**options: Any) -> ImageIndex:
    """Search by four channels of equal weight, as `experiment=retrieval_accurate`.

    Two are ASMK, on grey and on opponent-colour SIFT at keypoints. Two are VLAD, on dense
    opponent-colour SIFT and on local colour, which find scenes that have few distinctive points.

    Parameters
    ----------
    **options
        Any arguments of `ImageIndex`, which replace the recipe's own.

    Returns
    -------
    ImageIndex
        An unfitted index.

    Examples
    --------
    >>> from gpubof import recipes
    >>> len(recipes.retrieval_accurate(verify=100).channels)
    4
    """
    keypoints = [
        Channel(
            DoGSIFT(upright=False, max_points=2000, colour=colour, prefer_large=True),
            vocabulary=Vocabulary(samples_per_word=24, iterations=4),
            encoding=ASMK(),
        )
        for colour in (None, "opponent")
    ]
    dense = Channel(
        DenseSIFT(step=8, overlap=True, scales=[1.0, 0.5, 0.25], colour="opponent"),
        encoding=VLAD(pca=96, positions=0.0),
    )
    local = Channel(LocalColour(step=8), encoding=VLAD(pca=48, positions=0.0))
    settings: dict[str, Any] = {"channels": [*keypoints, dense, local]}
    return ImageIndex(**settings | options)
