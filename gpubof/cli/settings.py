"""From Hydra's configuration to a model and a job."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import TYPE_CHECKING, Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from gpubof.cli.composition import composing
from gpubof.cli.messages import NO_PACKAGE_LINE
from gpubof.cli.overrides import quote_paths
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.experiment.results import RETRIEVAL
from gpubof.experiment.settings import CHANNEL_STAGES, CONFIG_FOLDER, STAGE_GROUPS, shipped_option

if TYPE_CHECKING:
    from gpubof.data.sources.dataset import DataSet
    from gpubof.data.sources.split import Protocol
    from gpubof.estimator import BagOfFeatures
    from gpubof.experiment.job import Job

Settings = dict[str, Any]

_STAGES = (*CHANNEL_STAGES, "classifier")
_READING = ("max_side", "bands")  # the keys under `data` that belong to the model
_ENCODING = _STAGES[:-1]  # the stages that `encoder` supplies
FROM_ENCODER = "from encoder"  # what a result records in place of their settings
_KEYS = (*_STAGES, "data", "split", "device", "backend", "threads", "seed", "cache")
_OPTIONAL = ("encoder", "channels", "mirror", "tuner")


def compose(overrides: Sequence[str]) -> Settings:
    """The checked settings that these overrides give, outside a Hydra application."""
    with composing(), hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        return checked_settings(hydra.compose("config", quote_paths(overrides)), overrides)


def resolve(config: DictConfig) -> Settings:
    """Plain values, without those that an encoder replaces, or an experiment's table of rows."""
    settings = _plain(config)
    if settings.get("encoder") is not None and isinstance(settings.get("data"), dict):
        settings |= dict.fromkeys(_ENCODING, FROM_ENCODER)
        settings["data"] |= dict.fromkeys(_READING, FROM_ENCODER)
    return settings


def _plain(config: DictConfig) -> Settings:
    if "rows" in config:
        if not isinstance(config.rows, DictConfig):
            raise BadSetting("rows", config.rows, "each row's name, with its settings")
        checks.choice("row", config.get("row"), list(config.rows))
    values = {str(key): config[key] for key in config if key not in ("rows", "hydra")}
    return {
        key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in values.items()
    }


def checked_settings(config: DictConfig, overrides: Sequence[str]) -> Settings:
    """As `resolve`, with every key that a job needs, and none that is a slip."""
    settings, typed = resolve(config), {text.lstrip("+").partition("=")[0] for text in overrides}
    _require_keys(settings)
    _refuse_slips(settings, OmegaConf.to_yaml(config))
    if settings.get("encoder") is not None:
        _refuse_beside_encoder(_plain(config), typed)
    for group in typed.intersection(_STAGES) if typed & {"experiment", "task"} else ():
        if OmegaConf.is_interpolation(config, group):
            raise UserError(
                f"this experiment's rows choose the {group}, so {group}= would do nothing. "
                f"Choose a row instead: row={','.join(map(str, config.get('rows', ['NAME'])))}"
            )
        # A stage chosen on the command line replaces a recipe's, whose settings Hydra leaves in.
        if isinstance(values := settings[group], dict) and "_target_" in values:
            known = signature(hydra.utils.get_class(values["_target_"])).parameters
            for key in values.keys() - {"_target_", *known}:
                if f"{group}.{key}" not in typed:
                    del values[key]
    return settings


