"""Which way up a picture is stored. No flaw in its metadata is an error."""

import re
import struct
from contextlib import suppress

_TAG = 0x0112
_FORMATS = {3: "H", 4: "I", 8: "h", 9: "i"}  # TIFF's integer types
_XMP = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def orientation_of(exif: bytes | None, xmp: bytes | None = None) -> int:
    """The EXIF orientation, where 1 is upright. XMP counts only if EXIF has none."""
    if exif and (stored := _from_exif(exif)) is not None:
        return stored
    found = _XMP.search(xmp) if xmp else None
    return int(found[1]) if found else 1


def _from_exif(exif: bytes) -> int | None:
    while exif.startswith(b"Exif\0\0"):
        exif = exif[6:]
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error, KeyError):
        [start] = struct.unpack_from(order + "I", exif, 4)
        [count] = struct.unpack_from(order + "H", exif, start)
        wanted = struct.pack(order + "H", _TAG)
        for at in range(start + 2, min(len(exif), start + 2 + 12 * count), 12):
            if exif.startswith(wanted, at):
                [kind] = struct.unpack_from(order + "H", exif, at + 2)
                return struct.unpack_from(order + _FORMATS[kind], exif, at + 8)[0]
    return None
