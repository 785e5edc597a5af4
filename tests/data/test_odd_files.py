"""Files from less usual writers, and files that have lost some bytes but not always pixels."""

import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image
from support import texture

from gpubof import UnreadableImage
from gpubof.data.decoders.read import read_pixels

GREY = texture(48, 64)
RGB = np.dstack([GREY] * 3)
WIDE = GREY.astype(np.uint16)


def reads_as(data, expected=GREY):
    np.testing.assert_array_equal(read_pixels(data, None), expected)


def saved(values, kind, **options):
    Image.fromarray(values).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


@pytest.mark.parametrize("values", [RGB, RGB * np.uint16(257)], ids=["8 bits", "16 bits"])
def test_png_chunks_without_pixels_may_be_damaged(values, capfd):
    data = imagecodecs.png_encode(values)
    unchecked = (chunk(kind, bytes([0, 128] * 3))[:-4] + bytes(4) for kind in (b"tRNS", b"PLTE"))
    for damaged in (chunk(b"tRNS", b"\0"), *unchecked):
        reads_as(data[:33] + damaged + data[33:])
    reads_as(data[:-14])
    assert not capfd.readouterr().err


def test_a_png_with_too_few_rows_is_refused_but_black_rows_are_not():
    dark = GREY * (np.arange(48) < 40)[:, None]
    reads_as(data := saved(dark, "PNG"), dark)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in GREY[:40]))
    with pytest.raises(UnreadableImage, match="truncated"):
        read_pixels(data[:33] + chunk(b"IDAT", rows) + chunk(b"IEND", b""), None)


def test_a_webp_may_end_inside_its_metadata():
    tags = Image.Exif()
    tags[0x0112], tags[0x9286] = 3, "a long remark" * 20
    reads_as(saved(RGB, "WEBP", lossless=True, exif=tags)[:-99], GREY[::-1, ::-1])


@pytest.mark.parametrize("bare", [False, True])
def test_jpeg_2000_may_lack_its_end_marker_but_no_tile(bare):
    data = saved(GREY, "JPEG2000", tile_size=(32, 32), no_jp2=bare)
    reads_as(data[:-2])
    with pytest.raises(UnreadableImage, match="truncated"):
        read_pixels(data[:-20], None)


def test_tiffs_of_few_bits_have_their_full_range():
    reads_as(tiff(RGB >> 4, bitspersample=4), (GREY >> 4) * 17)
    reads_as(tiff(GREY, colormap=np.tile(np.arange(256, dtype=np.uint16), (3, 1))))


def test_a_tiff_whose_zero_is_white_keeps_its_alpha():
    alpha = np.where(np.arange(64) < 9, 0, np.full_like(GREY, 255))
    values = np.dstack([255 - GREY, alpha])
    data = tiff(values, photometric="miniswhite", extrasamples=["unassalpha"])
    reads_as(data, np.where(alpha, GREY, 255))


def test_a_tiffs_thumbnail_is_passed_over():
    with tifffile.TiffWriter(file := BytesIO()) as writer:
        writer.write(GREY[::8, ::8], subfiletype=1)
        writer.write(GREY)
    reads_as(file.getvalue())


@pytest.mark.parametrize(("dtype", "gap"), [("f4", np.nan), ("u2", 0), ("u2", 65535)])
def test_a_maps_declared_gaps_do_not_hide_its_scene(dtype, gap):
    values = (30000 + 3 * WIDE).astype(dtype)
    values[:10] = gap
    found = read_pixels(tiff(values, extratags=[(42113, "s", 0, str(gap))]), None)
    assert not found[:10].any()
    assert found[10:].std() > 0.9 * GREY[10:].std()
    assert np.corrcoef(found[10:].ravel(), GREY[10:].ravel())[0, 1] > 0.99


def heic(values):
    pillow_heif.from_pillow(Image.fromarray(values)).save(file := BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("kind", ["TIFF", "HEIC"])
def test_a_refusal_is_one_line_with_nothing_before_it(kind, caplog):
    data = heic(RGB) if kind == "HEIC" else saved(RGB, kind, compression="tiff_lzw")
    with pytest.raises(UnreadableImage, match="truncated") as refusal:
        read_pixels(data[:-300], None)
    assert "\n" not in str(refusal.value)
    assert not caplog.records
