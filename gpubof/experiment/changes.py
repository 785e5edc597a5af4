"""Which finished jobs each change of the computation touches. The others need not be redone."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

from PIL import Image

from gpubof.data.sources.folders import Item
from gpubof.experiment.results import COMPUTATION, Result, computation_of
from gpubof.experiment.settings import with_defaults

_THIN = 64  # pixels; a picture that shrinking would leave narrower may be read otherwise now


def still_holds(result: Result, root: Path, digests: Mapping[Item, str]) -> bool:
    """Whether today's code would give a job's figures again, from the files in `digests`."""
    config = with_defaults(result["config"])

    def has_ordinary_pictures() -> bool:
        side, paths = config["data"]["max_side"], (os.path.join(root, i.path) for i in digests)
        files = zip(paths, digests.values(), strict=True)
        return not result["images"]["skipped"] and all(_is_ordinary(*f, side) for f in files)

    # A version without an entry touches every job.
    spares: dict[int, Callable[[], bool]] = {
        2: lambda: "itti" not in str(config["selection"]).lower(),  # Itti and Koch's maps
        3: lambda: result["device"] == "cpu" and has_ordinary_pictures(),  # GPUs, and decoding
    }
    then = computation_of(result)
    later = range(then + 1, COMPUTATION + 1)
    return then <= COMPUTATION and all(version in spares and spares[version]() for version in later)


@lru_cache(maxsize=1 << 16)  # the jobs of a sweep share their pictures
def _is_ordinary(path: str, digest: str, max_side: int | None) -> bool:
    """True for ready-made descriptors, and for an 8-bit picture of ordinary shape and bands."""
    if path.lower().endswith(".npz"):
        return True
    try:
        with Image.open(path, formats=["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"]) as picture:
            narrow, wide = sorted(picture.size)
            thin = max_side is not None and wide > max_side and narrow * max_side < _THIN * wide
            if picture.format == "TIFF":
                bits = picture.tag_v2.get(258, (1,))  # type: ignore[attr-defined]
                signed = 2 in picture.tag_v2.get(339, ())  # type: ignore[attr-defined]
                return not (thin or signed) and max(bits) <= 8 and len(bits) in (1, 3)
            deep = any(";16" in str(tile.args) for tile in picture.tile)
            return not (thin or deep) and ("A" not in picture.mode or _is_visible(picture))
    except Exception:  # whatever Pillow cannot make out is no ordinary picture
        return False


def _is_visible(picture: Image.Image) -> bool:
    """An alpha band of zeros used to give a white picture."""
    return picture.getchannel("A").getbbox() is not None
