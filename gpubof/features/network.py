"""Pretrained networks as plain data, and building and running them through transformers.

A checkpoint may come from a model file, so it is never trusted: it only chooses among the
architectures listed here and sizes their layers, and those sizes must be its own tensors'.
"""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load

from gpubof.core.errors import UserError
from gpubof.runtime.precision import exact_convolutions

# A configuration's model_type -> the class of transformers that it may build
ARCHITECTURES = {
    "dinov2": "Dinov2Model",
    "vit": "ViTModel",
    "resnet": "ResNetModel",
    "convnext": "ConvNextModel",
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_building = threading.Lock()  # transformers patches torch while it loads


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, torch.Tensor]  # named as published, which every later transformers reads
    mean: torch.Tensor  # (3,) of the RGB values in 0..1 that the network was trained on
    std: torch.Tensor


def require_transformers() -> None:
    if find_spec("transformers") is None:
        raise UserError(
            'CNN features need the transformers package: run pip install -e ".[cnn]" in the clone'
        )


def read_checkpoint(name: str) -> Checkpoint:
    """From a local folder, or else from the Hugging Face hub."""
    from transformers.utils import cached_file

    folder = Path(name).expanduser()
    source = str(folder) if folder.is_dir() else name

    def read(file: str) -> bytes:
        if (path := cached_file(source, file)) is None:
            raise FileNotFoundError(f"it has no {file}")
        return Path(path).read_bytes()

    try:
        config = json.loads(read("config.json"))
        config = {"model_type": config.get("model_type"), **_layer_settings(config)}
        try:
            colours = _IMAGENET | json.loads(read("preprocessor_config.json"))
        except OSError:
            if not folder.is_dir():  # an outage must not change the features
                raise
            colours = _IMAGENET
        mean, std = (torch.tensor(colours[key], device="cpu").float() for key in _IMAGENET)
        return Checkpoint(config, load(read("model.safetensors")), mean.view(3), std.view(3))
    except UserError:
        raise
    except (OSError, ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"features.model={name} is no readable network folder or Hugging Face name: "
            f"{_first_line(error)}"
        ) from None


def build_network(config: dict[str, Any], weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    """A float32 module for inference, made without the hub and without drawing random numbers."""
    try:
        kind, settings = _architecture(config), _layer_settings(config)
        depths = [settings.get("num_hidden_layers", 0), settings.get("num_stages", 0)]
        depths += settings.get("depths", [])
        if len(depths) + sum(map(abs, depths)) > len(weights):
            raise ValueError("it names more layers than it has tensors")
        layout = kind.config_class(**settings)
        options = {"add_pooling_layer": False} if config["model_type"] == "vit" else {}
        with _building, _quietly():
            with torch.device("meta"):
                planned = kind(layout, **options).state_dict()
            if _size(planned) > _size(weights):
                raise ValueError("it names larger layers than its tensors fill")
            with torch.device("cpu"):
                network, report = kind.from_pretrained(
                    None, config=layout, state_dict=dict(weights), dtype=torch.float32,
                    output_loading_info=True, ignore_mismatched_sizes=True, **options,
                )  # fmt: skip
        if wrong := [*report["missing_keys"], *report["mismatched_keys"]]:
            raise ValueError(f"{len(wrong)} tensors are missing or misshapen, such as {wrong[0]}")
    except UserError:
        raise
    except Exception as error:  # transformers refuses a configuration with errors of every kind
        reason = _first_line(error)
        raise UserError(f"the network's configuration or weights are damaged: {reason}") from None
    return network.eval().requires_grad_(False)


def last_feature_map(network: Any, pixels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """(n, rows, columns, d) float32 from (n, 3, side, side) pixels, with products in `dtype`."""
    device = pixels.device
    options = {"interpolate_pos_encoding": True} if network.config.model_type == "vit" else {}
    with (
        torch.inference_mode(),
        torch.device(device),
        exact_convolutions(device),
        torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
    ):
        hidden = network(pixels, **options).last_hidden_state.float()
    if hidden.ndim == 4:
        return hidden.permute(0, 2, 3, 1)
    across = math.isqrt(hidden.shape[1] - 1)  # the first token is the class token
    return hidden[:, 1:].unflatten(1, (across, across))


def _architecture(config: dict[str, Any]) -> Any:
    import transformers

    if (name := config.get("model_type")) not in ARCHITECTURES:
        raise UserError(
            f"the network is of the type {name!r}; CNN features take {', '.join(ARCHITECTURES)}"
        )
    return getattr(transformers, ARCHITECTURES[name])


def _layer_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Only the architecture's own settings: the general ones can name code, kernels and labels."""
    from transformers import PreTrainedConfig

    own = {field.name for field in fields(_architecture(config).config_class)}
    own -= {field.name for field in fields(PreTrainedConfig)}
    return {key: value for key, value in config.items() if key in own and key[0] != "_"}


def _size(tensors: dict[str, torch.Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors.values() if tensor.ndim)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _quietly() -> Iterator[None]:
    """Without transformers' progress bar, or its report of a classifier's unused head."""
    from transformers.utils import logging

    level, bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bar:
            logging.enable_progress_bar()
