"""From the settings of `task=retrieval` to an index and a job."""

from typing import TYPE_CHECKING

from gpubof.cli.settings import Settings, build_data, channel_arguments
from gpubof.core.errors import BadSetting, UserError

if TYPE_CHECKING:
    from gpubof.experiment.retrieval import RetrievalJob
    from gpubof.retrieval.index import ImageIndex

_SEARCH_KEYS = ("verify", "expand")
_GROUPS = {**dict.fromkeys(_SEARCH_KEYS, "search"), "max_side": "data", "bands": "data"}
_OTHER_RECIPES = (
    "A classification recipe needs features=dense_sift beside it here. The recipe for search is "
    "experiment=retrieval_accurate"
)


def _refuse_unused(settings: Settings) -> None:
    """Those of classification's settings that mean nothing to a search."""
    unused = [f"split.{key}={v}" for key, v in settings["split"].items() if v is not None]
    unused += [key for key in ("classifier", "tuner") if settings.get(key) is not None]
    unused += ["mirror"] * bool(settings.get("mirror"))
    unused += ["data.separator"] * (settings["data"].get("separator") is not None)
    if unused:
        raise UserError(
            f"{', '.join(unused)} would do nothing in retrieval, which has no split and no "
            "classifier: every picture is indexed, and shows one scene"
        )
    if not isinstance(search := settings.get("search", {}), dict):
        raise BadSetting("search", search, "settings such as search.KEY=VALUE")
    for key in search.keys() - {*_SEARCH_KEYS}:
        raise UserError(
            f"there is no setting search.{key}. The settings there are: {', '.join(_SEARCH_KEYS)}"
        )


def build_index(settings: Settings) -> "ImageIndex":
    """The unfitted index that the settings describe."""
    _refuse_unused(settings)

    from gpubof.retrieval.index import ImageIndex

    try:
        stages = channel_arguments(settings)
    except UserError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise UserError(f"{error}. {_OTHER_RECIPES}") from None
    index = ImageIndex(
        **stages,
        **settings.get("search", {}),
        **{name: settings[name] for name in ("device", "backend", "seed", "threads")},
    )
    try:
        index.check_all()
    except BadSetting as error:
        raise error.under(_GROUPS.get(error.key, "")) from None
    return index


def build_retrieval_job(settings: Settings) -> "RetrievalJob":
    """The index and the data that the settings describe."""
    index = build_index(settings)

    from gpubof.data.sources.split import Protocol
    from gpubof.experiment.retrieval import RetrievalJob

    everything = Protocol(train="all", classifies=False)
    return RetrievalJob(index, build_data(settings), everything, settings["cache"], settings)
