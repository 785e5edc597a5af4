"""JPEG, which gives its luma alone for grey, and skips the detail that shrinking would remove.

simplejpeg decodes sound grey and colour files, and releases the interpreter's lock. It has no way
to go on past a harmless flaw and still stop at a fatal one, and it lacks some layouts. Pillow,
which has the same libjpeg-turbo inside, reads those files.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from gpubof.core.errors import UserError
from gpubof.data.decoders.orientation import orientation_of
from gpubof.data.decoders.reading import TRUNCATED, Reading, check_size
from gpubof.data.decoders.render import (
    from_grey,
    from_pillow,
    from_samples,
    render,
    turn_and_shrink,
)

SIGNATURE = b"\xff\xd8\xff"
_DCT_FRAMES, _LOSSLESS_FRAME, _APP1, _SCAN = (0xC0, 0xC1, 0xC2), 0xC3, 0xE1, 0xDA
_EXIF, _XMP, _END = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"\xff\xd9"
_SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]([\x01-\x04])(.{5,11})", re.DOTALL)
# Unlike ways for the data to go on: as zeros, or as noise that leads into any restart marker.
_TAILS = [b""] + [
    b"".join(bytes(range(first, 0, -1)) + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
    for first in (0xFE, 0xAA, 0x55)
]
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
# The segments of metadata that bear on the picture, with the bytes that a sound one has at least.
_SHORTEST = {0xE0: 18, _APP1: 0, 0xEE: 16}
_LOST_PIXELS = re.compile("premature end of data segment|instead of RST")  # libjpeg's warnings
_PADDING = bytes(16)


class _Header(NamedTuple):
    size: tuple[int, int]  # the width and height as stored
    bits: int
    components: int
    orientation: int
    length: int  # in bytes


def read_jpeg(data: bytes, reading: Reading, modes: Sequence[str]) -> list[np.ndarray]:
    """The picture in each of the modes "L" and "RGB" that are asked for."""
    if header := _read_header(data):
        check_size(*header.size)
        if header.bits > 8:
            return _read_deep(data, header, reading, modes)
        if not reading.bands:
            with suppress(ValueError):
                if header.components == 1:
                    return from_grey(_read_sound(data, header, reading, "L"), modes)
                return [_read_sound(data, header, reading, mode) for mode in modes]
    data = _with_end_marker(_bare(data), reading)
    if reading.rule > 1:
        _require_every_block(data)
    return [_read_unusual(data, reading, mode) for mode in modes]


def _read_header(data: bytes) -> _Header | None:
    """None unless the segments follow each other exactly, and describe a usual kind of frame."""
    at, last, exif, xmp = 2, len(data) - 10, b"", b""
    size, bits, components = (0, 0), 0, 0
    while at < last and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _SCAN:
            orientation = orientation_of(exif, xmp)
            return _Header(size, bits, components, orientation, end) if all(size) else None
        if marker == _APP1:
            if data.startswith(_EXIF, at + 4):
                exif += data[at + 4 + len(_EXIF) : end]
            elif data.startswith(_XMP, at + 4):
                xmp = data[at + 4 : end]
        elif marker in _DCT_FRAMES or (marker == _LOSSLESS_FRAME and data[at + 4] > 8):
            if (components := data[at + 9]) not in (1, 3):
                return None
            size = data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]
            bits = data[at + 4]
        at = end
    return None


def _read_sound(data: bytes, header: _Header, reading: Reading, mode: str) -> np.ndarray:
    (width, height), size = header.size, reading.shrunk(header.size)
    # As in Pillow's draft mode, at least a factor of two is left to the better filter.
    room = min(width // (2 * size[0]), height // (2 * size[1]))
    scale = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
    pixels = simplejpeg.decode_jpeg(
        data,
        "GRAY" if mode == "L" else "RGB",
        min_width=-(-width // scale),
        min_height=-(-height // scale),
        min_factor=2,
    )
    if size == header.size and header.orientation == 1:
        return pixels[..., 0] if mode == "L" else pixels
    image = Image.frombuffer(mode, pixels.shape[1::-1], pixels.data, "raw", mode, 0, 1)
    return turn_and_shrink(image, header.orientation, mode, size, (width / scale, height / scale))


def _read_unusual(data: bytes, reading: Reading, mode: str) -> np.ndarray:
    image = JpegImageFile(BytesIO(data))
    size = reading.shrunk(image.size)
    draft = image.draft("RGB" if reading.bands else mode, (2 * size[0], 2 * size[1]))
    orientation = orientation_of(image.info.get("exif"), image.info.get("xmp"))
    chosen = from_pillow(image, reading).image
    return turn_and_shrink(chosen, orientation, mode, size, draft[1][2:] if draft else None)


def _read_deep(
    data: bytes, header: _Header, reading: Reading, modes: Sequence[str]
) -> list[np.ndarray]:
    from imagecodecs import jpeg8_decode

    if data.rfind(_END) < header.length:  # this decoder would make up the missing pixels
        raise UserError(TRUNCATED)
    picture = from_samples(jpeg8_decode(data), reading, header.orientation)
    return render(picture, reading, modes)


def _bare(data: bytes) -> bytes:
    """The file without stray bytes and needless metadata, whose flaws would stop Pillow."""
    kept, at = [data[:2]], 2
    while (found := _SEGMENT.search(data, at)) and (marker := found[1][0]) != _SCAN:
        at = found.start() + 2 + max(2, int.from_bytes(found[2]))
        segment = data[found.start() : at]
        if marker < 0xE0 or (marker in _SHORTEST and len(segment) >= _SHORTEST[marker]):
            kept.append(segment)
    return b"".join([*kept, data[found.start() :]]) if found else data


def _require_every_block(data: bytes) -> None:
    """Where data are missing before an end marker, libjpeg only warns, and fills in grey."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY")
    except ValueError as warning:
        if _LOST_PIXELS.search(str(warning)):
            raise UserError("is truncated or damaged: some of its pixels are missing") from None


def _with_end_marker(data: bytes, reading: Reading) -> bytes:
    """The file with the end marker that it may lack. One that has lost pixels too is refused."""
    image = JpegImageFile(file := BytesIO(data))
    check_size(*image.size)
    first_scan = data.rfind(b"\xff\xda", 0, file.tell())
    if data.rfind(_END) > first_scan:
        return data
    data = data.removesuffix(b"\xff")
    # Zeros to spare are padding, or fill the rest of an unfinished download. Neither is a pixel.
    if reading.rule > 1 and data.endswith(_PADDING) and _is_complete(data[: -len(_PADDING)]):
        data = data.rstrip(b"\0") + _PADDING[:4]
    if not _has_every_scan(data[first_scan:], image) or not _is_complete(data):
        raise UserError(TRUNCATED)
    return data + _END


def _is_complete(data: bytes) -> bool:
    """Whether the last scan is whole, so that what follows the data makes no difference."""
    return len({hash(JpegImageFile(BytesIO(data + tail + _END)).tobytes()) for tail in _TAILS}) == 1


def _has_every_scan(scans: bytes, image: JpegImageFile) -> bool:
    """Whether the scans bring all 64 coefficients of every component to full precision."""
    finished = 0
    for (components,), fields in _SCAN_HEADER.findall(scans):
        first, last, precision = fields[2 * components :].ljust(3, b"\xff")[:3]
        if not image.info.get("progressive"):
            finished += 64 * components
        elif not precision & 0x0F:
            finished += (last - first + 1) * components
    return finished >= 64 * image.layers
