"""Local descriptors from a pretrained network."""

import os
import threading
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import indices_of, upload
from gpubof.core.records import Features, Images
from gpubof.data.batches import Batches
from gpubof.features.base import Extractor
from gpubof.features.network import (
    build_network,
    last_feature_map,
    read_checkpoint,
    require_transformers,
)
from gpubof.features.network_precision import safe_precision, with_linear_layers
from gpubof.ops.common.resampling import resample
from gpubof.ops.linear_layer.reference import BFLOAT16, INT8
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import PerDevice
from gpubof.runtime.threads import slices

_AUTOCAST = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_LOWERED = BFLOAT16, INT8  # in the linear layers alone
PRECISIONS = ("auto", "float32", *_AUTOCAST, *_LOWERED)
_BLOCK_PIXELS = PerDevice(2 * 224**2, 128 * 224**2)  # that pass through the network together
_loading = threading.RLock()


class CNN(Extractor):
    """The cells of a pretrained network's last feature map, as unit-length float descriptors.

    Each image is stretched to a square, so all have as many cells. A cell's strength is its norm
    before normalisation. The network is never trained. It needs the `cnn` extra.

    Parameters
    ----------
    model : str or path, default="facebook/dinov2-small"
        A local folder, or else a Hugging Face name, of a DINOv2, ViT, ResNet or ConvNeXt network.
    side : int, default=224
        The side of the square in pixels, from 32 to 1024. A transformer rounds it down to whole
        patches.
    precision : str, default="auto"
        The arithmetic of the network. "bfloat16_linear" and "int8_linear" lower its linear layers
        alone. "float16" and "bfloat16" lower all its products, and an image that overflows float16
        is described again in "float32". On a CPU, "auto" takes the first of "bfloat16_linear" and
        "int8_linear" that the processor has instructions for, provided that it hardly moves the
        descriptors of a test picture, and otherwise "float32". A model fitted with "auto" on a GPU
        uses float16 on GPUs and float32 on CPUs. Descriptors are always float32.

    Attributes
    ----------
    config_ : dict
        The network's architecture and the sizes of its layers.
    weights_ : dict of str to tensor
        Its weights, as published.
    mean_, std_ : (3,) tensor
        The statistics of the RGB values, from 0 to 1, that it was trained on.
    precision_ : str
        What `precision` came to when the stage was fitted. It is saved with the model.

    References
    ----------
    Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision" (2023).

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import Images
    >>> cnn = CNN(side=112)
    >>> cnn.extract(Images.of([np.zeros((60, 80), np.uint8)])).descriptors.shape  # doctest: +SKIP
    torch.Size([64, 384])
    """

    costly = True
    reads_files = True

    config_: dict[str, Any]
    weights_: dict[str, torch.Tensor]
    mean_: torch.Tensor
    std_: torch.Tensor
    precision_: str

    def __init__(
        self, model: str = "facebook/dinov2-small", side: int = 224, precision: str = "auto"
    ) -> None:
        self.model = model
        self.side = side
        self.precision = precision

    @classmethod
    def migrate(cls, settings: dict[str, Any], learnt: dict[str, Any], format: int) -> None:
        """A file that names no precision was made in float32."""
        settings.setdefault("precision", "float32")
        if learnt:
            learnt.setdefault("precision_", "float32")

    @property
    def needs_colour(self) -> bool:
        return True

    def check(self) -> None:
        if not (isinstance(self.model, str | os.PathLike) and os.fspath(self.model)):
            raise BadSetting("model", self.model, "a Hugging Face name or a local folder")
        checks.integer("side", self.side, 32, 1024)
        checks.choice("precision", self.precision, PRECISIONS)
        require_transformers()

    def check_learnt(self) -> None:
        checks.choice("precision_", self.precision_, PRECISIONS[1:])
        require_tensor("CNN.mean_", self.mean_, [3])
        require_tensor("CNN.std_", self.std_, [3])
        checks.positive("std_", float(self.std_.min()))
        self._network(self.mean_.device)

    def fit(self, training: Batches | None = None, context: Context = DEFAULT_CONTEXT) -> Self:
        """Read the network, which the model file then holds. No training image is looked at."""
        self._load(torch.device("cpu") if training is None else training.device, context.backend)
        return self

    def extract(self, images: Images, context: Context = DEFAULT_CONTEXT) -> Features:
        """The cells of every image, row by row. A stage that is not fitted reads its network."""
        if "precision_" not in vars(self):  # which is set last, so a fitted stage never waits
            with _loading:
                if "precision_" not in vars(self):
                    self._load(images.device, context.backend)
        device, count, precision = images.device, len(images), self.precision_
        together = _BLOCK_PIXELS.on(device) // self.side**2
        if device.type == "cpu" and precision in _LOWERED:
            together = 1  # their roundings would magnify any dependence on the other images
        elif device.type == "cpu" and (self.precision, precision) == ("auto", "float16"):
            precision = "float32"  # most CPUs are slower in float16
        blocks = (images.part(span) for span in slices(count, together))
        cells = torch.cat([self._cells(block, precision, context.backend) for block in blocks])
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

    def _load(self, device: torch.device, backend: str) -> None:
        self.forget()
        self.check()
        self.config_, self.weights_, self.mean_, self.std_ = read_checkpoint(os.fspath(self.model))
        if self.precision != "auto":
            self.precision_ = self.precision
        elif device.type == "cpu":
            cells = partial(self._cells, backend=backend)
            self.precision_ = safe_precision(self._network(device), cells)
        else:
            self.precision_ = "float16"

    def _cells(self, images: Images, precision: str, backend: str) -> torch.Tensor:
        """(n, rows, columns, d) float32 of the last feature map."""
        network, pixels = self._network(images.device), self._inputs(images)
        dtype = _AUTOCAST.get(precision, torch.float32)
        # Even in float32, a CPU has a quicker product than that of torch's own layers.
        if precision in _LOWERED or (precision == "float32" and pixels.is_cpu):
            make = partial(with_linear_layers, network, precision, backend)
            network = self.prepared((images.device, precision, backend), make)
        cells = last_feature_map(network, pixels, dtype)
        if dtype == torch.float16:
            overflowed = indices_of(~cells.sum((1, 2, 3)).isfinite())
            if len(overflowed):
                again = last_feature_map(network, pixels[overflowed], torch.float32)
                cells = cells.index_copy(0, overflowed, again)
        return cells

    def _inputs(self, images: Images) -> torch.Tensor:
        """(n, 3, side, side) standardised colours."""
        device = images.device
        patch = int(np.max(getattr(self._network(device).config, "patch_size", 1)))
        if (side := int(self.side) // patch * patch) == 0:
            raise UserError(f"features.side={self.side} is under the network's patch of {patch}")
        mean, std = self.prepared(
            ("statistics", device),
            lambda: torch.stack([self.mean_, self.std_]).to(device).view(2, 3, 1, 1),
        )
        colour = images.pixels if images.colour is None else images.colour
        resized = resample(colour, images.starts, images.sizes, (side, side), "bicubic")
        standardised = (resized.clamp_(0, 255).div_(255) - mean).div_(std)
        return standardised.contiguous(memory_format=torch.channels_last)

    def _network(self, device: torch.device) -> Any:
        return self.prepared(device, lambda: build_network(self.config_, self.weights_).to(device))
