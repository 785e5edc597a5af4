"""Ordinary JPEG files, decoded by simplejpeg, which releases the interpreter's lock."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from gpubof.data.decoders.orientation import orientation_of

SIGNATURE = b"\xff\xd8\xff"
_ORDINARY_FRAMES, _APP1, _SCAN = (0xC0, 0xC1, 0xC2), 0xE1, 0xDA
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"


class Header(NamedTuple):
    size: tuple[int, int]  # the width and height as stored
    orientation: int


def read_header(data: bytes) -> Header | None:
    """None unless the file is a well-formed, Huffman-coded JPEG of 8-bit grey or colour."""
    at, last, size, exif, xmp = 2, len(data) - 10, None, b"", b""
    while at < last and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _SCAN:
            return Header(size, orientation_of(exif, xmp)) if size else None
        if marker == _APP1:
            if data.startswith(_EXIF, at + 4):
                exif += data[at + 4 + len(_EXIF) : end]
            elif data.startswith(_XMP, at + 4):
                xmp = data[at + 4 : end]
        elif marker in _ORDINARY_FRAMES and data[at + 4] == 8 and data[at + 9] in (1, 3):
            width, height = data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]
            size = (width, height) if width and height else None
        at = end
    return None


def decode(data: bytes, mode: str, size: tuple[int, int], scale: int) -> np.ndarray:
    """(H, W) luma or (H, W, 3) RGB at 1/`scale` of the size. Any irregularity raises ValueError."""
    pixels = simplejpeg.decode_jpeg(
        data,
        "GRAY" if mode == "L" else "RGB",
        min_width=-(-size[0] // scale),
        min_height=-(-size[1] // scale),
        min_factor=2,
    )
    return pixels[..., 0] if mode == "L" else pixels
