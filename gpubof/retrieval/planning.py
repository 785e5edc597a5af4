"""From the settings of an `ImageIndex` to the engine that its `fit` starts from."""

import os
from copy import copy
from typing import TYPE_CHECKING, Any

from gpubof.channel import STAGES, Channel
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.stage import check_is_fitted, clone, defaults_of
from gpubof.data.decoders.read import is_path
from gpubof.engine import Engine
from gpubof.features.dog_sift import DoGSIFT
from gpubof.retrieval.asmk import ASMK
from gpubof.retrieval.coder import Coder
from gpubof.retrieval.inverted import InvertedEncoder
from gpubof.vocabulary.kmeans import Vocabulary

if TYPE_CHECKING:
    from gpubof.retrieval.index import ImageIndex


def with_defaults(channel: Channel) -> Channel:
    """A copy of the channel, in which the stages left as None are those that suit search."""
    channel = clone(channel)
    if channel.features is None:
        channel.features = DoGSIFT(upright=False, max_points=2000, prefer_large=True)
    if channel.encoding is None:
        channel.encoding = ASMK()
    if channel.vocabulary is None and isinstance(channel.encoding, InvertedEncoder):
        channel.vocabulary = Vocabulary(samples_per_word=24, iterations=4)
    return channel


def own_channel(index: "ImageIndex") -> Channel:
    """The channel of the four stages that the index was given."""
    return with_defaults(Channel(**{name: getattr(index, name) for name in STAGES}))


def lender_of(index: "ImageIndex") -> Coder | Engine | None:
    """What `encoder` gives: all that an index has learnt, or a model's fitted channels."""

    def open_it() -> Coder | Engine:
        given = index.encoder
        if is_path(given) and os.path.isdir(os.path.expanduser(given)):
            given = index.load(given, index.device, index.backend)
        if isinstance(given, type(index)):
            check_is_fitted(given, "contents_")
            return given.contents_.coder
        return placed(Engine([Channel()], encoder=given), index).origin

    if index.encoder is None:
        return None
    return index.prepared((id(index.encoder), index.device), open_it)


def planned_engine(index: "ImageIndex") -> Engine:
    """An engine to fit, or one that has the `encoder`'s fitted channels."""
    if lender := lender_of(index):
        return placed(lender.engine_ if isinstance(lender, Coder) else lender, index)
    channels: Any = [own_channel(index)] if index.channels is None else index.channels
    if isinstance(channels, list | tuple):  # the engine refuses anything but channels
        channels = [with_defaults(one) if isinstance(one, Channel) else one for one in channels]
    engine = Engine(channels, seed=index.seed, max_side=index.max_side, bands=index.bands)
    return placed(engine, index)


def placed(engine: Engine, index: "ImageIndex") -> Engine:
    """A copy of the engine that runs where the index does."""
    where = {name: getattr(index, name) for name in ("device", "backend", "threads")}
    return copy(engine).set_params(**where)


def check_stages(index: "ImageIndex") -> None:
    """Refuse stages that cannot work, and settings that others would override."""
    given = [name for name in (*STAGES, "channels") if getattr(index, name) is not None]
    if index.channels is not None and len(given) > 1:
        raise UserError(f"{given[0]} cannot be set beside channels: give it to a Channel")
    (engine := planned_engine(index)).check_all()
    if not (lender := lender_of(index)):
        return
    for name in ("max_side", "bands"):
        if getattr(index, name) not in (defaults_of(type(index))[name], getattr(engine, name)):
            given.append(name)
    if isinstance(lender, Engine) and "encoding" in given:
        given.remove("encoding")
        if not isinstance(index.encoding, InvertedEncoder):
            raise BadSetting("encoding", index.encoding, "ASMK or TfIdf, beside an encoder")
    if given:
        raise UserError(
            f"{' and '.join(given)} cannot be set beside an encoder, which decides how pictures "
            "are described. Leave out one or the other."
        )
