"""Pictures as users really save them give the clean picture's pixels, or a clear message."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from imagecodecs import png_encode
from PIL import Image
from support import picture

from gpubof import BagOfFeatures, UnreadableImage, UserError, Vocabulary, read_image

RGB = picture("blobs", 0)
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
WIDE = GREY.astype(np.uint16)


def assert_reads_as(item, expected, within=0, max_side=None):
    found = read_image(item, max_side)
    assert found.dtype == torch.uint8
    assert found.shape == expected.shape
    assert np.abs(found.numpy().astype(int) - expected).max() <= within


def png(width, height, depth=8, colour_type=0, rows=b""):
    """Pillow cannot write 16-bit colour, nor a header without its picture."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize(
    ("name", "pixels", "mode", "options", "within"),
    [
        ("a.png", RGB, None, {}, 0),
        ("a.BMP", RGB, None, {}, 0),
        ("a.tiff", RGB, None, {"compression": "tiff_lzw"}, 0),
        ("a.ppm", RGB, None, {}, 0),
        ("a.pgm", GREY, None, {}, 0),
        ("a.gif", GREY, None, {}, 0),
        ("a.webp", RGB, None, {"lossless": True}, 0),
        ("a.JPG", RGB, None, {"quality": 100, "progressive": True}, 1),
        ("cmyk.jpg", RGB, "CMYK", {"quality": 100}, 2),
        ("lab.tiff", RGB, "LAB", {}, 2),
        ("a_png.jpg", RGB, None, {"format": "PNG"}, 0),
        ("rgba.png", RGB, "RGBA", {}, 0),
        ("la.png", RGB, "LA", {}, 0),
        ("16.png", WIDE * 257, None, {}, 0),
        ("16.pgm", WIDE * 257, None, {}, 0),
        ("14_in_16.png", WIDE * 64 + 31, None, {}, 0),
        ("12_in_16.tiff", WIDE * 16, None, {}, 0),
        ("10_in_16.tiff", WIDE * 4 + 3, None, {}, 0),
        ("big_endian.tiff", (WIDE * 257).astype(">u2"), None, {}, 0),
        ("32.tiff", GREY.astype(np.int32), None, {}, 0),
        ("unit.tiff", GREY / np.float32(255), None, {}, 0),
        ("float.tiff", GREY.astype(np.float32), None, {}, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats_and_depths(tmp_path, name, pixels, mode, options, within):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(tmp_path / name, **options)
    assert_reads_as(tmp_path / name, GREY, within)
    with Image.open(tmp_path / name) as opened:
        assert_reads_as(opened, GREY, 2 * within)


@pytest.mark.parametrize("factor", [257, 16], ids=["16 bits", "12 bits in 16"])
@pytest.mark.parametrize("kind", ["png", "tiff", "ppm", "wide.ppm"])
def test_deep_colour(tmp_path, factor, kind):
    deep, (height, width), path = RGB.astype(np.uint16) * factor, GREY.shape, tmp_path / f"a.{kind}"
    if kind == "png":
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep)
        path.write_bytes(png(width, height, 16, 2, rows))
    elif "ppm" in kind:
        header = f"P6 {width} {height} {4095 if (factor, kind) == (16, 'ppm') else 65535}\n"
        path.write_bytes(header.encode() + deep.astype(">u2").tobytes())
    else:
        tifffile.imwrite(path, deep, photometric="rgb", compression="zlib")
    assert_reads_as(path, GREY, 1)


DEEP = RGB.astype(np.uint16) * 16


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GREY / 255, {}),
        (np.float16(GREY), {}),
        (np.float32(GREY), {"byteorder": ">", "compression": "zlib"}),
        (np.float32(RGB / 255), {"photometric": "rgb"}),
        (
            np.moveaxis(DEEP, 2, 0),
            {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"},
        ),
        (np.dstack([DEEP, np.full_like(WIDE, 65535)]), {"photometric": "rgb"}),
        (np.dstack([255 - RGB, 0 * WIDE]) * 257, {"photometric": "separated"}),
        ((255 - WIDE) * 257, {"photometric": "miniswhite"}),
        (np.rot90(WIDE * 257), {"extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_deep_tiffs(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_reads_as(tmp_path / "a.tif", GREY)


def test_deep_grey_with_transparency(tmp_path):
    (tmp_path / "a.png").write_bytes(png_encode(np.dstack([WIDE * 16, np.full_like(WIDE, 65535)])))
    assert_reads_as(Image.open(tmp_path / "a.png"), GREY)
    Image.fromarray(WIDE * 257).save(tmp_path / "b.png", transparency=257 * int(GREY[0, 0]))
    assert_reads_as(tmp_path / "b.png", np.where(GREY[0, 0] == GREY, 255, GREY))


def test_a_dark_16_bit_picture_stays_dark(tmp_path):
    Image.fromarray(WIDE // 8 * 257).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", GREY // 8)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_transparency_is_laid_on_white(tmp_path, name):
    pixels = np.zeros((4, 6, 4), np.uint8)
    pixels[:, :3, 3] = 255
    Image.fromarray(pixels).save(tmp_path / name)
    assert_reads_as(tmp_path / name, np.array([[0, 0, 0, 255, 255, 255]] * 4))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, GREY[:, ::-1]),
        (3, GREY[::-1, ::-1]),
        (5, GREY.T),
        (6, np.rot90(GREY)),
        (8, np.rot90(GREY, -1)),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_exif_orientation(tmp_path, suffix, orientation, stored):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    options = {"quality": 100} if suffix == "jpg" else {"lossless": True}
    Image.fromarray(stored).save(path, exif=exif, **options)
    assert_reads_as(path, GREY, suffix == "jpg")
    assert_reads_as(path, read_image(GREY, 50).numpy(), suffix == "jpg", max_side=50)


def test_shrinks_but_never_enlarges(tmp_path):
    large = np.asarray(Image.fromarray(GREY[:75, :80]).resize((2403, 1801), Image.BICUBIC))
    Image.fromarray(large).save(tmp_path / "a.jpg", quality=98)
    expected = np.asarray(Image.fromarray(large).resize((300, 225), Image.BILINEAR))
    assert_reads_as(tmp_path / "a.jpg", expected, 2, max_side=300)
    assert_reads_as(large, expected, max_side=300)
    assert_reads_as(GREY, GREY, max_side=300)


def test_100_megapixels_are_read_and_257_refused(tmp_path, recwarn):
    Image.new("L", (12500, 8000), 77).save(tmp_path / "a.jpg")
    assert_reads_as(tmp_path / "a.jpg", np.full((192, 300), 77), 1, max_side=300)
    assert not recwarn
    for side in (16032, 60000):
        (tmp_path / "b.png").write_bytes(png(side, side))
        with pytest.raises(UserError, match=r"b\.png .*limit of 256 megapixels"):
            read_image(tmp_path / "b.png", 300)


def truncated(kind):
    Image.fromarray(RGB).save(whole := io.BytesIO(), kind)
    return whole.getvalue()[: whole.tell() * 2 // 3]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.jpg", truncated("JPEG"), "truncated"),
        ("a.png", truncated("PNG"), "truncated"),
        ("a.bmp", truncated("BMP"), "truncated"),
        ("a.png", b"", "is empty"),
        ("a.jpg", b"<html>404</html>", "not a picture"),
        ("a.jpg", b"\0\0\0\x18ftypheic" + bytes(64), "damaged"),
        ("a.exr", b"v/1\x01" + bytes(64), "OpenEXR"),
        ("a.NEF", truncated("TIFF"), "camera raw"),
        (
            "a.png",
            b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n",
            "not a picture",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files_are_named(tmp_path, labelled, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImage, match=f"{name} .*{reason}"):
        BagOfFeatures(vocabulary=Vocabulary(8)).fit([*labelled[0], tmp_path / name])


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "item",
    [
        GREY, GREY[..., None], GREY[None], RGB, np.moveaxis(RGB, 2, 0), RGB / 255, RGB * 1.0,
        GREY.astype(np.int64), GREY.astype(np.float16), read_only(RGB), np.asfortranarray(GREY),
        GREY[::-1].copy()[::-1], RGB.repeat(2, 1)[:, ::2], GREY.tolist(), Image.fromarray(RGB),
        torch.tensor(GREY), torch.tensor(RGB).permute(2, 0, 1) / 255, torch.tensor(GREY).bfloat16(),
        torch.tensor(GREY / 255, requires_grad=True),
    ],
    ids=lambda item: type(item).__name__,
)  # fmt: skip
def test_arrays_and_tensors(item):
    assert_reads_as(item, GREY)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (np.full((9, 9), np.nan), "NaN"),
        ((GREY - GREY.mean()) / GREY.std(), "standardisation"),
        (GREY / 120, "0..1 or 0..255"),
        (np.zeros((3, 50, 3)), "ambiguous"),
        (np.zeros((9, 9, 9)), "no axis of 1, 3 or 4 channels"),
        (np.zeros((0, 9)), "shape"),
        (None, "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_say_why(item, message):
    with pytest.raises(UserError, match=f"image 1.*{message}"):
        BagOfFeatures(vocabulary=Vocabulary(2)).fit([GREY, item])
