"""Selection by a saliency map."""

from typing import Self

import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.records import Features, Images
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.ops.point_selection import in_salient_area
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.saliency.base import SaliencyModel
from gpubof.saliency.itti_koch import IttiKoch
from gpubof.saliency.pca import TwoStepPCA
from gpubof.selection.base import Selection, quota

MODELS: dict[str, type[SaliencyModel]] = {"pca": TwoStepPCA, "itti_koch": IttiKoch}


class Saliency(Selection):
    """Keep the points that lie in the most salient part of each image's area.

    Pixels that tie with the least salient of that part belong to it, so a flat map keeps every
    point. The rule needs pixels, and refuses ready-made features.

    Parameters
    ----------
    model : {"pca", "itti_koch"} or SaliencyModel, default "pca"
        The names stand for `TwoStepPCA()` and `IttiKoch()`.
    keep : float, default 0.5
        The fraction of the area, in (0, 1]. The share of points may be larger or smaller.

    Attributes
    ----------
    model_ : SaliencyModel
        A fitted copy of the model.

    References
    ----------
    Nakamoto and Toriu (2011).

    Examples
    --------
    >>> import numpy as np
    >>> grey = np.zeros((64, 64), np.uint8)
    >>> grey[12:20, 44:52] = 255
    >>> features = Features.of([np.eye(2)], [np.array([[48, 16], [16, 48]])], [grey.shape])
    >>> rule = Saliency("itti_koch", keep=0.1)
    >>> rule.select(features, Images.of([grey]), Context(backend="library")).positions.tolist()
    [[48.0, 16.0]]
    """

    model_: SaliencyModel

    def __init__(self, model: str | SaliencyModel = "pca", keep: float = 0.5) -> None:
        self.model = model
        self.keep = keep

    @property
    def needs_colour(self) -> bool:
        return not isinstance(self.model, SaliencyModel) or self.model.needs_colour

    def check(self) -> None:
        if not (isinstance(self.model, SaliencyModel) or self.model in list(MODELS)):
            raise BadSetting("model", self.model, f"{', '.join(MODELS)} or a SaliencyModel")
        checks.fraction("keep", self.keep)

    def check_learnt(self) -> None:
        if type(self.model_) is not type(self._given_model()):
            raise ValueError(f"Saliency.model_ is not a fitted {self.model}")

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        """Fit the saliency model on the training images."""
        self.check()
        self.model_ = clone(self._given_model()).fit(training, context)
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
    ) -> Features:
        """Keep the points whose nearest pixel is salient. `images` is required."""
        self.check()
        if images is None:
            raise UserError("saliency needs images, and ready-made features have none")
        if self.keep == 1:
            return features
        model = getattr(self, "model_", None) or self._given_model()
        maps = model.maps(images, context)
        if [list(one.shape) for one in maps] != images.sizes.tolist():
            raise UserError(f"{type(model).__name__}.maps must give one (H, W) map an image")
        areas = quota(torch.from_numpy(images.sizes.prod(1)), self.keep).numpy()
        return features.keep(in_salient_area(features, maps, areas, context.backend))

    def _given_model(self) -> SaliencyModel:
        return MODELS[self.model]() if isinstance(self.model, str) else self.model
