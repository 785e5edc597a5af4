"""Callers' arrays and tensors, as checked tensors."""

from typing import Any

import numpy as np
import torch

from gpubof.core.errors import UserError

_LARGEST = 1e15  # beyond this, squared distances would overflow float32


def as_tensor(values: Any) -> torch.Tensor:
    """A tensor without a gradient. Arrays are copied only if torch cannot share them."""
    if isinstance(values, torch.Tensor):
        return values.detach()
    if (values := np.asarray(values)).dtype.kind not in "biuf":
        raise UserError(f"expected an array of numbers, not of {values.dtype}")
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))


def as_array(values: torch.Tensor) -> np.ndarray:
    """A CPU tensor as the contiguous array that a Numba kernel takes."""
    return values.detach().contiguous().numpy()


def as_descriptors(name: str, values: Any) -> torch.Tensor:
    """A finite (n, d) tensor of uint8 or floats. Errors call it `name`."""
    values = as_tensor(values)
    if values.ndim != 2 or not values.shape[1]:
        raise UserError(f"{name} must have the shape (n, d), not {tuple(values.shape)}")
    if values.dtype == torch.uint8:
        return values
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    if len(values) and not torch.stack(values.aminmax()).abs().max() <= _LARGEST:
        raise UserError(f"{name} contain NaN, infinity or numbers beyond {_LARGEST:g}")
    return values


def require_like(descriptors: torch.Tensor, width: int, dtype: torch.dtype) -> None:
    if (descriptors.shape[1:], descriptors.dtype) != ((width,), dtype):
        raise UserError(
            f"the model was fitted to descriptors with {width} entries of {dtype}, "
            f"but these have {descriptors.shape[-1]} of {descriptors.dtype}"
        )
