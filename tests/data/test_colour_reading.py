"""Reading colour as well as grey leaves the grey as it is, and reads a file only once."""

from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from support import texture

from gpubof import BagOfFeatures
from gpubof.cache.steps import Cache
from gpubof.data.decoders import read as reader
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.inputs import source_of
from gpubof.estimator import engine_of

RGB = np.dstack([texture(67, 101, seed) for seed in range(3)])
GREY = RGB[..., 0].copy()
RGBA = np.dstack([RGB, GREY])
TURNED = Image.Exif()
TURNED[0x0112] = 6


def saved(pixels, kind, mode=None, **options):
    image = Image.fromarray(pixels)
    image.convert(mode or image.mode).save(file := BytesIO(), kind, **options)
    return file.getvalue()


INPUTS = {
    "JPEG": lambda: saved(RGB, "JPEG"),
    "turned progressive JPEG": lambda: saved(RGB, "JPEG", progressive=True, exif=TURNED),
    "CMYK JPEG": lambda: saved(RGB, "JPEG", "CMYK"),
    "JPEG without its end": lambda: saved(RGB, "JPEG")[:-2],
    "grey JPEG": lambda: saved(GREY, "JPEG", exif=TURNED),
    "transparent PNG": lambda: saved(RGBA, "PNG"),
    "deep grey PNG": lambda: saved(GREY * np.uint16(257), "PNG"),
    "GIF": lambda: saved(RGB, "GIF"),
    "TIFF": lambda: saved(RGB, "TIFF"),
    "WebP": lambda: saved(RGB, "WEBP"),
    "PIL image": lambda: Image.fromarray(RGB),
    "array": lambda: RGB,
    "grey array": lambda: GREY[::-1, ::2],
    "float tensor": lambda: torch.from_numpy(RGB).permute(2, 0, 1) / 255,
    "grey tensor": lambda: torch.from_numpy(GREY),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_the_grey_is_the_same_with_and_without_colour(kind):
    item = INPUTS[kind]()
    for max_side in (None, 70, 20, 5):  # the last two shrink a JPEG while decoding it
        plain, coloured = (
            next(source_of([item], max_side, colour).chunks(slice(0, 1))).images
            for colour in (False, True)
        )
        assert torch.equal(coloured.grey(0), plain.grey(0))
        rgb = coloured.rgb(0).numpy()
        luma = np.asarray(Image.fromarray(np.ascontiguousarray(rgb)).convert("L"), int)
        assert np.abs(luma - plain.grey(0).numpy()).mean() < 1
        assert (rgb == plain.grey(0).numpy()[..., None]).all() == ("grey" in kind)


def test_a_large_file_is_read_once_and_then_cached_by_mode(tmp_path, monkeypatch):
    path, reading, opened = str(tmp_path / "large.bmp"), Reading(50), []
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    expected = [reader.read_pixels(path, reading, mode) for mode in ("L", "RGB")]
    read_file = reader._read_file
    monkeypatch.setattr(reader, "_read_file", lambda *given: opened.append(1) or read_file(*given))
    cache = Cache(engine_of(BagOfFeatures()), {path: "its digest"}, {})
    for modes in (["L", "RGB"], ["L", "RGB"], ["L"]):
        for found, wanted in zip(cache.read_modes(path, reading, modes), expected, strict=False):
            np.testing.assert_array_equal(found, wanted)
    assert len(opened) == 1 and cache.used == {"decode"}
