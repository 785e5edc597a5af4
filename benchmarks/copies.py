"""A collection of pictures among which edited copies are hidden."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont, ImageOps

CAPTION = "example.com 2024"  # every caption is the same, which tempts a matcher of points


def cropped(picture: Image.Image, random: Generator) -> Image.Image:
    """Any box of half the area."""
    share = random.uniform(0.5, 1)
    size = (np.array(picture.size) * [share, 0.5 / share]).astype(int)
    corner = random.integers(0, np.array(picture.size) - size + 1)
    return picture.crop((*corner.tolist(), *(corner + size).tolist()))


def turned(picture: Image.Image, random: Generator) -> Image.Image:
    """By quarter turns, a few degrees or any angle. Half of the last two lose their corners."""
    angles = 90 * random.integers(1, 4), random.uniform(-15, 15), random.uniform(0, 360)
    angle, fill = float(random.choice(angles)), str(random.choice(["black", "white"]))
    whole = angle % 90 == 0 or random.random() < 0.5
    return picture.rotate(angle, Image.Resampling.BICUBIC, whole, fillcolor=fill)


def captioned(picture: Image.Image, random: Generator) -> Image.Image:
    """Text on a bar that covers the bottom or is added below it, or straight on the picture."""
    (width, height), style = picture.size, random.choice(["covering", "added", "bare"])
    bar = max(2, round(height * random.uniform(0.12, 0.2)))
    bottom = height + bar * (style == "added")
    result = picture.crop((0, 0, width, bottom))
    draw, middle = ImageDraw.Draw(result), bottom - bar / 2
    if style == "bare":
        middle = random.choice([bar / 2, height / 2, middle])
    else:
        draw.rectangle((0, bottom - bar, width, bottom), "black")
    font = ImageFont.load_default(min(0.8 * bar, width / 10))
    draw.text(
        (width / 2, middle), CAPTION, "white", font, "mm", stroke_width=1, stroke_fill="black"
    )
    return result


def bordered(picture: Image.Image, random: Generator) -> Image.Image:
    thickness = round(max(picture.size) * random.uniform(0.03, 0.15))
    return ImageOps.expand(picture, thickness, str(random.choice(["black", "white", "red"])))


EDITS: dict[str, Callable[[Image.Image, Generator], Image.Image]] = {
    "recompressed": lambda picture, _: picture,  # by the quality that it is saved with
    "halved": lambda picture, _: picture.reduce(2),
    "cropped": cropped,
    "turned": turned,
    "mirrored": lambda picture, _: ImageOps.mirror(picture),
    "captioned": captioned,
    "bordered": bordered,
}


class Collection(NamedTuple):
    paths: list[Path]
    sources: np.ndarray  # for each picture, the place of its original, which may be its own
    kinds: np.ndarray  # its edit, or "" for an original


def hide_copies(originals: Sequence[Path], each: int, folder: Path, seed: int) -> Collection:
    """The originals, and `each` copies of every kind, all of different originals, shuffled."""
    random = np.random.default_rng(seed)
    chosen = random.choice(len(originals), each * len(EDITS), replace=False)
    paths, kinds = list(originals), np.repeat(list(EDITS), each)
    folder.mkdir(parents=True)
    for source, kind in zip(chosen, kinds, strict=True):
        with Image.open(originals[source]) as picture:
            copy = EDITS[kind](picture.convert("RGB"), random)
        paths.append(folder / f"{kind}_{source}.jpg")
        copy.save(paths[-1], quality=int(random.integers(15, 41)) if kind == "recompressed" else 90)
    order = random.permutation(len(paths))
    sources = order.argsort()[np.concatenate([np.arange(len(originals)), chosen])]
    kinds = np.concatenate([[""] * len(originals), kinds])
    return Collection([paths[at] for at in order], sources[order], kinds[order])
