from typing import Self

import numpy as np
import torch
from sklearn.base import clone

from gpubof import checks
from gpubof.batches import Batches
from gpubof.errors import BadSetting, UserError
from gpubof.ops.library.ranking import best_first
from gpubof.ops.ragged import owners_of, upload
from gpubof.records import Features, Images
from gpubof.saliency.base import SaliencyModel
from gpubof.saliency.itti_koch import IttiKoch
from gpubof.saliency.pca import TwoStepPCA
from gpubof.selection.base import Selection, quota
from gpubof.stage import ALONE, Context

MODELS: dict[str, type[SaliencyModel]] = {"pca": TwoStepPCA, "itti_koch": IttiKoch}


class Saliency(Selection):
    """The points that lie in the most salient fraction `keep` of each image's area.

    `model` is "pca", "itti_koch" or a `SaliencyModel`; once fitted, it is `model_`. Pixels that tie
    with the least salient of that area belong to it, so a flat map keeps every point.
    """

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

    def fit(self, training: Batches, context: Context = ALONE) -> Self:
        self.check()
        self.model_ = clone(self._given_model()).fit(training, context)
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = ALONE
    ) -> Features:
        self.check()
        if images is None:
            raise UserError("saliency needs images, and ready-made features have none")
        if self.keep == 1:
            return features
        model = getattr(self, "model_", None) or self._given_model()
        maps = model.maps(images, context)
        if [list(one.shape) for one in maps] != images.sizes.tolist():
            raise UserError(f"{type(model).__name__}.maps must give one (H, W) map an image")
        values = torch.cat([one.reshape(-1) for one in maps]).float()
        if values.sum().isnan():
            raise UserError(f"{type(model).__name__}.maps gave NaN")
        find = _cuts_by_partition if values.device.type == "cpu" else _cuts_by_sorting
        areas = quota(torch.from_numpy(images.sizes.prod(1)), self.keep).numpy()
        cuts = find(values, images.starts, areas)
        return features.keep(values[_pixels_under(features, images)] >= cuts[features.owners])

    def _given_model(self) -> SaliencyModel:
        return MODELS[self.model]() if isinstance(self.model, str) else self.model


def _cuts_by_partition(values: torch.Tensor, starts: np.ndarray, ranks: np.ndarray) -> torch.Tensor:
    """The `ranks[i]`-th highest value of each image i."""
    maps = np.split(values.detach().numpy(), starts[1:-1])
    cuts = [np.partition(one, -rank)[-rank] for one, rank in zip(maps, ranks, strict=True)]
    return torch.from_numpy(np.array(cuts))


def _cuts_by_sorting(values: torch.Tensor, starts: np.ndarray, ranks: np.ndarray) -> torch.Tensor:
    """The same for a GPU, with no step for each image."""
    order = best_first(values, owners_of(upload(starts, values.device), len(values)))
    return values[order[upload(starts[:-1] + ranks - 1, values.device)]]


def _pixels_under(features: Features, images: Images) -> torch.Tensor:
    """(N,) the index in `images.pixels` of the pixel nearest to each point."""
    table = upload(np.column_stack([images.starts[:-1], images.sizes]), features.device)
    start, height, width = table.index_select(0, features.owners).T
    x, y = (features.positions + 0.5).clamp_(min=0).long().T
    return start + y.minimum(height - 1) * width + x.minimum(width - 1)
