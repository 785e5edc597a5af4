"""A small generated data set, whose classes differ mostly in where things are."""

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


def _draw(layout: str, rng: np.random.Generator) -> np.ndarray:
    """Discs of texture among plain ones, too far apart for a descriptor to tell where it is."""
    y, x = np.mgrid[:_SIDE, :_SIDE]
    picture = np.full((_SIDE, _SIDE), 128.0)
    for centre_y, centre_x in rng.uniform(0, _SIDE, (_CLUTTER, 2)):
        shade, radius = rng.uniform(-40, 40), rng.uniform(3, 25)
        picture += shade * (np.hypot(x - centre_x, y - centre_y) < radius)
    for place, texture in enumerate(layout):
        quarter = _SIDE * (0.28 + 0.44 * np.array(divmod(place, 2)))
        centre_y, centre_x = quarter + rng.normal(0, 4, 2)
        disc = np.hypot(x - centre_x, y - centre_y) < rng.uniform(12, 20)
        for degrees in _ANGLES[texture]:
            angle, period = np.radians(degrees + rng.normal(0, 10)), rng.uniform(6, 14)
            phase = (x[disc] * np.cos(angle) + y[disc] * np.sin(angle)) / period + rng.random()
            picture[disc] += rng.uniform(20, 50) * np.sin(2 * np.pi * phase)
    return picture.clip(0, 255).astype(np.uint8)


def write_demo(root: Path) -> Path:
    """Draw the demo's class folders under `root`, the same each time, and return `root`."""
    rng = np.random.default_rng(0)
    for label, layout in _LAYOUTS.items():
        (root / label).mkdir(parents=True, exist_ok=True)
        for number in range(_PER_CLASS):
            picture, path = _draw(layout, rng), root / label / f"{number:02}.png"
            if not path.exists():
                with replacing(path) as draft:
                    Image.fromarray(picture).save(draft, "PNG", compress_level=1)
    return root
