"""Files, bytes, PIL images and arrays, as the upright 8-bit pixels that the pipeline sees."""

import errno
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gpubof.core.errors import TooLarge, UnreadableImage, UserError
from gpubof.data.decoders import formats, heif, jpeg, png, tiff
from gpubof.data.decoders.pixels import channels_last, to_8_bit
from gpubof.data.decoders.reading import Reading, ReadingLike, as_reading, check_size
from gpubof.data.decoders.render import Picture, from_grey, from_pillow, render

# A file's first bytes choose its decoder. JPEG comes before these, and Pillow takes the rest.
_DECODERS: dict[bytes, Callable[[BinaryIO, Reading], Picture]] = {
    rb"\x89PNG": png.read_png,
    rb"II[*+]\0|MM\0[*+]": tiff.read_tiff,
    rb"RIFF....WEBP": formats.read_webp,
    rb"....ftyp(....)*avi[fs]": heif.read_avif,
    rb"....ftyp(he[iv][cxms]|mif1|msf1)": heif.read_heic,
    rb"\xff\x0a|\0\0\0\x0cJXL ": formats.read_jpeg_xl,
    rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ": formats.read_jpeg_2000,
    rb"P6\s": formats.read_ppm,
}
_HEAD_BYTES = 48
_FIRST_READ = 1 << 16  # bytes, which hold most small files, and so save calls to the system

_RAW = "3fr arw cr2 cr3 crw dng nef nrw orf pef raf raw rw2 sr2 srw x3f"
_WITHOUT_DECODER = {
    **dict.fromkeys((f".{suffix}" for suffix in _RAW.split()), "camera raw"),
    ".exr": "OpenEXR",
    ".hdr": "Radiance HDR",
    ".dcm": "DICOM",
    ".svg": "SVG",
    ".eps": "EPS",
}
_WITH_DECODER = """jpg jpeg jpe jfif mpo png apng bmp dib tif tiff webp gif ppm pgm pbm pnm pfm avif
    heic heif hif jxl jp2 j2k tga pcx psd qoi"""
PICTURE_SUFFIXES = frozenset([*(f".{name}" for name in _WITH_DECODER.split()), *_WITHOUT_DECODER])
ENCODED = (bytes, bytearray, memoryview)  # the types that hold a picture file's contents


@dataclass(frozen=True)
class Decoded:
    """A picture that has already been read."""

    pixels: dict[str, np.ndarray]  # by mode


def is_path(item: object) -> bool:
    return isinstance(item, (str, os.PathLike))


def file_behind(item: Any) -> str | None:
    """The path of a PIL image that is only opened, and so has all of its file still to give."""
    path = getattr(item, "filename", "") if isinstance(item, Image.Image) else ""
    opened = path and getattr(item, "tile", None) and os.path.isfile(path) and not item.tell()
    return path if opened else None


def read_pixels(item: Any, max_side: ReadingLike, mode: str = "L") -> np.ndarray:
    """(H, W) grey for the mode "L", or (H, W, 3) for "RGB", read as `max_side` says."""
    return read_modes(item, as_reading(max_side), (mode,))[0]


def read_modes(item: Any, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    """As `read_pixels`, in each of several modes, from one reading of the file."""
    if isinstance(item, Decoded):
        return [item.pixels[mode] for mode in modes]
    item = file_behind(item) or item
    read: Callable[[Any, Reading, Sequence[str]], list[np.ndarray]]
    if is_path(item):
        item = name = os.path.expanduser(item)
        read = _read_file
    elif isinstance(item, ENCODED):
        name, read = "the encoded image", _read_file
    elif isinstance(item, Image.Image):
        name, read = getattr(item, "filename", "") or "the PIL image", _read_pil_image
    else:
        return _read_array(item, reading, modes)
    try:
        return read(item, reading, modes)
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds
        raise _explained(error, name) from None


def _read_file(given: str | bytes, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    """From a file's path or its contents."""
    path = given if isinstance(given, str) else ""
    raw: Any
    with open(given, "rb", 0) if isinstance(given, str) else BytesIO(given) as raw:
        data = raw.read(_FIRST_READ)
        if data.startswith(jpeg.SIGNATURE):
            if more := raw.read(1):
                data = b"".join([data, more, raw.read()])
            return jpeg.read_jpeg(data, reading, modes)
        if not (head := data[:_HEAD_BYTES]):
            raise UserError("is empty")
        matches = (read for magic, read in _DECODERS.items() if re.match(magic, head, re.DOTALL))
        decode = next(matches, formats.read_with_pillow)
        if decode is tiff.read_tiff and _format_without_decoder(path) == "camera raw":
            raise UnidentifiedImageError  # its first page is only a preview
        raw.seek(0)
        with BufferedReader(raw) as file:
            picture = decode(file, reading)
            return render(picture, reading, modes)


def _read_pil_image(image: Image.Image, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    check_size(*image.size)
    image.load()
    orientation = 1
    with suppress(Exception):  # malformed EXIF harms no pixel
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = from_pillow(image, reading, orientation)
    return render(picture, reading, modes)


def _read_array(item: Any, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    values = channels_last(np.asarray(item), any_bands=bool(reading.bands))
    size = values.shape[1], values.shape[0]
    check_size(*size)
    values = to_8_bit(values, reading, is_array=True)
    if values.ndim == 2 and reading.shrunk(size) == size:
        return from_grey(values, modes)
    return render(Picture(Image.fromarray(values)), reading, modes)


def _explained(error: Exception, name: str) -> Exception:
    """Tell a bad file, which a run may skip, from a failing system, which must stop it."""
    if isinstance(error, UnreadableImage):
        return type(error)(name, error.reason)
    if isinstance(error, UserError):
        return UnreadableImage(name, str(error))
    if isinstance(error, Image.DecompressionBombError):  # a few plug-ins check by themselves
        return TooLarge(name, f"is too large for Pillow to decode ({error})")
    if isinstance(error, UnidentifiedImageError):
        known = _format_without_decoder(name)
        reason = f"is in the {known} format, for which there is no decoder: convert it to PNG"
        return UnreadableImage(name, reason if known else "is not a picture")
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return OSError(error.errno, error.strerror, name)
    if isinstance(error, ImportError):  # a broken installation must not pass for a bad file
        return error
    return UnreadableImage(name, f"is truncated or damaged ({' '.join(str(error).split())})")


def _format_without_decoder(path: str) -> str | None:
    return _WITHOUT_DECODER.get(os.path.splitext(path)[1].lower())
