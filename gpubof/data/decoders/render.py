"""The steps that every decoded picture takes: upright, opaque, grey or RGB, and shrunk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpubof.data.decoders.pixels import to_8_bit
from gpubof.data.decoders.reading import Reading

_DEEP_MODES = ("F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(NamedTuple):
    """What a decoder gives: the chosen bands in 8 bits, with their EXIF orientation."""

    image: Image.Image
    orientation: int = 1


def from_samples(
    values: np.ndarray, reading: Reading, orientation: int = 1, white: int | None = None
) -> Picture:
    """From a file's (H, W) or (H, W, C) samples, of which the last of 2 or 4 is alpha."""
    pixels = to_8_bit(values, reading, white=white)
    return Picture(
        Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), orientation
    )


def from_pillow(image: Image.Image, reading: Reading, orientation: int = 1) -> Picture:
    """From an image in any of Pillow's modes."""
    if image.mode in ("P", "PA") and reading.bands:
        image = image.convert("RGBA")
    if image.mode in _DEEP_MODES or reading.bands:
        return from_samples(np.asarray(image), reading, orientation)
    return Picture(image, orientation)


def render(picture: Picture, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    """The picture in each of the modes: (H, W) grey for "L", and (H, W, 3) for "RGB"."""
    image = picture.image
    if image.has_transparency_data:
        image = image.convert("RGBA")
        # An alpha of 0 throughout is a field that the writer left unused.
        if reading.rule == 1 or image.getbbox(alpha_only=True):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    elif image.mode == "LAB":
        image = image.convert("RGB")
    size = reading.shrunk(image.size)
    if image.mode == "L":
        return from_grey(turn_and_shrink(image, picture.orientation, "L", size), modes)
    return [turn_and_shrink(image, picture.orientation, mode, size) for mode in modes]


def from_grey(grey: np.ndarray, modes: Sequence[str]) -> list[np.ndarray]:
    """A finished picture without colour in each of the modes, so that it is made only once."""
    return [
        grey if mode == "L" else np.asarray(Image.fromarray(grey).convert(mode)) for mode in modes
    ]


def turn_and_shrink(
    image: Image.Image,
    orientation: int,
    mode: str,
    size: tuple[int, int],
    extent: tuple[float, float] | None = None,
) -> np.ndarray:
    """`size` is the wanted width and height before turning.

    `extent` is the exact size of a picture whose last row and column are only partly filled.
    """
    if image.mode != mode:
        image = image.convert(mode)
    if orientation in _UPRIGHT:
        image, extent = image.transpose(_UPRIGHT[orientation]), None
        size = (size[1], size[0]) if orientation >= 5 else size
    if image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR, (0, 0, *extent) if extent else None)
    return np.asarray(image)
