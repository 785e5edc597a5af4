"""Which channels can share one model, and which inputs they can take."""

from collections.abc import Sequence
from typing import Any

from gpubof.channel import Channel
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.records import Features
from gpubof.data.sources.base import Source
from gpubof.features.precomputed import Precomputed

NO_PIXELS_TO_MIRROR = (
    "mirror flips each picture before it is described, so it cannot be used with ready-made "
    "features. Turn it off, or pass pictures to an extractor"
)


def check_channels(channels: Any, mirror: Any, max_side: int | None) -> None:
    """Refuse channels that cannot work together on pictures that are read with `max_side`."""
    listed = isinstance(channels, list | tuple) and len(channels) > 0
    if not (listed and all(isinstance(one, Channel) for one in channels)):
        raise BadSetting("channels", channels, "a list of one or more gpubof.Channel")
    checks.flag("mirror", mirror)
    if not (used := [one for one in channels if one.weight]):
        raise UserError("every channel has the weight 0: at least one needs more")
    extractors = [one.current("features") for one in used]
    first, *others = extractors
    for other in others:
        if (type(other).source, other.suffixes) != (type(first).source, first.suffixes):
            raise UserError(
                f"{first!r} and {other!r} read different files, so they cannot be channels of one "
                "model. To read descriptors from files beside the pictures, use Sidecar() or "
                "features=[dense_sift,sidecar]"
            )
    if mirror and not can_mirror(used):
        raise UserError(NO_PIXELS_TO_MIRROR)
    if max_side and (largest := max(one.max_side or 0 for one in used)) > max_side:
        raise UserError(
            f"a channel has max_side={largest}, but the model reads pictures at {max_side}. Give "
            "the model the largest max_side, and the other channels their smaller ones"
        )


def can_mirror(channels: Sequence[Channel]) -> bool:
    """Whether every extractor describes pixels, which can be flipped."""
    return not any(isinstance(one.current("features"), Precomputed) for one in channels)


def has_pixels(source: Source) -> bool:
    """False for a record of ready-made features, which passes by the extractors."""
    return not isinstance(getattr(source, "record", None), Features)


def check_ready_made(channels: Sequence[Channel], mirror: bool) -> None:
    """Refuse what cannot be done with features that the caller has extracted."""
    if mirror:
        raise UserError(NO_PIXELS_TO_MIRROR)
    if len({repr(one.current("features")) for one in channels}) > 1:
        raise UserError(
            "these channels have different extractors, so one set of ready-made features cannot "
            "serve them all. Pass the pictures"
        )
