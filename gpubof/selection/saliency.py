import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.ragged import owners_of, starts_of, upload
from gpubof.core.records import Features, Images
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.ops.backends import uses_numba
from gpubof.ops.common.ranking import best_first
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.saliency.base import SaliencyModel
from gpubof.saliency.itti_koch import IttiKoch
from gpubof.saliency.pca import TwoStepPCA
from gpubof.selection.base import Selection, quota

MODELS: dict[str, type[SaliencyModel]] = {"pca": TwoStepPCA, "itti_koch": IttiKoch}
_SAMPLED_ABOVE = 1 << 20  # pixels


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

    def fit(self, training: Batches, context: Context = DEFAULT_CONTEXT) -> Self:
        self.check()
        self.model_ = clone(self._given_model()).fit(training, context)
        return self

    def select(
        self, features: Features, images: Images | None = None, context: Context = DEFAULT_CONTEXT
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
        areas = quota(torch.from_numpy(images.sizes.prod(1)), self.keep).numpy()
        inside = _by_partition if uses_numba(images.device, context.backend) else _by_sorting
        return features.keep(inside(features, [one.float() for one in maps], areas))

    def _given_model(self) -> SaliencyModel:
        return MODELS[self.model]() if isinstance(self.model, str) else self.model


def _by_partition(features: Features, maps: list[torch.Tensor], areas: np.ndarray) -> torch.Tensor:
    """(N,) whether each point lies among the `areas[i]` highest pixels of its image i."""
    from gpubof.ops.point_selection.cpu import reach_cut

    positions = features.positions.contiguous().numpy()
    kept = np.zeros(len(positions), np.bool_)
    for one, area, span in zip(maps, areas, pairwise(features.offsets.tolist()), strict=True):
        values, own = one.detach().contiguous().numpy(), slice(*span)
        _refuse_nan(values.max())
        reach_cut(values, _nth_highest(values.ravel(), area), positions[own], kept[own])
    return torch.from_numpy(kept)


def _nth_highest(values: np.ndarray, rank: int) -> np.float32:
    """A sample of a large map brackets the answer, and then few values need be copied."""
    if len(values) > _SAMPLED_ABOVE:
        share = 1 - rank / len(values)
        shares = np.clip([share - 0.01, share + 0.01], 0, 1)
        low, high = np.quantile(values[::257], shares, method="lower")
        above = values > high
        between, left = values[(values >= low) ^ above], rank - int(np.count_nonzero(above))
        if 0 < left <= len(between):
            values, rank = between, left
    return np.partition(values, -rank)[-rank]


def _by_sorting(features: Features, maps: list[torch.Tensor], areas: np.ndarray) -> torch.Tensor:
    """The same with no step for each image, for a GPU."""
    values, sizes = torch.cat([one.reshape(-1) for one in maps]), np.array([m.shape for m in maps])
    _refuse_nan(values.max())
    starts = starts_of(sizes.prod(1))
    order = best_first(values, owners_of(upload(starts, values.device), len(values)))
    cuts = values[order[upload(starts[:-1] + areas - 1, values.device)]]
    table = upload(np.column_stack([starts[:-1], sizes]), features.device)
    start, height, width = table.index_select(0, features.owners).T
    x, y = (features.positions + 0.5).clamp_(min=0).long().T
    nearest = start + y.minimum(height - 1) * width + x.minimum(width - 1)
    return values[nearest] >= cuts[features.owners]


def _refuse_nan(highest: Any) -> None:
    if math.isnan(highest):
        raise UserError("the saliency model's maps gave NaN")
