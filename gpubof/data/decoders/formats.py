"""The formats that need only a look at their header and one call of a library."""

import math
import struct
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from gpubof.data.decoders.orientation import orientation_of
from gpubof.data.decoders.reading import Reading, check_size
from gpubof.data.decoders.render import Picture, from_pillow, from_samples

_TILE_PART = 0xFF90  # a marker of JPEG 2000
_JPEG_XL_BITS = (9, 13, 18, 30)
_JPEG_XL_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def read_with_pillow(file: BinaryIO, reading: Reading) -> Picture:
    """Any format that Pillow or a plug-in of the user's knows."""
    return _loaded(_open_with_pillow(file), reading)


def _open_with_pillow(file: BinaryIO) -> Any:
    """As `Image.open`, but with our limit on pixels. Pillow's is lower, and is the process's."""
    Image.preinit()
    Image.init()
    file.seek(0)
    prefix = file.read(16)
    for name in [*Image.ID]:
        factory, accepts = Image.OPEN[name]
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # "not my format"
            verdict = not accepts or accepts(prefix)  # text says why a format cannot be read
            if verdict and not isinstance(verdict, str) and name != "EPS":  # EPS runs Ghostscript
                file.seek(0)
                image = factory(file, "")
                check_size(*image.size)
                return image
    raise UnidentifiedImageError


def _loaded(image: Image.Image, reading: Reading) -> Picture:
    image.load()
    return from_pillow(image, reading, orientation_of(image.info.get("exif")))


def read_ppm(file: BinaryIO, reading: Reading) -> Picture:
    """Binary colour PPM, whose deep samples Pillow would cut short."""
    image = _open_with_pillow(file)
    codec, _, offset, arguments = image.tile[0]
    white = arguments[-1] if codec == "ppm" else 255
    if white <= 255:
        return _loaded(image, reading)
    file.seek(offset)
    values = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
    stated = None if white == 65535 else white  # cameras write 65535 for 10 or 12 bits too
    return from_samples(values.reshape(image.height, image.width, 3), reading, white=stated)


def read_webp(file: BinaryIO, reading: Reading) -> Picture:
    """The first frame."""
    from imagecodecs import webp_decode

    data, chunks, at = file.read(), dict[bytes, bytes](), 12
    whole = b""  # the file without the metadata after its pixels, which may be cut short
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, at)
        chunks.setdefault(kind, data[at + 8 : at + 8 + length])
        if kind in (b"EXIF", b"XMP ") and chunks.keys() & {b"VP8 ", b"VP8L"}:
            whole = whole or b"RIFF" + (at - 8).to_bytes(4, "little") + data[8:at]
        at += 8 + length + length % 2
    if canvas := chunks.get(b"VP8X"):
        check_size(*(int.from_bytes(canvas[at : at + 3], "little") + 1 for at in (4, 7)))
    elif lossless := chunks.get(b"VP8L"):
        bits = int.from_bytes(lossless[1:5], "little")
        check_size((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    elif lossy := chunks.get(b"VP8 "):
        check_size(*(side & 0x3FFF for side in struct.unpack_from("<HH", lossy, 6)))
    orientation = orientation_of(chunks.get(b"EXIF"), chunks.get(b"XMP "))
    return from_samples(webp_decode(whole or data, 0), reading, orientation)


def read_jpeg_2000(file: BinaryIO, reading: Reading) -> Picture:
    """Pillow converts more colour spaces, and imagecodecs keeps every band and bit."""
    from imagecodecs import jpeg2k_decode

    data = file.read()
    start = data.index(b"\xff\x4f\xff\x51")  # the codestream, which begins with its sizes
    right, bottom, left, top, bands, depth = struct.unpack_from(">8x4I16xHB", data, start)
    check_size(right - left, bottom - top)
    if _lacks_only_its_end(data[start:]):
        file = BytesIO(data := data + b"\xff\xd9")
    boxes = data[:start]  # a bare codestream has none, and so cannot mark an alpha
    is_cmyk = b"colr\x01\0\0\0\0\0\x0c" in boxes
    has_alpha = bands in (2, 4) and (not boxes or b"cdef" in boxes)
    is_plain = depth < 8 and (bands in (1, 3) or has_alpha)  # `depth` is bits - 1, +128 if signed
    if reading.rule == 1 or is_cmyk or is_plain:
        return read_with_pillow(file, reading)
    values = jpeg2k_decode(data, planar=False, numthreads=1)
    if values.ndim == 3 and not (has_alpha or reading.bands):
        values = values[..., :3] if bands >= 3 else values[..., 0]
    return from_samples(values, reading)


def _lacks_only_its_end(codestream: bytes) -> bool:
    """Whether the data stop just where the last part of the last tile does."""
    right, bottom, width, height, left, top = struct.unpack_from(">8xII8x4I", codestream)
    at, tiles = 2, set()
    with suppress(struct.error):
        while at < len(codestream):
            marker, length, tile, tile_bytes = struct.unpack_from(">HHHI", codestream, at)
            if marker == _TILE_PART:
                tiles.add(tile)
            at += max(2, tile_bytes if marker == _TILE_PART else 2 + length)
    count = math.ceil((right - left) / width) * math.ceil((bottom - top) / height)
    return at == len(codestream) and len(tiles) == count and not codestream.endswith(b"\xff\xd9")


def read_jpeg_xl(file: BinaryIO, reading: Reading) -> Picture:
    """The first frame, which libjxl turns upright."""
    from imagecodecs import jpegxl_decode

    data, at = file.read(), 0
    while not data.startswith(b"\xff\x0a", at):  # the codestream may lie in a box
        size, kind = struct.unpack_from(">I4s", data, at)
        header = (16 if size == 1 else 8) + 4 * (kind == b"jxlp")
        at += header if kind in (b"jxlc", b"jxlp") else max(size, header)
    height, width = _jpeg_xl_size(int.from_bytes(data[at + 2 : at + 12], "little"))
    check_size(width, height)
    values = jpegxl_decode(data, 0, numthreads=1)
    if values.ndim == 3 and values.shape[:2] not in ((height, width), (width, height)):
        values = np.moveaxis(values, 0, 2)  # extra bands come as planes
        if not reading.bands:
            values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    return from_samples(values, reading)


def _jpeg_xl_size(bits: int) -> tuple[int, int]:
    """The height and width in a codestream's size header, which is read from its lowest bit."""

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if in_eighths else take(_JPEG_XL_BITS[take(2)]) + 1

    in_eighths = take(1)
    height, ratio = side(), take(3)
    wide, high = _JPEG_XL_RATIOS[ratio - 1]
    return height, height * wide // high if ratio else side()
