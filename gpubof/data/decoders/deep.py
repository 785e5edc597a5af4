"""PNG, TIFF and PPM of over 8 bits a sample, which Pillow cuts short, scrambles or refuses."""

import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from gpubof.core.errors import UserError
from gpubof.data.decoders.pixels import to_8_bit

_PNG, _TIFF = b"\x89PNG", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOUR_SAMPLES = {"MINISBLACK": 1, "MINISWHITE": 1, "RGB": 3, "SEPARATED": 4}

SizeCheck = Callable[[int, int], None]  # of a width and a height, before any pixel is read


def read_deep(file: BinaryIO, check_size: SizeCheck) -> Image.Image | None:
    """The picture in 8 bits, with its EXIF orientation; None if the file is of another kind."""
    head = file.read(26)
    file.seek(0)
    if head[:4] == _PNG and head[24:25] == b"\x10":
        from imagecodecs import png_decode

        check_size(*struct.unpack(">II", head[16:24]))
        picture = Image.fromarray(to_8_bit(png_decode(file.read())))
        return _turned(picture, Image.open(file).getexif().get(ExifTags.Base.Orientation, 1))
    if head[:4] in _TIFF:
        from tifffile import TiffFile

        with TiffFile(file) as tiff:
            if np.max(tiff.pages.first.bitspersample) > 8:
                return _from_page(tiff.pages.first, check_size)
    if head[:2] == b"P6":
        header: Any = Image.open(file)
        if header.tile[0].args[-1] == 65535:  # which cameras write for 10 or 12 bits too
            check_size(*header.size)
            file.seek(header.tile[0].offset)
            values = np.frombuffer(file.read(6 * header.width * header.height), ">u2")
            return Image.fromarray(to_8_bit(values.reshape(header.height, header.width, 3)))
    return None


def _from_page(page: Any, check_size: SizeCheck) -> Image.Image:
    check_size(page.imagewidth, page.imagelength)
    model, extra = page.photometric.name, page.samplesperpixel
    extra -= _COLOUR_SAMPLES.get(model, 0)
    if model not in _COLOUR_SAMPLES or extra not in (0, int(model in ("MINISBLACK", "RGB"))):
        raise UserError(f"is a deep TIFF of {page.samplesperpixel} {model} samples a pixel")
    values = page.asarray()
    values = np.moveaxis(values, 0, 2) if page.axes == "SYX" else values
    pixels = to_8_bit(values, alpha=bool(extra))
    if model == "SEPARATED":
        picture = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
    else:
        picture = Image.fromarray(255 - pixels if model == "MINISWHITE" else pixels)
    return _turned(picture, int(page.tags.valueof("Orientation", 1)))


def _turned(picture: Image.Image, orientation: int) -> Image.Image:
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    return picture