def options_in_use(choices: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Hydra's choice in each group, unless a row, a `_target_` or an encoder has replaced it."""

    def is_replaced(group: str, option: str) -> bool:
        file = shipped_option(group, option) if group in STAGE_GROUPS else None
        if not (file and "_target_" in file):
            return False
        used = settings[group] if isinstance(settings[group], dict) else {}
        return any(file.get(key) != used.get(key) for key in ("_target_", "kernel"))

    return {
        group: option
        for group, option in choices.items()
        if option and not group.startswith("hydra/") and not is_replaced(group, option)
    }


def _refuse_beside_encoder(settings: Settings, typed: set[str]) -> None:
    """Settings that the encoder would replace, whether typed or from an experiment's file."""
    checks.optional_text("encoder", settings["encoder"], "the path of a model file")
    reading = [f"data.{key}" for key in _READING]
    fixed = (*_ENCODING, "channels", "mirror", "tuner")
    given = sorted(key for key in typed if key.split(".")[0] in fixed or key in reading)
    changed = [name for name in _ENCODING if settings.get(name) != shipped_option(name)]
    defaults = shipped_option("data")
    changed += [f"data.{key}" for key in _READING if settings["data"].get(key) != defaults[key]]
    if settings.get("task") == RETRIEVAL and "experiment" not in typed:
        changed = []  # they are that task's defaults
    if given or changed:
        what = ", ".join(given) or f"the experiment's {', '.join(changed)}"
        raise UserError(
            f"{what} cannot be set beside encoder={settings['encoder']}, which decides everything "
            "before the classifier. Leave out one or the other"
        )


def _require_keys(settings: Settings) -> None:
    """Hydra lets `~KEY` delete any. Those that are not asked for here have defaults in Python."""
    for group in ("data", "split"):
        if not isinstance(settings.get(group, {}), dict):
            raise BadSetting(group, settings[group], f"settings such as {group}.KEY=VALUE")
    present = {*settings, *(f"data.{key}" for key in settings.get("data", ()))}
    for key in (*_KEYS, "data.max_side"):
        if key not in present:
            raise UserError(f"the setting {key} is needed: it can be changed, but not deleted")


def _refuse_slips(settings: Settings, as_written: str) -> None:
    """Hydra lets a file add any key. Variables of a user's own are fine; near misses are not."""
    if "experiment" in settings:
        raise UserError(NO_PACKAGE_LINE)
    for key in settings.keys() - {*_KEYS, *_OPTIONAL}:
        for group, values in settings.items():
            if isinstance(values, dict) and key in values and f"${{{key}" not in as_written:
                raise UserError(
                    f"{key}={settings[key]} would do nothing. Did you mean {group}.{key}?"
                )
        if meant := get_close_matches(key.lower(), (*_KEYS, *_OPTIONAL), n=1, cutoff=0.8):
            raise UserError(f"there is no setting {key}={settings[key]}. Did you mean {meant[0]}?")


def channel_arguments(settings: Settings) -> dict[str, Any]:
    """The arguments for the stages and the reading, which a model and an index take alike."""
    from gpubof.channel import Channel

    if encoder := settings.get("encoder"):
        return {"encoder": encoder}
    reading = {name: settings["data"].get(name) for name in _READING}
    if settings.get("channels") is None:
        return {name: _build_stage(name, settings[name]) for name in _ENCODING} | reading
    channels = []
    for name, values in settings["channels"].items():
        stages = {key: _build_stage(f"channels.{name}.{key}", values.get(key)) for key in _ENCODING}
        for key in values.keys() - Channel().get_params():
            raise UserError(f"there is no setting channels.{name}.{key}")
        channels.append(Channel(**values | stages))
        try:
            channels[-1].check_all()  # here, where the channel's name is known
        except BadSetting as error:
            raise error.under(f"channels.{name}") from None
    return {"channels": channels} | reading


def build_model(settings: Settings) -> "BagOfFeatures":
    """The unfitted model that the settings describe."""
    from gpubof.estimator import BagOfFeatures

    model = BagOfFeatures(
        **channel_arguments(settings),
        classifier=_build_stage("classifier", settings["classifier"]),
        mirror=settings.get("mirror", False),
        tuner=_build_stage("tuner", settings.get("tuner")),
        **{name: settings[name] for name in ("device", "backend", "seed", "threads")},
    )
    try:
        model.check_all()
    except BadSetting as error:
        raise (error.under("data") if error.key in _READING else error) from None
    return model


def build_data(settings: Settings) -> "DataSet":
    """The data set that the settings describe."""
    from gpubof.data.sources.dataset import DataSet

    values = {key: value for key, value in settings["data"].items() if key not in _READING}
    return _construct("data", DataSet, values)


def build_job(settings: Settings) -> "Job":
    """The model, the data and the split that the settings describe."""
    checks.flag("cache", settings["cache"])
    if settings.get("task") == RETRIEVAL:
        from gpubof.cli.retrieval_settings import build_retrieval_job

        return build_retrieval_job(settings)

    from gpubof.experiment.job import Job

    model, protocol = build_model(settings), build_protocol(settings)
    return Job(model, build_data(settings), protocol, settings["cache"], settings)


def build_protocol(settings: Settings) -> "Protocol":
    """How the settings split the data set."""
    from gpubof.data.sources.split import Protocol

    split = settings["split"]
    seed = settings["seed"] if split.get("seed") is None else split["seed"]
    classifies = settings["classifier"] is not None
    return _construct("split", Protocol, {**split, "seed": seed}, classifies=classifies)


def _construct(group: str, kind: Any, values: Settings, **derived: Any) -> Any:
    allowed = [key for key in kind.__dataclass_fields__ if key not in derived]
    for key in values.keys() - allowed:
        raise UserError(
            f"there is no setting {group}.{key}. The settings there are: {', '.join(allowed)}"
        )
    return kind(**values, **derived)


def _build_stage(name: str, values: Any) -> Any:
    if name in ("classifier", "tuner") and values is None:
        return None
    if not (isinstance(values, dict) and "_target_" in values):
        raise BadSetting(name, values, f"a stage, or its settings such as {name}.KEY=VALUE")
    try:
        return hydra.utils.instantiate(values, _convert_="all")
    except InstantiationException as error:
        reason = str(error.__cause__ or error).splitlines()[:2]
        raise UserError(
            f"{name}={values['_target_']} cannot be built: {' '.join(reason)}"
        ) from None
