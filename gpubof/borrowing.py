"""The `encoder` setting, by which an engine takes everything before its classifier from a model."""

from typing import TYPE_CHECKING, Any

from gpubof.channel import Channel
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.model_file import flatten, rebuild
from gpubof.core.stage import Stage, classes_within, clone, defaults_of
from gpubof.data.decoders.read import is_path
from gpubof.data.decoders.reading import Reading
from gpubof.runtime.devices import resolve_device

if TYPE_CHECKING:
    from gpubof.engine import Engine

LENT = ("channels_", "mirror_", "reading_rule_")  # the learnt values that an encoder supplies


def open_encoder(engine: "Engine") -> "Engine":
    """All before the classifier of the model that `encoder` gives, on this engine's device."""
    given, device = engine.encoder, resolve_device(engine.device)
    if is_path(given):
        given = engine.load(given, engine.device, engine.backend)
    given = getattr(given, "estimator", given)  # from within scikit-learn's `FrozenEstimator`
    if not (isinstance(given, Stage) and "channels_" in vars(given)):
        allowed = (
            "a fitted BagOfFeatures, or the path of a model file. A search unfits the models "
            "in its grid: list their paths, or wrap each in scikit-learn's FrozenEstimator"
        )
        raise BadSetting("encoder", engine.encoder, allowed)
    model: Any = vars(given).get("encoder_") or given
    channels, mirror = model.channels_, vars(model).get("mirror_", False)
    kept = {name: getattr(model, name) for name in ("seed", "max_side", "bands")}
    origin = type(engine)(clone(channels), device=engine.device, mirror=mirror, **kept)
    if resolve_device(model.device) != device:
        channels = rebuild(*flatten(channels), device, classes_within(origin))
    origin.channels_, origin.mirror_, origin.reading_rule_ = channels, mirror, model.reading_rule_
    origin.classifier_ = None
    return origin


def borrow(engine: "Engine", origin: "Engine") -> None:
    vars(engine).update({name: getattr(origin, name) for name in LENT}, encoder_=origin)


def refuse_what_the_encoder_decides(engine: "Engine") -> None:
    bands: Any = engine.bands
    asked, used = Reading(engine.max_side, bands), engine.reading
    [first, *others], defaults = engine.channels, defaults_of(Channel)
    given = [
        name for name, value in first.get_params(deep=False).items() if value != defaults[name]
    ]
    given = ["channels"] if others else given
    for name in ("max_side", "bands"):
        if getattr(asked, name) not in (defaults_of(type(engine))[name], getattr(used, name)):
            given.append(name)
    if engine.mirror and not engine.origin.mirror_:
        given.append("mirror")
    if engine.tuner is not None:
        given.append("tuner")
    if given:
        raise UserError(
            f"{' and '.join(given)} cannot be set beside an encoder, which decides everything "
            "before the classifier. Leave out one or the other."
        )
