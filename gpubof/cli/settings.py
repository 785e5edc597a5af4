"""From Hydra's configuration to a model and a job."""

from collections.abc import Sequence
from difflib import get_close_matches
from inspect import signature
from typing import TYPE_CHECKING, Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf

from gpubof.cli.messages import NO_PACKAGE_LINE
from gpubof.cli.overrides import quote_paths
from gpubof.cli.process import lenient_headers
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.experiment.settings import CONFIG_FOLDER

if TYPE_CHECKING:
    from gpubof.data.sources.dataset import DataSet
    from gpubof.estimator import BagOfFeatures
    from gpubof.experiment.run import Job

Settings = dict[str, Any]

_STAGES = ("features", "selection", "vocabulary", "encoding", "classifier")
_READING = ("max_side", "bands")  # the keys under `data` that belong to the model
_KEYS = (*_STAGES, "data", "split", "device", "backend", "threads", "seed", "cache")


def compose(overrides: Sequence[str]) -> Settings:
    """The checked settings that these overrides give, outside a Hydra application."""
    with lenient_headers(), hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        return checked_settings(hydra.compose("config", quote_paths(overrides)), overrides)


def resolve(config: DictConfig) -> Settings:
    """Plain values. An experiment's table of rows is left out, once the chosen row has applied."""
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
    for group in typed.intersection(_STAGES) if "experiment" in typed else ():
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
    for key in settings.keys() - _KEYS:
        for group, values in settings.items():
            if isinstance(values, dict) and key in values and f"${{{key}" not in as_written:
                raise UserError(
                    f"{key}={settings[key]} would do nothing. Did you mean {group}.{key}?"
                )
        if meant := get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.8):
            raise UserError(f"there is no setting {key}={settings[key]}. Did you mean {meant[0]}?")


def build_model(settings: Settings) -> "BagOfFeatures":
    """The unfitted model that the settings describe."""
    from gpubof.estimator import BagOfFeatures

    model = BagOfFeatures(
        **{name: _build_stage(name, settings[name]) for name in _STAGES},
        **{name: settings[name] for name in ("device", "backend", "seed", "threads")},
        **{name: settings["data"].get(name) for name in _READING},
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
    from gpubof.data.sources.split import Protocol
    from gpubof.experiment.run import Job

    checks.flag("cache", settings["cache"])
    model, split = build_model(settings), settings["split"]
    seed = settings["seed"] if split.get("seed") is None else split["seed"]
    protocol = _construct("split", Protocol, {**split, "seed": seed})
    return Job(model, build_data(settings), protocol, settings["cache"], settings)


def _construct(group: str, kind: Any, values: Settings) -> Any:
    for key in values.keys() - kind.__dataclass_fields__.keys():
        allowed = ", ".join(kind.__dataclass_fields__)
        raise UserError(f"there is no setting {group}.{key}. The settings there are: {allowed}")
    return kind(**values)


def _build_stage(name: str, values: Any) -> Any:
    if not (isinstance(values, dict) and "_target_" in values):
        raise BadSetting(name, values, f"a stage, or its settings such as {name}.KEY=VALUE")
    try:
        return hydra.utils.instantiate(values, _convert_="all")
    except InstantiationException as error:
        reason = str(error.__cause__ or error).splitlines()[:2]
        raise UserError(
            f"{name}={values['_target_']} cannot be built: {' '.join(reason)}"
        ) from None
