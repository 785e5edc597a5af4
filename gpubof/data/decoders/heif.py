"""HEIC and AVIF, whose container says how to crop, turn and mirror the coded picture."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import Image

from gpubof.data.decoders.formats import read_with_pillow
from gpubof.data.decoders.orientation import orientation_of
from gpubof.data.decoders.reading import Reading, check_size
from gpubof.data.decoders.render import Picture, from_pillow, from_samples


def read_heic(file: BinaryIO, reading: Reading) -> Picture:
    """libheif crops and turns the picture itself, and the EXIF orientation only repeats that."""
    from pillow_heif import open_heif  # which, unlike its plug-in, leaves Pillow as it is

    heif = open_heif(file)
    check_size(*heif.size)
    data = heif.data  # decoding may correct the size
    return from_pillow(
        Image.frombytes(heif.mode, heif.size, data, "raw", heif.mode, heif.stride), reading
    )


def read_avif(file: BinaryIO, reading: Reading) -> Picture:
    """The primary picture, or the first frame."""
    from imagecodecs import avif_decode

    data = file.read()
    boxes = dict(_boxes(data))
    is_sequence = b"moov" in boxes or b"meta" not in boxes
    properties = {} if is_sequence else _primary_properties(boxes[b"meta"])
    if b"ispe" in properties:
        check_size(*struct.unpack_from(">4xII", properties[b"ispe"]))
    flags = data[data.find(b"av1C") + 6]
    depth = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
    # imagecodecs overruns its buffer when asked for one frame of a sequence, and rounds deep
    # values otherwise than rule 1 did. Pillow cannot serve for all, as it refuses large pictures.
    if is_sequence or (depth > 8 and reading.rule == 1):
        return read_with_pillow(file, reading)
    values = avif_decode(data, numthreads=1)
    if b"clap" in properties and reading.rule > 1:
        values = _cropped(values, properties[b"clap"])
    if b"irot" in properties:
        values = np.rot90(values, properties[b"irot"][0] & 3)
    if b"imir" in properties:
        values = np.flip(values, properties[b"imir"][0] & 1)
    turned = properties.keys() & {b"irot", b"imir"}
    return from_samples(values, reading, 1 if turned else orientation_of(None, data), 2**depth - 1)


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and content of each box, up to the first whose size is open-ended or 64-bit."""
    at = 0
    while at + 8 <= len(data) and (size := int.from_bytes(data[at : at + 4])) >= 8:
        yield data[at + 4 : at + 8], data[at + 8 : at + size]
        at += size


def _primary_properties(meta_box: bytes) -> dict[bytes, bytes]:
    """The properties of the main picture, as opposed to those of a thumbnail, tile or alpha."""
    meta = dict(_boxes(meta_box[4:]))
    group = dict(_boxes(meta[b"iprp"]))
    properties, table = [*_boxes(group[b"ipco"])], group[b"ipma"]
    id_bytes, index_bytes, at = 4 if table[0] else 2, 1 + (table[3] & 1), 8
    while at < len(table):
        item, start = int.from_bytes(table[at : at + id_bytes]), at + id_bytes + 1
        at = start + table[start - 1] * index_bytes
        if item == int.from_bytes(meta[b"pitm"][4:]):
            # Indices count from 1, and their top bit says only that a property is essential.
            indices = np.frombuffer(table[start:at], f">u{index_bytes}") % 2 ** (
                8 * index_bytes - 1
            )
            return dict(properties[index - 1] for index in indices if index)
    return {}


def _cropped(values: np.ndarray, aperture: bytes) -> np.ndarray:
    """The box holds a width, a height and the offsets of the centre, each as a fraction."""
    with suppress(ZeroDivisionError, struct.error):
        numbers = struct.unpack(">4IiIiI", aperture)
        width, height, right, down = (numbers[at] / numbers[at + 1] for at in range(0, 8, 2))
        left = int((values.shape[1] - width) / 2 + right)
        top = int((values.shape[0] - height) / 2 + down)
        part = values[top : top + round(height), left : left + round(width)]
        if min(left, top) >= 0 and part.size:
            return part
    return values
