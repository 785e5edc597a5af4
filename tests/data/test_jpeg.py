"""JPEG files give Pillow's pixels, whichever decoder reads them, and only if they are whole."""

import struct
from io import BytesIO

import numpy as np
import pytest
from imagecodecs import jpeg8_encode
from PIL import Image, ImageFile, ImageOps
from support import picture

from gpubof import UnreadableImage
from gpubof.data.decoders import jpeg
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading

PICTURE = Image.fromarray(picture("blobs", 1)).resize((331, 263))
SMALL = PICTURE.resize((48, 32))


def encoded(image=PICTURE, **options):
    image.save(file := BytesIO(), options.pop("format", "JPEG"), **options)
    return file.getvalue()


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian, tags[0x010F], tags[0x0112] = endian, "a maker", orientation
    return tags


@pytest.fixture
def read(tmp_path):
    def read(data, max_side=None, mode="L"):
        (tmp_path / "a.jpg").write_bytes(data)
        return read_pixels(tmp_path / "a.jpg", max_side, mode)

    return read


def by_pillow(data, max_side=None, mode="L"):
    image = Image.open(BytesIO(data))
    factor = min(1, (max_side or 1e9) / max(image.size))
    size = [round(side * factor) for side in image.size]
    draft = image.draft(mode, (2 * size[0], 2 * size[1]))
    box, orientation = draft[1] if draft else None, image.getexif().get(0x0112, 1)
    if orientation in range(2, 9):
        image, box = ImageOps.exif_transpose(image), None
        size = size[::-1] if orientation > 4 else size
    return np.asarray(image.convert(mode).resize(size, Image.BILINEAR, box))


def with_sampling(factors):
    data = bytearray(encoded())
    data[data.index(b"\xff\xc0") + 11] = factors
    return bytes(data)


SOUND = {
    "4:2:0": encoded(),
    "4:2:2": encoded(subsampling=1),
    "4:4:4": encoded(subsampling=0),
    "grey": encoded(PICTURE.convert("L")),
    "progressive": encoded(progressive=True),
    "restarts": encoded(restart_marker_rows=1),
    "RGB-coded": encoded(keep_rgb=True),
    "long header": encoded(icc_profile=bytes(100_000)),
    "MPO": encoded(format="MPO", save_all=True, append_images=[SMALL]),
    "trailer": encoded() + b"a video",
    "XMP attribute": encoded(xmp=b'<x tiff:Orientation="6"/>'),
    "XMP element": encoded(xmp=b"<tiff:Orientation>3</tiff:Orientation>"),
    "EXIF before XMP": encoded(exif=exif(1), xmp=b'<x tiff:Orientation="6"/>'),
    **{f"EXIF {turn}": encoded(exif=exif(turn, "<>"[turn % 2])) for turn in range(10)},
}
UNUSUAL = {
    "CMYK": encoded(PICTURE.convert("CMYK"), exif=exif(8)),
    "YCCK": jpeg8_encode(np.array(PICTURE.convert("CMYK")), colorspace=4, outcolorspace=5),
    "3×1 sampling": with_sampling(0x31),
    "junk in the header": encoded()[:20] + b"junk" + encoded()[20:],
    "junk before the end": encoded()[:-2] + bytes(20) + b"\xff\xd9",
    "unknown JFIF version": encoded().replace(b"JFIF\0\1", b"JFIF\0\7"),
}


@pytest.mark.parametrize("kind", [*SOUND, *UNUSUAL])
def test_pixels_are_pillows(read, kind, monkeypatch):
    data = (SOUND | UNUSUAL)[kind]
    if kind in SOUND:
        monkeypatch.setattr(jpeg, "JpegImageFile", None)  # so simplejpeg must have read it
    for max_side in (None, 300, 80, 41, 20):  # the last three shrink by 2, 4 and 8 while decoding
        for mode in ("L", "RGB"):
            expected = by_pillow(data, max_side, mode)
            np.testing.assert_array_equal(read(data, max_side, mode), expected, strict=True)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("junk", [b"", b"junk"])
def test_only_the_end_marker_may_be_missing(read, options, junk, monkeypatch):
    data = encoded(SMALL, **options)
    whole, data = by_pillow(data), data[:20] + junk + data[20:]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many training scripts do
    for ending in (b"", b"\xff", bytes(50)):
        np.testing.assert_array_equal(read(data[:-2] + ending), whole)
    markers = [at for at in range(len(data) - 2) if data[at] == 0xFF and data[at + 1]]
    for length in [*markers[2:], *range(3, len(data) - 2, 23), len(data) - 3]:
        with pytest.raises(UnreadableImage, match="truncated"):
            read(data[:length])


def entry(tag, kind, count, value):
    return struct.pack("<2HI4s", tag, kind, count, value)


TURN = entry(0x0112, 3, 1, b"\3")


@pytest.mark.parametrize(
    ("tags", "turned"),
    [
        (b"II*\0\x08\0\0\0\2\0" + TURN + entry(0x011A, 2, 3, b"72") + bytes(4), True),
        (b"II*\0\x08\0\0\0\xff\x7f" + entry(0x010F, 2, 9999, b"\xff\xff") + TURN, True),
        (b"II*\0\x08\0\0\0\1\0" + entry(0x0112, 2, 3, b"up"), False),
        (b"II*\0\xff\xff\xff\x7f", False),
        (bytes(32), False),
        (b"MM", False),
    ],
)
def test_malformed_exif_harms_nothing(read, tags, turned, recwarn):
    plain = read(encoded(SMALL))
    found = read(encoded(SMALL, exif=b"Exif\0\0" + tags))
    np.testing.assert_array_equal(found, plain[::-1, ::-1] if turned else plain)
    assert not recwarn


def test_twelve_bits_and_a_chosen_band(read):
    grey = np.asarray(PICTURE.convert("L"))
    data = jpeg8_encode(grey * np.uint16(16), level=100, bitspersample=12)
    assert np.abs(read(data).astype(int) - grey).max() <= 1
    with pytest.raises(UnreadableImage, match="truncated"):
        read(data[:-99])
    blue = by_pillow(encoded(), mode="RGB")[..., 2]
    np.testing.assert_array_equal(read(encoded(), Reading(bands=[2])), blue)


LAYOUTS = {
    "plain": encoded(quality=100),
    "progressive": encoded(progressive=True),
    "restarts": encoded(restart_marker_rows=1),
    "CMYK": encoded(PICTURE.convert("CMYK")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_end_marker_does_not_hide_lost_pixels(read, layout):
    cut = LAYOUTS[layout][: len(LAYOUTS[layout]) * 4 // 5] + b"\xff\xd9"
    with pytest.raises(UnreadableImage, match="pixels are missing"):
        read(cut)
    np.testing.assert_array_equal(read(cut, Reading(rule=1)), by_pillow(cut))


def test_zeros_may_pad_a_file_but_not_stand_for_its_pixels(read):
    data = LAYOUTS["plain"]
    np.testing.assert_array_equal(read(data[:-2] + bytes(500)), read(data))
    with pytest.raises(UnreadableImage, match="truncated"):
        read(data[: len(data) // 2] + bytes(5 * len(data)))


@pytest.mark.parametrize(
    ("marker", "content"), [(0xE2, b"ICC_PROFILE\0"), (0xE0, b"JFIF"), (0xEE, b"Adobe")]
)
def test_a_segment_that_is_cut_short_harms_nothing(read, marker, content):
    segment = struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content
    for data in (LAYOUTS["CMYK"], LAYOUTS["progressive"][:-2]):
        np.testing.assert_array_equal(read(data[:2] + segment + data[2:]), read(data))
