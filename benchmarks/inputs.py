"""What the benchmarks run on: the user's options, and pictures made from their folder."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from gpubof import Features, Images
from gpubof.data.sources.folders import pictures_under

Size = TypeVar("Size")

CLASSIC = Path(__file__).with_name("classic.py")
SMALL = 64  # pixels
_TILE, _SHEET = 200, 1024


class Split(NamedTuple):
    train: list[Path]
    test: list[Path]


def label_of(file: Path) -> str:
    return file.parent.name


def spread(files: Sequence[Path], count: int) -> list[Path]:
    return [files[index * len(files) // count] for index in range(count)]


@dataclass(frozen=True)
class Inputs:
    data: Path
    scratch: Path
    quick: bool = False
    baseline: Path = CLASSIC
    plot: Path | None = None
    cnn: bool = False
    aerial: Path | None = None
    scenes: Path | None = None
    colmap: Path | None = None
    index_size: int = 100_000

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full

    @cached_property
    def classes(self) -> list[list[Path]]:
        by_class = groupby(sorted(pictures_under(self.data)), lambda name: Path(name).parts[0])
        return [[self.data / name for name in names] for _, names in by_class]

    def paths(self, count: int) -> list[Path]:
        """Pictures spread evenly over the folder, repeated if it has too few."""
        return spread([file for members in self.classes for file in members], count)

    def split(self, train: int) -> Split:
        """The first `train` pictures of each class, and the rest."""
        return Split(
            [file for members in self.classes for file in members[:train]],
            [file for members in self.classes for file in members[train:]],
        )

    def images(self, count: int, side: int | None = None) -> Images:
        """Squares of that side, or else as the pipeline sees them: at most 300 px."""
        return as_images([_picture(path, side) for path in self.paths(count)])

    def mosaic(self, rows: int, columns: int) -> Images:
        """One large picture, of that many different small ones."""
        whole = Image.new("RGB", (columns * _TILE, rows * _TILE))
        for index, path in enumerate(self.paths(rows * columns)):
            whole.paste(_picture(path, _TILE), (index % columns * _TILE, index // columns * _TILE))
        return as_images([whole])

    @cached_property
    def three_sizes(self) -> dict[str, Images]:
        small, usual = self.images(self.size(128, 16), SMALL), self.images(self.size(24, 4))
        large = self.mosaic(*self.size((15, 20), (2, 3)))
        return {
            f"{len(small)} images of {SMALL} px": small,
            f"{len(usual)} images of 300 px": usual,
            f"1 of {len(large.pixels) / 1e6:g} megapixels": large,
        }

    def folder(self, classes: int, each: int, side: int | None = None) -> Path:
        """A data set of the folder's pictures, whose classes are runs of neighbouring files."""
        root = self.scratch / f"photographs_{classes}_{each}_{side}"
        if root.exists():
            return root
        for index, source in enumerate(self.paths(classes * each)):
            file = _place(root, index // each, f"{index}{source.suffix}")
            if side:
                _picture(source, side).save(file)
            else:
                shutil.copyfile(source, file)
            with file.open("ab") as stream:  # so that none counts as a copy of another
                stream.write(index.to_bytes(4))
        return root

    def texture_folder(self, classes: int, each: int) -> Path:
        root = self.scratch / f"textures_{classes}_{each}"
        for index, pixels in enumerate(textures(classes, each)):
            Image.fromarray(pixels).save(_place(root, index // each, f"{index}.jpg"), quality=90)
        return root


def textures(classes: int, each: int) -> Iterator[np.ndarray]:
    """Small pictures, class by class: a crop of its own sheet, under fainter crops of any two."""
    rng = np.random.default_rng(0)
    sheets = [_sheet(rng) for _ in range(classes)]

    def crop(number: int) -> np.ndarray:
        y, x = rng.integers(_SHEET - SMALL, size=2)
        return sheets[number][y : y + SMALL, x : x + SMALL]

    for label in np.arange(classes).repeat(each):
        clutter = sum(rng.uniform(0, 0.8) * crop(rng.integers(classes)) for _ in range(2))
        yield (128 + 30 * (crop(label) + clutter)).clip(0, 255).astype(np.uint8)


def _sheet(rng: np.random.Generator) -> np.ndarray:
    """Noise of unit variance, around three random spatial frequencies."""
    fy, fx = np.fft.fftfreq(_SHEET)[:, None], np.fft.rfftfreq(_SHEET)
    peaks = rng.uniform((-0.15, 0), 0.15, (3, 2))
    gain = sum(np.exp(-((fy - y) ** 2 + (fx - x) ** 2) / 0.002) for y, x in peaks)
    sheet = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(_SHEET, _SHEET))) * gain)
    return (sheet / sheet.std()).astype(np.float32)


def _place(root: Path, label: int, name: str) -> Path:
    (root / str(label)).mkdir(parents=True, exist_ok=True)
    return root / str(label) / name


def _picture(path: Path, side: int | None) -> Image.Image:
    with Image.open(path) as opened:
        picture = opened.convert("RGB")
    if side:
        return picture.resize((side, side))
    picture.thumbnail((300, 300))
    return picture


def as_images(pictures: list[Image.Image]) -> Images:
    return Images.of([np.array(p.convert("L")) for p in pictures], [np.array(p) for p in pictures])


def greys(images: Images) -> list[np.ndarray]:
    return [grey.numpy() for grey in images]


def colours(images: Images) -> list[np.ndarray]:
    return [images.rgb(index).numpy() for index in range(len(images))]


def save_points(features: Features, file: Path) -> None:
    columns = {"descriptors": features.descriptors, "positions": features.positions}
    np.savez(file, size=features.sizes[0], strengths=features.strengths, **columns)
