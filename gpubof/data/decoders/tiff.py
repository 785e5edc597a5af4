"""TIFF of any depth, compression and number of bands."""

from os import SEEK_END
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from gpubof.core.errors import UserError
from gpubof.data.decoders.formats import read_with_pillow
from gpubof.data.decoders.orientation import orientation_of
from gpubof.data.decoders.pixels import to_8_bit
from gpubof.data.decoders.reading import TRUNCATED, Reading, check_size
from gpubof.data.decoders.render import Picture, from_samples

# The values of the tags PhotometricInterpretation, Compression and ExtraSamples.
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_COLOURS = {_MIN_IS_WHITE: 1, _MIN_IS_BLACK: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3}
_UNCOMPRESSED, _FAX, _OLD_JPEG, _JPEG = 1, (2, 3, 4), 6, 7
_PREMULTIPLIED, _ALPHA = 1, 2


def read_tiff(file: BinaryIO, reading: Reading) -> Picture:
    """The first page that is not marked as a thumbnail."""
    from tifffile import TiffFile

    _require_first_page(file)
    with TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        if page.is_reduced and reading.rule > 1 and not _needs_libtiff(page, reading):
            pages: Any = tiff.pages
            full = (one for one in pages if not (one.is_reduced or one.is_mask))
            page = next((one for one in full if not _needs_libtiff(one, reading)), page)
        check_size(page.imagewidth, page.imagelength)
        if _needs_libtiff(page, reading):
            return read_with_pillow(file, reading)
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
        if page.compression != _UNCOMPRESSED and end > tiff.filehandle.size:
            raise UserError(TRUNCATED)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        stored, xmp = page.tags.valueof("Orientation"), page.tags.valueof("XMP")
        xmp = xmp.encode() if isinstance(xmp, str) else xmp if isinstance(xmp, bytes) else None
        orientation = int(stored) if isinstance(stored, int) else orientation_of(None, xmp)
        if page.photometric == _PALETTE:
            is_wide = reading.rule == 1 or page.colormap.max() > 255  # some writers use 8 bits
            colours = (page.colormap.T >> 8 * is_wide).astype(np.uint8)
            return from_samples(colours.take(values[..., 0], 0), reading, orientation)
        return Picture(_image_of(values, page, reading), orientation)


def _require_first_page(file: BinaryIO) -> None:
    """Many writers put the tags last, so a cut file has none. tifffile would log that first."""
    head = file.read(16)
    offset = head[8:] if b"+" in head[2:4] else head[4:8]  # BigTIFF's is longer
    if int.from_bytes(offset, "little" if head[:2] == b"II" else "big") >= file.seek(0, SEEK_END):
        raise UserError(TRUNCATED)
    file.seek(0)


def _needs_libtiff(page: Any, reading: Reading) -> bool:
    """Pillow's libtiff converts more colour models, and mends the faulty lines of a fax."""
    from tifffile import TIFF

    model, compression = page.photometric, page.compression
    if model not in _COLOURS or compression == _OLD_JPEG or compression not in TIFF.DECOMPRESSORS:
        return True
    if model == _YCBCR:
        return compression != _JPEG or page.planarconfig != 1
    if compression in _FAX:
        return page.size <= (Image.MAX_IMAGE_PIXELS or page.size)
    extra = page.samplesperpixel > _COLOURS[model]
    if reading.rule == 1 and page.bitspersample == 8 and (extra or page.dtype == np.int8):
        return True
    return model == _PALETTE and extra


def _image_of(values: np.ndarray, page: Any, reading: Reading) -> Image.Image:
    model, count = page.photometric, values.shape[2]
    if values.dtype == np.uint8 and isinstance(bits := page.bitspersample, int) and bits < 8:
        values = (values.astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)
    if values.dtype != np.uint8 and "GDAL_NODATA" in page.tags and reading.rule > 1:
        values = _without_gaps(values, page.nodata)
    if reading.bands:
        return Image.fromarray(to_8_bit(values, reading))
    colours = _COLOURS[model]
    kinds = dict(zip(range(colours, count), page.extrasamples, strict=False))
    kinds = {colours: _ALPHA} if reading.rule == 1 and count > colours else kinds
    alpha = [band for band, kind in kinds.items() if kind in (_PREMULTIPLIED, _ALPHA)][:1]
    if model == _CMYK:
        pixels = to_8_bit(values[..., :4], reading, alpha=False)
        return Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
    # A grey file with more bands is a multispectral one, which is shown by its first three.
    bands = [band for band in range(count) if band not in alpha]
    bands = bands[: 3 if len(bands) >= 3 else 1] + alpha
    pixels = to_8_bit(values if len(bands) == count else values[..., bands], reading)
    if model == _MIN_IS_WHITE:
        shades = len(bands) - len(alpha)
        pixels = np.dstack([255 - pixels[..., :shades], pixels[..., shades:]])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if alpha and kinds[alpha[0]] == _PREMULTIPLIED:
        premultiplied = Image.frombytes(image.mode[:-1] + "a", image.size, image.tobytes())
        return premultiplied.convert(image.mode)
    return image


def _without_gaps(values: np.ndarray, no_data: float) -> np.ndarray:
    """A map's declared gaps take their band's least value, so that they hide none of the scene."""
    gaps = np.isnan(values) if np.isnan(no_data) else values == no_data
    least = np.ma.masked_array(values, gaps).min((0, 1)).filled(0)
    return np.where(gaps, least, values)
