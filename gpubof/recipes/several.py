"""The recipe that chooses among several channels for itself."""

from typing import Any

from gpubof.channel import STAGES, Channel
from gpubof.core.stage import clone
from gpubof.encoding.fisher import Fisher
from gpubof.encoding.vlad import VLAD
from gpubof.estimator import BagOfFeatures
from gpubof.features.dense_sift import DenseSIFT
from gpubof.features.local_colour import LocalColour
from gpubof.tuning.tuner import Tuner
from gpubof.vocabulary.kmeans import Vocabulary


def tuned(**options: Any) -> BagOfFeatures:
    """Six channels of shape, texture and colour with a `Tuner`, as `experiment=tuned`.

    Parameters
    ----------
    **options
        Any arguments of `BagOfFeatures`, which replace the recipe's own. `selection`, `vocabulary`
        and `encoding` go to every channel, and `features` replaces the channels.

    Returns
    -------
    BagOfFeatures
        An unfitted model. After `fit`, its `chosen_` says what was chosen.

    Examples
    --------
    >>> from gpubof import recipes
    >>> [channel.weight for channel in recipes.tuned().channels]
    [1.0, 1.0, 0.5, 0.5, 0.5, 0.5]
    """
    if "features" not in options and "channels" not in options:
        shared = {name: options.pop(name) for name in STAGES if name in options}
        options["channels"] = [one.set_params(**clone(shared)) for one in _channels()]
    options.setdefault("tuner", Tuner())
    return BagOfFeatures(**options)


def _channels() -> list[Channel]:
    octaves, half_octaves = [1.0, 0.5, 0.25], [1.0, 0.707, 0.5, 0.354]

    def vlad(words: int, **settings: Any) -> dict[str, Any]:
        encoder = VLAD(radii=0.3, neighbours=2, **settings)
        return {"vocabulary": Vocabulary(words, iterations=10), "encoding": encoder}

    def fisher(**settings: Any) -> dict[str, Any]:
        encoder = Fisher(positions=0.0, radii=0.3, iterations=10, **settings)
        return {"vocabulary": Vocabulary(128, 200, iterations=10), "encoding": encoder}

    outline = DenseSIFT(overlap=True, scales=half_octaves, invariance="polarity")
    shape = DenseSIFT(cell=6, overlap=True, scales=half_octaves)
    texture = DenseSIFT(cell=3, overlap=True, scales=octaves, invariance="rotation")
    chroma = DenseSIFT(step=6, overlap=True, scales=[1.0, 0.5], colour="chroma")
    return [
        Channel(shape, **vlad(512)),
        Channel(outline, **vlad(512, pca=48)),
        Channel(texture, **fisher(), weight=0.5),
        Channel(LocalColour(), **vlad(512, pca=32, whiten=1.0, intra=0.5), weight=0.5),
        Channel(LocalColour(cell=2), **fisher(pca=48), weight=0.5),
        Channel(chroma, **vlad(256, intra=0.5), weight=0.5),
    ]
