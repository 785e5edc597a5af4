"""The settings by which pictures become pixels."""

from dataclasses import dataclass
from functools import lru_cache

from gpubof.core import checks
from gpubof.core.errors import BadSetting, TooLarge

MAX_PIXELS = 256_000_000
TRUNCATED = "is truncated: it ends before its last pixels"
_THINNEST = 64  # pixels, which leave room for the patches of every extractor's defaults


@dataclass(frozen=True)
class Reading:
    """How pictures are read. Wherever one is accepted, a plain `max_side` means the defaults.

    Parameters
    ----------
    max_side : int, optional
        A picture with a longer side, in pixels, is shrunk to it. Shrinking stops earlier if the
        shorter side would fall below 64 pixels, or below half of a `max_side` under 128.
    bands : sequence of int, optional
        One band to read as grey, or three to read as red, green and blue, counted from 0. No band
        then counts as transparency. The default is the colours that the file declares.
    rule : {1, 2}
        Models that were trained with gpubof 0.2 or earlier keep rule 1. It never stretches deep
        values, shrinks to `max_side` however thin the result, takes a deep TIFF's extra band and a
        blank alpha for transparency, and ignores an AVIF file's crop.

    Examples
    --------
    >>> Reading(max_side=300).shrunk((600, 400))
    (300, 200)
    >>> Reading(max_side=300).shrunk((4000, 200))
    (1280, 64)
    """

    max_side: int | None = None
    bands: tuple[int, ...] | None = None
    rule: int = 2

    def __post_init__(self) -> None:
        checks.integer("max_side", self.max_side, 1, optional=True)
        checks.integer("rule", self.rule, 1, 2)
        if self.bands is not None:
            bands = [*self.bands] if hasattr(self.bands, "__len__") else []
            if len(bands) not in (1, 3) or not all(checks.is_integer(b) and b >= 0 for b in bands):
                allowed = "a list of one or three band numbers, counted from 0, or null"
                raise BadSetting("bands", self.bands, allowed)
            object.__setattr__(self, "bands", tuple(map(int, bands)))

    def shrunk(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size in pixels at which a picture of `size` is read. Its sides keep their order."""
        if not self.max_side or max(size) <= self.max_side:
            return size
        factor = self.max_side / max(size)
        if self.rule > 1:
            factor = min(1.0, max(factor, min(_THINNEST, self.max_side // 2) / min(size)))
        return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


ReadingLike = Reading | int | None
_defaults = lru_cache(typed=True)(Reading)  # so that the setting is not checked for every file


def as_reading(value: ReadingLike) -> Reading:
    if isinstance(value, Reading):
        return value
    return _defaults(value) if isinstance(value, int | None) else Reading(value)


def check_size(width: int, height: int) -> None:
    """Decoders call this before they read any pixel. Their caller adds the file's name."""
    if width * height > MAX_PIXELS:
        limit = f"the limit of {MAX_PIXELS // 10**6} megapixels"
        raise TooLarge("the picture", f"is {width}×{height}, over {limit}")
