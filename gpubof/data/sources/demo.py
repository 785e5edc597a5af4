"""A small generated data set, whose classes differ mostly in where things are."""

from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from gpubof.runtime.files import replacing

_SIDE, _PER_CLASS, _CLUTTER = 160, 30, 8
# The textures of the top left, top right, bottom left and bottom right. The classes come in pairs
# with the same textures, which an orderless bag cannot tell apart.
_LAYOUTS = {
    "bars_above": "||..",
    "bars_below": "..||",
    "grid_left": "#.#.",
    "grid_right": ".#.#",
    "slant_above": "//--",
    "slant_below": "--//",
}
_ANGLES = {"|": [0], "-": [90], "/": [45], "#": [0, 90], ".": []}


def _disc(centre_y: float, centre_x: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the pixels within a circle."""
    y, x = (
        np.arange(max(0, int(centre - radius)), min(_SIDE, int(centre + radius) + 1))
        for centre in (centre_y, centre_x)
    )
    rows, columns = np.nonzero((x - centre_x) ** 2 + (y[:, None] - centre_y) ** 2 < radius**2)
    return y[rows], x[columns]


def _draw(layout: str, rng: np.random.Generator) -> np.ndarray:
    """Discs of texture among plain ones, too far apart for a descriptor to tell where it is."""
    picture = np.full((_SIDE, _SIDE), 128.0)
    for centre_y, centre_x in rng.uniform(0, _SIDE, (_CLUTTER, 2)).tolist():
        shade, radius = rng.uniform(-40, 40), rng.uniform(3, 25)
        picture[_disc(centre_y, centre_x, radius)] += shade
    for place, texture in enumerate(layout):
        quarter = _SIDE * (0.28 + 0.44 * np.array(divmod(place, 2)))
        centre_y, centre_x = quarter + rng.normal(0, 4, 2)
        y, x = _disc(centre_y, centre_x, rng.uniform(12, 20))
        for degrees in _ANGLES[texture]:
            angle, period = np.radians(degrees + rng.normal(0, 10)), rng.uniform(6, 14)
            phase = (x * np.cos(angle) + y * np.sin(angle)) / period + rng.random()
            picture[y, x] += rng.uniform(20, 50) * np.sin(2 * np.pi * phase)
    return picture.clip(0, 255).astype(np.uint8)


@cache  # the jobs of a sweep each have a copy
def _files() -> dict[str, bytes]:
    rng, files = np.random.default_rng(0), {}
    for label, layout in _LAYOUTS.items():
        for number in range(_PER_CLASS):
            Image.fromarray(_draw(layout, rng)).save(packed := BytesIO(), "PNG", compress_level=1)
            files[f"{label}/{number:02}.png"] = packed.getvalue()
    return files


def write_demo(root: Path) -> Path:
    """Draw the demo's class folders under `root`, the same each time, and return `root`."""
    for label in _LAYOUTS:
        (root / label).mkdir(parents=True, exist_ok=True)
        for name in (f"{label}/{number:02}.png" for number in range(_PER_CLASS)):
            if not (root / name).exists():
                with replacing(root / name) as draft:
                    draft.write_bytes(_files()[name])
    return root
