"""Bands, deep values, odd metadata, containers and limits, in the formats other than JPEG."""

import struct
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image
from support import picture, python, texture

from gpubof import DenseSIFT, Images, UnreadableImage, UserError, read_image
from gpubof.core.errors import BadSetting, RefusedFile, TooLarge
from gpubof.data.decoders import reading as settings
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.inputs import source_of

GREY = texture(48, 64)
RGB = np.dstack([GREY, texture(48, 64, 1), texture(48, 64, 2)])
LUMA = np.asarray(Image.fromarray(RGB).convert("L"))
WIDE, RAMP = GREY.astype(np.uint16), np.tile(np.arange(64, dtype=np.uint8) * 4, (48, 1))
OLD = Reading(rule=1)


@pytest.fixture
def read(tmp_path):
    def read(data, reading=None, mode="L"):
        (tmp_path / "picture").write_bytes(data)
        return read_pixels(tmp_path / "picture", reading, mode)

    return read


def tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def saved(values, kind, **options):
    image = Image.fromarray(values) if isinstance(values, np.ndarray) else values
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def heic(values, **options):
    options |= {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    pillow_heif.from_pillow(Image.fromarray(values)).save(file := BytesIO(), **options)
    return file.getvalue()


def ppm(values, white=65535):
    kind = "P6" if values.ndim == 3 else "P5"
    return f"{kind} 64 48 {white}\n".encode() + values.astype(">u2").tobytes()


def jpeg_xl(values, **options):
    return imagecodecs.jpegxl_encode(values, lossless=True, effort=1, numthreads=1, **options)


def turn(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def assert_equal(found, expected, within=0):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).max() <= within


def assert_shows(found, scene):
    assert found.std() > 0.8 * scene.std()
    assert np.corrcoef(found.ravel(), scene.ravel())[0, 1] > 0.98


FORMATS = {
    "HEIC": lambda: heic(RGB),
    "AVIF": lambda: imagecodecs.avif_encode(RGB, level=100, speed=10),
    "JPEG XL": lambda: jpeg_xl(RGB),
    "JPEG XL in a container": lambda: jpeg_xl(RGB, usecontainer=True),
    "JPEG XL, animated": lambda: jpeg_xl(np.stack([RGB, 255 - RGB])),
    "JPEG 2000": lambda: saved(RGB, "JPEG2000"),
    "WebP": lambda: saved(RGB, "WEBP", lossless=True),
    "WebP, animated": lambda: saved(
        RGB, "WEBP", lossless=True, save_all=True, append_images=[Image.fromarray(255 - RGB)]
    ),
    "PNG": lambda: saved(RGB, "PNG"),
    "BMP": lambda: saved(RGB, "BMP"),
    "PPM": lambda: ppm(RGB * np.uint16(257)),
    **{
        f"TIFF, {name}": lambda name=name: tiff(RGB, compression=name, rowsperstrip=16)
        for name in (None, "webp", "jpeg2000", "jpegxl", "zstd", "lzma", "lerc", "png")
    },
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formats_are_read_whole_within_our_limit_alone(read, kind, monkeypatch, recwarn):
    data = FORMATS[kind]()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)  # as its own is to a 200-megapixel file
    assert_equal(read(data, mode="RGB"), RGB, 1)
    assert Image.MAX_IMAGE_PIXELS == 1000 and not recwarn
    if "animated" not in kind:
        with pytest.raises(UnreadableImage, match="truncated"):
            read(data[: len(data) * 3 // 4])
    monkeypatch.setattr(settings, "MAX_PIXELS", 48 * 64 - 1)
    with pytest.raises(TooLarge, match="picture is 64×48, over the limit"):
        read(data)


@pytest.mark.parametrize("shape", [(8, 16), (50, 60), (600, 7), (3, 9000)])
def test_jpeg_xl_sizes_come_from_the_header(read, shape, monkeypatch):
    monkeypatch.setattr(settings, "MAX_PIXELS", 1)
    with pytest.raises(TooLarge, match=f"{shape[1]}×{shape[0]},"):
        read(jpeg_xl(np.zeros(shape, np.uint8)))


def test_reading_leaves_pillow_as_it_was(tmp_path):
    (tmp_path / "a.heic").write_bytes(heic(RGB))
    script = """
import sys
from PIL import Image
Image.init()
before = Image.MAX_IMAGE_PIXELS, dict(Image.OPEN)
from gpubof.data.decoders.read import read_pixels
read_pixels(sys.argv[1], 300)
assert (Image.MAX_IMAGE_PIXELS, Image.OPEN) == before
"""
    done = python("-c", script, tmp_path / "a.heic")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "raw"), ("P", "tiff_lzw"), ("CMYK", "raw"), ("YCbCr", "jpeg")],
)
def test_tiff_colour_models_equal_pillows(read, mode, compression):
    data = saved(Image.fromarray(RGB).convert(mode), "TIFF", compression=compression)
    assert_equal(read(data, mode="RGB"), np.asarray(Image.open(BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_only_a_band_marked_as_alpha_is_transparency(read, factor):
    bands = np.dstack([RGB, RAMP]) * factor
    assert_equal(read(tiff(bands, extrasamples=["unspecified"])), LUMA)
    cover = RAMP[..., None] / 255
    on_white, marked = RGB * cover + 255 * (1 - cover), tiff(bands, extrasamples=["unassalpha"])
    assert_equal(read(marked, mode="RGB"), on_white, 1)
    assert_equal(read(marked, Reading(bands=[0, 1, 2])), LUMA)
    bands[..., :3] = np.rint(RGB * cover).astype(np.uint8) * factor
    assert_equal(read(tiff(bands, extrasamples=["assocalpha"]), mode="RGB"), on_white, 2)


def test_a_blank_alpha_is_ignored():
    blank = np.dstack([RGB, 0 * GREY])
    for item in (blank, blank * np.uint16(257), Image.fromarray(blank)):
        assert_equal(read_pixels(item, None), LUMA)
        assert (read_pixels(item, OLD) == 255).all()


@pytest.mark.parametrize("count", [2, 5, 13])
@pytest.mark.parametrize("layout", ["contig", "separate", "JPEG 2000"])
def test_many_bands(read, count, layout):
    planes = np.stack([texture(48, 64, seed) for seed in range(count)])
    bands = np.ascontiguousarray(np.moveaxis(planes, 0, 2))
    if layout == "JPEG 2000":
        data = imagecodecs.jpeg2k_encode(bands, planar=False)
    else:
        values = bands if layout == "contig" else planes
        data = tiff(values, photometric="minisblack", planarconfig=layout)
    if (count, layout) != (2, "JPEG 2000"):  # whose writer marks the second band as alpha
        assert_equal(read(data), LUMA if count > 2 else GREY)
    chosen = Reading(bands=[count - 1, 0, 1])
    assert_equal(read(data, chosen, "RGB"), bands[..., chosen.bands])
    assert_equal(read(data, Reading(bands=[1])), planes[1])
    for array in (planes, bands):
        assert_equal(read_pixels(array, chosen, "RGB"), bands[..., chosen.bands])
    with pytest.raises(RefusedFile, match=f"picture has no band {count}: it has {count}"):
        read(data, Reading(bands=[count]))


@pytest.mark.parametrize("bands", [[], [0, 1], [-1], [0.5], "rgb", 3, [True]])
def test_bad_bands_are_refused(bands):
    with pytest.raises(BadSetting, match="one or three band numbers"):
        Reading(bands=bands)


def with_hot_pixels(values, level):
    values = values.copy()
    values[3, 5] = values[30, 9] = level
    return values


WRITERS = {
    "TIFF": tiff,
    "PNG": imagecodecs.png_encode,
    "JPEG 2000": imagecodecs.jpeg2k_encode,
    "JPEG XL": jpeg_xl,
    "PPM": ppm,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("scene", [GREY, RGB], ids=["grey", "colour"])
def test_deep_scenes_keep_their_contrast(read, kind, scene):
    write, wide = WRITERS[kind], scene.astype(np.uint16)
    for values in (32768 + 3 * wide, with_hot_pixels(wide * 3, 65535)):
        found = read(write(values))
        assert_shows(found, LUMA if scene.ndim == 3 else GREY)
        assert_equal(read_pixels(values, None), found)
        assert read(write(values), OLD).std() < 8
    assert_equal(
        read(write(wide * 150), mode="RGB")[..., 0], np.atleast_3d(wide * 150 >> 8)[..., 0]
    )


@pytest.mark.parametrize(
    ("write", "values"),
    [
        (tiff, WIDE.astype(np.int16) * 8 - 1024),
        (imagecodecs.jpeg2k_encode, WIDE.astype(np.int16) * 8 - 1024),
        (tiff, (WIDE.astype(np.int16) - 128).astype(np.int8)),
        (tiff, 4_000_000_000 + GREY.astype(np.uint32)),
        (tiff, np.float32(GREY / 5000)),
        (tiff, np.float32(GREY / 1e7)),
        (tiff, np.float32(GREY / 10 - 40)),
        (tiff, with_hot_pixels(np.float32(GREY / 255), 1e30)),
        (lambda values: ppm(values, 4095), np.dstack([2000 + WIDE] * 3)),
    ],
)
def test_signed_values_and_other_units(read, write, values):
    assert_shows(read(write(values)), GREY)


def test_an_area_without_data_takes_no_contrast(read):
    values = WIDE.astype(np.int16) + 500
    values[:, :20] = -9999
    assert_shows(read(tiff(values))[:, 20:], GREY[:, 20:])


def test_specks_and_flat_pictures(read):
    flat = np.full_like(WIDE, 32770)
    assert (read(tiff(flat)) == 128).all()
    assert_equal(read(tiff(with_hot_pixels(flat, 32999))), with_hot_pixels(0 * GREY, 255))


@pytest.mark.parametrize(
    "factor", [*np.uint16([1, 16, 256, 257]), np.uint32(0x01010101), np.float32(1 / 255), 1.0]
)
def test_a_widened_picture_is_never_stretched(read, factor):
    foggy = 150 + GREY // 8
    assert_equal(read(tiff(foggy * factor)), foggy)
    assert_equal(read_pixels(foggy * factor, None), foggy)


def test_the_old_rule_takes_a_deep_extra_band_for_alpha(read):
    data = tiff(np.dstack([RGB, RAMP]) * np.uint16(257), extrasamples=["unspecified"])
    assert (read(data, OLD)[:, 0] == 255).all()


def chunk(kind, content, checksum=None):
    checksum = zlib.crc32(kind + content) if checksum is None else checksum
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


@pytest.mark.parametrize("values", [GREY, WIDE * 257], ids=["8 bits", "16 bits"])
def test_png_with_odd_chunks(read, values):
    data, huge = imagecodecs.png_encode(values), zlib.compress(bytes(3 << 20))
    odd = [
        chunk(b"zTXt", b"Comment\0\0" + huge),
        chunk(b"iCCP", b"profile\0\0" + huge),
        chunk(b"tEXt", b"Title\0x", checksum=0),
        chunk(b"pHYs", b"\1"),
        chunk(b"eXIf", b"nonsense"),
        chunk(b"zTXt", b"Raw profile type exif\0\0not deflated"),
    ]
    for extra in odd:
        assert_equal(read(data[:33] + extra + data[33:]), GREY)
        assert_equal(read(data[:-12] + extra[:-3]), GREY)  # and with no end
    turning = [
        chunk(b"eXIf", turn(3)[6:]),
        chunk(b"tEXt", b"Raw profile type exif\0\nexif\n 32\n" + turn(3).hex().encode()),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b'tiff:Orientation="3"')),
    ]
    for extra in turning:
        assert_equal(read(data[:-12] + extra + data[-12:]), GREY[::-1, ::-1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_containers_turn_a_picture_once(read, orientation):
    upright = read(saved(RGB, "PNG", exif=turn(orientation)))
    assert_equal(read(heic(RGB, exif=turn(orientation))), upright, 1)
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10}
    assert_equal(read(saved(RGB, "AVIF", exif=turn(orientation), **options)), upright, 2)


def test_an_avif_is_cropped_and_then_turned(read):
    data = saved(RGB, "AVIF", exif=turn(8), speed=10, icc_profile=bytes(28))
    whole = read(data)
    # A crop of 40×20 from (16, 8) takes the place of the profile's box, which is as long.
    aperture = b"clap" + struct.pack(">4IiIiI", 40, 1, 20, 1, 8, 2, -6, 1)
    data = bytearray(data.replace(b"colrprof" + bytes(28), aperture))
    index = [data[at : at + 4] for at in range(data.index(b"ipco") + 4, data.index(b"clap") + 1)]
    number = sum(kind in (b"ispe", b"pixi", b"av1C", b"colr", b"clap") for kind in index)
    data[data.index(number, data.index(b"ipma") + 15)] |= 0x80  # a crop must be marked essential
    assert_equal(read(data), np.rot90(np.rot90(whole, -1)[8:28, 16:56]))
    assert_equal(read(data, OLD), whole)


def test_an_avif_sequence_gives_its_first_frame(read):
    data = saved(RGB, "AVIF", speed=10, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    assert_shows(read(data), LUMA)


@pytest.mark.parametrize(
    ("shape", "max_side", "expected"),
    [
        ((300, 4000), 300, (64, 853)),
        ((4000, 300), 100, (667, 50)),
        ((8, 2000), 300, (8, 2000)),
        ((256, 1200), 300, (64, 300)),
        ((480, 640), 32, (24, 32)),
    ],
)
def test_shrinking_leaves_room_for_points(read, shape, max_side, expected):
    strip = np.asarray(Image.fromarray(picture("bars", 0)).convert("L").resize(shape[::-1]))
    grey = read_image(strip, max_side)
    assert grey.shape == expected == read(saved(strip, "JPEG"), max_side).shape
    assert torch.equal(read_image(grey, max_side), grey)
    assert max(read_image(strip, Reading(max_side, rule=1)).shape) == max_side
    [chunk] = source_of([torch.tensor(strip)], Reading(max_side), False).chunks(slice(0, 1))
    assert torch.equal(chunk.images.grey(0), grey)
    if min(expected) >= 50:
        assert len(DenseSIFT().extract(Images.of([grey])).descriptors)


def test_an_array_of_many_bands_says_how_to_choose():
    with pytest.raises(UserError, match="`bands`"):
        read_image(np.zeros((13, 48, 64), np.uint8))
