"""Samples of any type, depth and number of bands, as 8-bit pixels."""

import math
from contextlib import suppress

import numpy as np

from gpubof.core.errors import RefusedFile, UserError
from gpubof.data.decoders.reading import Reading

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.25  # resampling a float picture rings past its range; standardising goes far past
_DARKEST = 8  # floats that stay below this are more likely 0..1 with highlights than 0..255
_LEAST_CONTRAST = 64  # grey levels
_OUTLIERS = 0.005  # the share of pixels at each end that may be hot or dead
_SAMPLE_PIXELS = 1 << 18  # that percentiles are taken from
_WIDENINGS = (1, 4, 16, 64, 256, 1023 / 255, 4095 / 255, 16383 / 255, 257, 1 / 255)


def to_8_bit(
    values: np.ndarray,
    reading: Reading,
    alpha: bool = True,
    white: int | None = None,
    is_array: bool = False,
) -> np.ndarray:
    """The chosen bands of (H, W) or (H, W, C) samples, as uint8.

    With `alpha`, the last of 2 or 4 bands has a range of its own. `white` is the greatest value,
    if the format states one. `is_array` marks a caller's array: its small floats are a picture in
    0..1 or 0..255, or else a mistake, whereas a file's may be measurements in any unit.
    """
    values = _chosen_bands(values, reading.bands) if reading.bands else values
    if values.dtype == np.uint8:
        return values
    if alpha and values.shape[2:] in ((2,), (4,)):
        colours = to_8_bit(values[..., :-1], Reading(rule=reading.rule), False, white, is_array)
        return np.dstack([colours, to_8_bit(values[..., -1], Reading(rule=1), False, white)])
    if values.dtype.kind not in "biuf":
        raise UserError(f"has the type {values.dtype}, and pixels must be numbers")
    if values.dtype.kind == "b":
        return values * np.uint8(255)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError("contains NaN or infinity")
    small_floats = values.dtype.kind == "f" and high <= (1 + _OVERSHOOT) * 255
    if reading.rule == 1 or (is_array and small_floats):
        return _scaled(values, low, high, white)
    if values.dtype == np.uint32 and not (values % 0x01010101).any():  # 8 bits, widened to 32
        return (values >> 24).astype(np.uint8)
    with suppress(UserError):  # which says that the values lie in no usual range
        scaled = _scaled(values, low, high, white)
        if _keeps_the_scene(_sample(values), _sample(scaled)):
            return scaled
    return _stretched(values)


def _chosen_bands(values: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    count = values.shape[2] if values.ndim == 3 else 1
    if count == 1 and max(bands) < 3:  # a grey picture is its own red, green and blue
        return values.reshape(values.shape[:2])
    if max(bands) >= count:
        reason = f"has no band {max(bands)}: it has {count}, and bands={[*bands]} counts from 0"
        raise RefusedFile("the picture", reason)
    return values[..., bands[0]] if len(bands) == 1 else values[..., bands]


def _scaled(values: np.ndarray, low: float, high: float, white: int | None) -> np.ndarray:
    """Scale by the stated range, or by the usual range that the values lie in."""
    if white:
        return np.rint(np.minimum(values, white) / white * 255).astype(np.uint8)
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


def _keeps_the_scene(values: np.ndarray, scaled: np.ndarray) -> bool:
    """Whether scaling left these sorted samples enough contrast, or all that they ever had."""
    # Scaling keeps the order of values, so the same ranks bound the scene before and after it.
    ranks = _robust_ranks(values)
    if not _limits(values, ranks)[1] or _limits(scaled, ranks)[1] >= _LEAST_CONTRAST:
        return True
    relative, absolute = (2**-10, 0) if values.dtype.kind == "f" else (0, 0.5)
    levels = scaled.astype(np.float64)
    return any(np.allclose(values, levels * factor, relative, absolute) for factor in _WIDENINGS)


def _stretched(values: np.ndarray) -> np.ndarray:
    """Each band starts at its own low percentile, and all have one gain, which keeps the hues."""
    sample = _sample(values)
    lows, span = _limits(sample, _robust_ranks(sample))
    lows = lows.astype(np.result_type(values, np.float32))
    levels = (np.clip(values, lows, lows + span) - lows) * (255 / span if span else 0)
    return np.rint(np.minimum(levels, 255)).astype(np.uint8)


def _sample(values: np.ndarray) -> np.ndarray:
    """(C, n) the sorted values of each band, from an even grid of pixels."""
    step = math.isqrt(values.shape[0] * values.shape[1] // _SAMPLE_PIXELS) + 1
    grid = np.atleast_3d(values[::step, ::step])
    return np.sort(grid.reshape(-1, grid.shape[2]).T)


def _robust_ranks(bands: np.ndarray) -> np.ndarray:
    """(C, 2) the places in each sorted band between which the scene lies."""
    last = bands.shape[1] - 1
    # A negative least value, such as -9999, often marks the area without data.
    missing = np.minimum((bands == bands[:, :1]).sum(1) * (bands[:, 0] < 0), last)
    outliers = np.minimum(np.ceil(_OUTLIERS * (last - missing)), (last - missing) // 2).astype(int)
    ranks = np.stack([missing + outliers, last - outliers], 1)
    # A few specks on a flat ground are the scene, and not outliers.
    return ranks if _limits(bands, ranks)[1] else np.array([[0, last]])


def _limits(bands: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, float]:
    """Each sorted band's value at its low rank, and the widest distance to that at its high one."""
    low, high = np.take_along_axis(bands, ranks, 1).astype(np.float64).T
    return low, float((high - low).max())


def channels_last(values: np.ndarray, any_bands: bool = False) -> np.ndarray:
    """(H, W) or (H, W, C), from any layout that can be read in only one way.

    C is 3 or 4. With `any_bands` it is the shorter of the first and last axes.
    """
    shape = values.shape
    if values.ndim not in (2, 3) or not values.size:
        raise UserError(f"has the shape {shape}, and an image is (H, W), (H, W, 3) or (3, H, W)")
    if values.ndim == 2:
        return values
    first, last = shape[0] in _CHANNELS, shape[2] in _CHANNELS
    if any_bands:
        first, last = shape[0] <= shape[2], shape[2] <= shape[0]
    if first and last and shape[:2] != (1, 1) and shape[1:] != (1, 1):
        raise UserError(
            f"has the shape {shape}, which is ambiguous: the channels could be first or last. "
            "Pass a PIL image or an (H, W) array."
        )
    if not (first or last):
        raise UserError(
            f"has the shape {shape}, with no axis of 1, 3 or 4 channels at either end. "
            "To read other numbers of channels, choose among them with `bands`."
        )
    if not last or (first and shape[1:] == (1, 1)):
        values = np.moveaxis(values, 0, 2)
    return values[..., 0] if values.shape[2] == 1 else values
