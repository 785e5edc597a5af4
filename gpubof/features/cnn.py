import math
import os
import threading
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import interpolate

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.ragged import upload
from gpubof.core.records import Features, Images
from gpubof.data.batches import Batches
from gpubof.features.base import Extractor
from gpubof.features.network import build_network, read_checkpoint, require_transformers
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.precision import exact_convolutions
from gpubof.runtime.threads import slices

_PIXELS_AT_ONCE = PerDevice(2 * 224**2, 128 * 224**2)
_loading = threading.RLock()


class CNN(Extractor):
    """The cells of a pretrained network's last feature map, as unit-length float descriptors.

    `model` is a Hugging Face name or a local folder. Each image is resized to `side` × `side`
    pixels, so all have as many cells. A cell's strength is its norm before normalisation.
    """

    costly = True
    reads_files = True

    def __init__(self, model: str = "facebook/dinov2-small", side: int = 224) -> None:
        self.model = model
        self.side = side

    @property
    def needs_colour(self) -> bool:
        return True

    def check(self) -> None:
        if not (isinstance(self.model, str | os.PathLike) and os.fspath(self.model)):
            raise BadSetting("model", self.model, "a Hugging Face name or a local folder")
        checks.integer("side", self.side, 32, 1024)
        require_transformers()
        if "weights_" in vars(self):  # so that a damaged model file is refused as it loads
            self._network(self.mean_.device)

    def fit(self, training: Batches | None = None, context: Context = DEFAULT_CONTEXT) -> Self:
        """Read the network, which the model file then holds. No image is looked at."""
        self.forget()
        self.check()
        self.config_, self.weights_, self.mean_, self.std_ = read_checkpoint(os.fspath(self.model))
        return self

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        with _loading:
            if "weights_" not in vars(self):
                self.fit()
        device, count = images.device, len(images)
        spans = slices(count, _PIXELS_AT_ONCE.on(device) // self.side**2)
        cells = torch.cat([self._cells(images.part(span)) for span in spans])
        across = cells.shape[1]
        descriptors = cells.flatten(0, 2)
        strengths = descriptors.norm(dim=1)

        pitches = upload((images.sizes[:, ::-1] / across).astype(np.float32), device)  # x, y
        centres = torch.arange(across, device=device).float() + 0.5
        grid = torch.cartesian_prod(centres, centres).flip(1)
        return Features(
            descriptors.div_(strengths.clamp(min=1e-12)[:, None]),
            (grid * pitches[:, None] - 0.5).flatten(0, 1),
            (pitches.prod(1).sqrt() / 2).repeat_interleave(across**2),
            strengths,
            torch.arange(count + 1, device=device) * across**2,
            images.sizes,
        )

    def _cells(self, images: Images) -> torch.Tensor:
        """(n, rows, columns, d) of the last feature map."""
        network = self._network(images.device)
        patch = int(np.max(getattr(network.config, "patch_size", 1)))
        if (side := int(self.side) // patch * patch) == 0:
            raise UserError(f"features.side={self.side} is under the network's patch of {patch}")
        resized = [
            interpolate(
                images.rgb(index)[None].permute(0, 3, 1, 2).float(),
                (side, side), mode="bicubic", antialias=True,
            )
            for index in range(len(images))
        ]  # fmt: skip
        mean, std = (value.to(images.device).view(3, 1, 1) for value in (self.mean_, self.std_))
        pixels = torch.cat(resized).clamp_(0, 255).div_(255).sub_(mean).div_(std)
        options = {"interpolate_pos_encoding": True} if network.config.model_type == "vit" else {}
        with torch.inference_mode(), torch.device(images.device), exact_convolutions(images.device):
            hidden = network(pixels, **options).last_hidden_state
        if hidden.ndim == 4:
            return hidden.permute(0, 2, 3, 1)
        across = math.isqrt(hidden.shape[1] - 1)  # the first token is the whole image's
        return hidden[:, 1:].unflatten(1, (across, across))

    def _network(self, device: torch.device) -> Any:
        return self.prepared(device, lambda: build_network(self.config_, self.weights_).to(device))
