"""Files, PIL images and arrays, as the upright 8-bit pixels that the pipeline sees."""

import errno
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gpubof.core.errors import TooLarge, UnreadableImage, UserError
from gpubof.data.decoders import jpeg
from gpubof.data.decoders.deep import read_deep
from gpubof.data.decoders.pixels import channels_last, to_8_bit

MAX_PIXELS = 256_000_000
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is lower, and only global
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_OVER_THE_LIMIT = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
_RAW = "3fr arw cr2 cr3 crw dng nef nrw orf pef raf raw rw2 sr2 srw x3f"
_UNCOMMON_FORMATS = {
    **dict.fromkeys((f".{suffix}" for suffix in _RAW.split()), "camera raw"),
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    ".jxl": "JPEG XL",
    ".exr": "OpenEXR",
    ".hdr": "Radiance HDR",
    ".dcm": "DICOM",
    ".svg": "SVG",
    ".eps": "EPS",
}
_COMMON = (
    "jpg jpeg jpe jfif mpo png apng bmp dib tif tiff webp gif ppm pgm pbm pnm pfm avif jp2 j2k"
)
PICTURE_SUFFIXES = frozenset(
    [*(f".{suffix}" for suffix in f"{_COMMON} tga pcx psd qoi".split()), *_UNCOMMON_FORMATS]
)
_DEEP_MODES = ("F", "I", "I;16", "I;16L", "I;16B", "I;16N")
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def read_pixels(item: Any, max_side: int | None, mode: str = "L") -> np.ndarray:
    """(H, W) grey for the mode "L", or (H, W, 3) for "RGB", shrunk to at most `max_side`."""
    return read_modes(item, max_side, (mode,))[0]


def read_modes(item: Any, max_side: int | None, modes: Sequence[str]) -> list[np.ndarray]:
    """As `read_pixels`, in each of several modes."""
    if is_path(item):
        path = os.path.expanduser(item)
        with open(path, "rb", 0) as file:
            data = file.read(3)
            data += file.read() if data == jpeg.SIGNATURE else b""
        if header := jpeg.read_header(data):
            _check_size(path, *header.size)
            with suppress(ValueError):  # only Pillow can tell libjpeg's warnings from its errors
                return [_read_jpeg(data, header, max_side, mode) for mode in modes]
    return [_read_with_pillow(item, max_side, mode) for mode in modes]


def _read_jpeg(data: bytes, header: jpeg.Header, max_side: int | None, mode: str) -> np.ndarray:
    (width, height), size = header.size, _fitted(header.size, max_side)
    room = min(width // (2 * size[0]), height // (2 * size[1]))
    scale = 8 if room >= 8 else 4 if room >= 4 else max(1, min(room, 2))
    pixels = jpeg.decode(data, mode, header.size, scale)
    if size == header.size and header.orientation == 1:
        return pixels
    picture = Image.fromarray(pixels)
    picture.getexif()[ExifTags.Base.Orientation] = header.orientation
    return _render(picture, mode, max_side, (0, 0, width / scale, height / scale), size)


def _read_with_pillow(item: Any, max_side: int | None, mode: str) -> np.ndarray:
    if getattr(item, "tile", None) and os.path.isfile(item.filename) and not item.tell():
        item = item.filename  # a PIL image that is only opened has all of its file still to give
    if is_path(item):
        with _opened(item) as picture:
            size = _fitted(picture.size, max_side)
            # A JPEG then gives its luma alone, and skips detail that shrinking would remove.
            draft = picture.draft(mode, (2 * size[0], 2 * size[1]))
            return _render(picture, mode, max_side, draft[1] if draft else None, size)
    if not isinstance(item, Image.Image):
        values = to_8_bit(channels_last(np.asarray(item)))
        _check_size("the array", values.shape[1], values.shape[0])
        if values.ndim == 2 and mode == "L" and max(values.shape) <= (max_side or math.inf):
            return values
        return _render(Image.fromarray(values), mode, max_side)
    with _blaming(getattr(item, "filename", "") or "the PIL image"):
        _check_size("the PIL image", *item.size)
        return _render(item, mode, max_side)


@contextmanager
def _opened(path: Any) -> Iterator[Image.Image]:
    path = os.path.expanduser(path)
    with open(path, "rb") as file, _blaming(path):
        raw = os.path.splitext(path)[1][1:].lower() in _RAW.split()
        deep = read_deep(file, partial(_check_size, path)) if not raw else None
        with deep or Image.open(file) as picture:
            # Pillow would run Ghostscript on the first, and give only the preview of the second.
            if picture.format == "EPS" or (picture.format == "TIFF" and raw):
                raise UnidentifiedImageError
            _check_size(path, *picture.size)
            yield picture


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Tell a bad file, which a run may skip, from a failing system, which must stop it."""
    try:
        yield
    except (MemoryError, TooLarge):
        raise
    except Image.DecompressionBombError:
        raise TooLarge(path, f"is {_OVER_THE_LIMIT}") from None
    except UnidentifiedImageError:
        raise UnreadableImage(path, _diagnose(Path(path))) from None
    except UserError as error:
        raise UnreadableImage(path, str(error)) from None
    except Exception as error:  # Pillow's decoders raise all kinds
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise OSError(error.errno, error.strerror, path) from error
        raise UnreadableImage(path, f"is truncated or damaged ({error})") from None


def _check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(name, f"is {width}×{height}, {_OVER_THE_LIMIT}")


def _diagnose(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(12)
    if not head:
        return "is empty"
    is_heic = head[4:10] in (b"ftyphe", b"ftypmi")
    if name := "HEIC" if is_heic else _UNCOMMON_FORMATS.get(path.suffix.lower()):
        return f"is in the {name} format, for which no decoder is installed: convert it to PNG"
    return "is not a picture"


def _fitted(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    shrink = min(1.0, max_side / max(size)) if max_side else 1.0
    return max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))


def _render(
    picture: Image.Image,
    mode: str,
    max_side: int | None,
    box: Any = None,
    drafted_size: tuple[int, int] | None = None,
) -> np.ndarray:
    """`box` and `drafted_size` say what a JPEG that shrank while decoding should become."""
    picture.load()
    size = drafted_size if box and drafted_size else _fitted(picture.size, max_side)
    orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in range(2, 9):
        picture, box = ImageOps.exif_transpose(picture), None
        size = (size[1], size[0]) if orientation in _SIDEWAYS else size
    if picture.mode in _DEEP_MODES:
        picture = Image.fromarray(to_8_bit(np.asarray(picture)))
    elif picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    elif picture.mode == "LAB":
        picture = picture.convert("RGB")
    if picture.mode != mode:
        picture = picture.convert(mode)
    if picture.size != size:
        picture = picture.resize(size, Image.Resampling.BILINEAR, box)
    return np.asarray(picture)
