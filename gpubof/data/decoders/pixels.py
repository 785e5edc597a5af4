"""Numbers of any type and layout, as 8-bit pixels."""

import numpy as np

from gpubof.core.errors import UserError

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.25  # resampling a float picture rings past its range; standardising goes far past
_DARKEST = 8  # floats that stay below this are more likely 0..1 with highlights than 0..255


def to_8_bit(values: np.ndarray, alpha: bool = True) -> np.ndarray:
    """With `alpha`, the last of 2 or 4 channels has a range of its own."""
    if values.dtype == np.uint8:
        return values
    if alpha and values.shape[2:] in ((2,), (4,)):
        return np.concatenate([to_8_bit(values[..., :-1]), to_8_bit(values[..., -1:])], 2)
    if values.dtype.kind not in "biuf":
        raise UserError(f"has the type {values.dtype}, and pixels must be numbers")
    if values.dtype.kind == "b":
        return values * np.uint8(255)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError("contains NaN or infinity")
    if values.dtype.kind == "f":
        if low >= 0 and 1 + _OVERSHOOT < high < _DARKEST and (values % 1).any():
            raise UserError(
                f"has values up to {high:g}, which is ambiguous: they could be in 0..1 or 0..255"
            )
        white = 1 if high <= 1 + _OVERSHOOT else 255
        if low >= -_OVERSHOOT * min(white, high) and high <= (1 + _OVERSHOOT) * white:
            return np.rint(np.clip(values * np.float32(255 / white), 0, 255)).astype(np.uint8)
    if low < 0 or high > 65535:
        raise UserError(
            f"has values from {low:g} to {high:g}, and pixels must lie in 0..1, 0..255 or 0..65535 "
            "(undo any standardisation)"
        )
    return _drop_low_bits(values.astype(np.uint16), int(high))


def _drop_low_bits(values: np.ndarray, high: int) -> np.ndarray:
    """Cameras put 10, 12 or 14 bits into 16, so the brightest value tells the depth."""
    depth = max(8, high.bit_length() + high.bit_length() % 2)
    if 8 < depth < 16 and not ((values % 257).any() and (values % 256).any()):
        depth = 16  # a dark 8-bit picture that was widened
    return (values >> (depth - 8)).astype(np.uint8)


def channels_last(values: np.ndarray) -> np.ndarray:
    """(H, W), (H, W, 3) or (H, W, 4), from any layout that can be read in only one way."""
    shape = values.shape
    if values.ndim not in (2, 3) or not values.size:
        raise UserError(f"has the shape {shape}, and an image is (H, W), (H, W, 3) or (3, H, W)")
    if values.ndim == 2:
        return values
    first, last = shape[0] in _CHANNELS, shape[2] in _CHANNELS
    if first and last and shape[:2] != (1, 1) and shape[1:] != (1, 1):
        raise UserError(
            f"has the shape {shape}, which is ambiguous: the channels could be first or last. "
            "Pass a PIL image or an (H, W) array."
        )
    if not (first or last):
        raise UserError(f"has the shape {shape}, with no axis of 1, 3 or 4 channels at either end")
    if not last or (first and shape[1:] == (1, 1)):
        values = np.moveaxis(values, 0, 2)
    return values[..., 0] if values.shape[2] == 1 else values
