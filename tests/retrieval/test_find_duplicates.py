"""Finding edited copies, among made-up pictures."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from support import texture

from gpubof import Context, DoGSIFT, Images, ResultWarning, UserError, find_duplicates
from gpubof.retrieval import duplicates
from gpubof.retrieval.copy_features import mirrored


def photo(seed):
    return Image.fromarray(texture(180, 240, seed)).convert("RGB")


def jpeg(picture, quality=25):
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return stream.getvalue()


def captioned(picture):
    picture = picture.copy()
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 145, 240, 180), "black")
    draw.text((120, 162), "example.com 2024", "white", ImageFont.load_default(24), "mm")
    return picture


def gradient(left, right):
    return Image.fromarray(np.linspace(left, right, 120)[None].repeat(90, 0).astype(np.uint8))


EDITS = [
    jpeg,
    lambda picture: picture.reduce(2),
    lambda picture: picture.crop((60, 10, 230, 137)),
    lambda picture: picture.rotate(90, expand=True),
    lambda picture: picture.rotate(37, Image.Resampling.BICUBIC, expand=True),
    lambda picture: ImageOps.mirror(picture).crop((0, 20, 200, 180)),
    captioned,
    lambda picture: ImageOps.expand(picture, 25, "white"),
]


def test_every_kind_of_copy_is_grouped_with_its_own_original():
    originals = [photo(seed) for seed in range(len(EDITS) + 1)]
    copies = [edit(original) for edit, original in zip(EDITS, originals, strict=False)]
    found = find_duplicates(originals + copies)
    assert found.groups == [[at, len(originals) + at] for at in range(len(EDITS))]
    assert [pair.first for pair in found.pairs if pair.mirrored] == [5]


@pytest.mark.parametrize("backend", ["fused", pytest.param("library", marks=pytest.mark.slow)])
def test_a_pair_says_where_the_copy_lies(backend):
    crop = ImageOps.mirror(photo(0).crop((60, 0, 240, 120)))
    [pair] = find_duplicates([crop, photo(0)], backend=backend).pairs
    assert (pair.first, pair.second, pair.mirrored) == (0, 1, True)
    assert pair.inliers > 20 and pair.correlation > 0.85
    assert pair.overlap == pytest.approx(0.5, abs=0.02)
    np.testing.assert_allclose(
        pair.transform, [[-3 / 4, 0, 1], [0, 2 / 3, 0], [0, 0, 1]], atol=0.01
    )


def test_a_shared_caption_frame_or_logo_makes_no_copy():
    frame, logo = photo(50).resize((300, 240)), photo(51).crop((0, 0, 90, 90))
    pictures = [captioned(photo(0)), captioned(photo(1))]
    for seed in (2, 3):
        pictures += [framed := frame.copy(), marked := photo(seed + 2)]
        framed.paste(photo(seed), (30, 30))
        marked.paste(logo, (75, 45))
    assert find_duplicates(pictures).groups == []


def test_the_same_subject_before_another_background_is_no_copy():
    subject = photo(0).crop((0, 0, 110, 180))
    pictures = [
        gradient((left,) * 3, (right,) * 3).resize((240, 180))
        for left, right in [(0, 255), (255, 0)]
    ]
    for picture in pictures:
        picture.paste(subject, (65, 0))
    assert find_duplicates(pictures).groups == []


def test_a_copy_with_another_tone_curve_is_found():
    darker = photo(0).point(lambda level: 255 * (level / 255) ** 1.6)
    assert find_duplicates([photo(0), darker]).groups == [[0, 1]]


def test_smooth_pictures_are_copies_only_if_their_colours_agree():
    sunset = gradient((250, 120, 0), (20, 20, 120))
    red, green = (Image.new("RGB", (50, 50), colour) for colour in ((255, 0, 0), (0, 130, 0)))
    pictures = [sunset, red, green, gradient((250, 120, 0), (20, 60, 60))]  # red is green in grey
    pictures += [jpeg(ImageOps.mirror(sunset.rotate(90, expand=True)), 50), red.resize((9, 9))]
    assert find_duplicates(pictures).groups == [[0, 4], [1, 5]]


def test_nearly_blank_pages_are_copies_only_of_the_same_page():
    pages = np.full((7, 256, 256), 255, np.uint8)
    for page, at in zip(pages, [0, 1, 2, 3, 4, 5, 5], strict=True):
        page[100 + 4 * at : 102 + 4 * at, 100:102] = 170
    assert find_duplicates(pages).groups == [[5, 6]]


@pytest.mark.parametrize("shape", [(1, 1), (12, 12), (2, 500)])
def test_tiny_and_thin_pictures_find_their_copies(shape):
    one = texture(*shape) // 3
    assert find_duplicates([one, 255 - one, one]).groups == [[0, 2]]


def test_blank_pictures_need_no_words():
    assert find_duplicates([np.zeros((40, 40), np.uint8)] * 3).groups == [[0, 1, 2]]


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_pictures_have_no_duplicates(count):
    found = find_duplicates([photo(0)] * count)
    assert (found.groups, found.pairs) == ([], [])


def test_a_bad_file_is_named_and_the_others_keep_their_places(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"no picture")
    for name in ("b.png", "c.jpg"):
        photo(0).save(tmp_path / name)
    with pytest.warns(ResultWarning, match="a.jpg"):
        found = find_duplicates(tmp_path)
    assert (found.groups, found.pairs[0][:2]) == ([[1, 2]], (1, 2))


def test_features_are_refused():
    with pytest.raises(UserError, match="pixels"):
        find_duplicates(DoGSIFT().extract(Images.of([texture(64, 64)])))


def test_mirrored_points_are_those_of_the_mirrored_picture():
    images, extractor = Images.of([texture(90, 120)]), DoGSIFT(upright=False, max_points=40)
    ours = mirrored(extractor.extract(images, Context()))
    true = extractor.extract(images.mirrored(), Context())
    np.testing.assert_allclose(ours.positions, true.positions, atol=1e-3)
    np.testing.assert_allclose((ours.orientations - true.orientations).cos(), 1, atol=1e-4)
    np.testing.assert_allclose(ours.descriptors.int(), true.descriptors.int(), atol=2)


@pytest.mark.slow
def test_two_hundred_copies_in_four_versions_are_one_group_with_few_pairs():
    versions = [photo(0), *(EDITS[at](photo(0)) for at in (2, 4, 7))]
    pictures = [jpeg(version, 50 + at) for version in versions for at in range(50)]
    found = find_duplicates([*pictures, photo(1)])
    assert found.groups == [list(range(200))]
    assert len(found.pairs) < 12 * 200


@pytest.mark.slow
def test_pictures_that_come_after_the_words_were_learnt_are_found(monkeypatch):
    monkeypatch.setattr(duplicates, "_POINTS_AT_ONCE", 3000)
    blank, originals = np.zeros((50, 50), np.uint8), [photo(seed) for seed in range(7)]
    pictures = [blank, *originals, *map(EDITS[5], originals), blank]
    expected = [[0, 15], *([at, at + 7] for at in range(1, 8))]
    assert find_duplicates(pictures).groups == expected
