"""PNG. A decoder sees only the chunks that make pixels, so no other chunk can harm it."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

from PIL.PngImagePlugin import PngImageFile

from gpubof.core.errors import UserError
from gpubof.data.decoders.orientation import orientation_of
from gpubof.data.decoders.reading import TRUNCATED, Reading, check_size
from gpubof.data.decoders.render import Picture, from_pillow, from_samples

_GREY, _RGB, _PALETTE = 0, 2, 3  # colour types
_BANDS = {_GREY: 1, _RGB: 3, _PALETTE: 1, 4: 2, 6: 4}
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_EXIF_AS_TEXT, _XMP = b"Raw profile type exif", b"XML:com.adobe.xmp"
_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
_LONGEST_TEXT = 1 << 24  # bytes, once inflated


def read_png(file: BinaryIO, reading: Reading) -> Picture:
    """Pillow decodes up to 8 bits a sample, and imagecodecs 16, which Pillow would cut short."""
    width, height, depth, colour = struct.unpack(">16xIIBB", file.read(26))
    check_size(width, height)
    file.seek(0)
    data = memoryview(file.read())
    kept, exif, texts = [data[:8]], None, {}
    for kind, chunk in _chunks(data):
        if _makes_pixels(kind, chunk, colour):
            kept.append(chunk)
        elif kind == b"eXIf":
            exif = bytes(chunk[8:-4])
        elif kind in _TEXT_CHUNKS:
            keyword, _, rest = bytes(chunk[8:-4]).partition(b"\0")
            if keyword in (_EXIF_AS_TEXT, _XMP):
                texts[keyword] = _text(kind, rest)
    with suppress(ValueError):  # three lines of heading come before the hexadecimal digits
        exif = exif or bytes.fromhex(texts.get(_EXIF_AS_TEXT, b"").split(b"\n", 3)[-1].decode())
    orientation, bare = orientation_of(exif, texts.get(_XMP)), b"".join([*kept, _END])
    if depth == 16:
        from imagecodecs import png_decode

        return from_samples(png_decode(bare), reading, orientation)
    image = PngImageFile(BytesIO(bare))
    check_size(*image.size)
    # Pillow leaves rows at zero, without a word, if the compressed stream ends early.
    last_rows = (image.crop((0, y, width, y + 1)) for y in range(max(0, height - 2), height))
    if reading.rule > 1 and not all(row.getbbox(alpha_only=False) for row in last_rows):
        needed = height * (1 + -(-width * _BANDS[colour] * depth // 8))
        stream = b"".join(chunk[8:-4] for chunk in kept if chunk[4:8] == b"IDAT")
        if len(zlib.decompressobj().decompress(stream, needed)) < needed:
            raise UserError(TRUNCATED)
    return from_pillow(image, reading, orientation)


def _makes_pixels(kind: bytes, chunk: memoryview, colour: int) -> bool:
    """Damaged transparency counts as none, and only a picture of indices needs its palette."""
    if kind == b"tRNS":
        fits = colour == _PALETTE or len(chunk) - 12 == {_GREY: 2, _RGB: 6}.get(colour)
        return fits and chunk[-4:] == _checksum(chunk[:-4])
    return kind in (b"IHDR", b"IDAT") or (kind == b"PLTE" and colour == _PALETTE)


def _checksum(chunk: memoryview) -> bytes:
    return zlib.crc32(chunk[4:]).to_bytes(4)


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind == b"IEND":
            return
        chunk = data[at : (at := at + 12 + length)]
        if 0 < at - len(data) <= 4:  # the file has lost only some of its last checksum
            chunk = memoryview(b"".join([body := chunk[: 8 + length], _checksum(body)]))
        yield kind, chunk


def _text(kind: bytes, content: bytes) -> bytes:
    """A text chunk's text, from what follows its keyword. Damaged text counts as none."""
    if kind == b"tEXt":
        return content
    text = content[1:] if kind == b"zTXt" else content[2:].split(b"\0", 2)[-1]
    if kind == b"iTXt" and content.startswith(b"\0"):
        return text
    try:
        return zlib.decompressobj().decompress(text, _LONGEST_TEXT)
    except zlib.error:
        return b""
