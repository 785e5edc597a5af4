"""What all stages share, which includes scikit-learn's estimator protocol.

The protocol is written out here because importing scikit-learn would cost every command a second.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from functools import cache, partial
from inspect import Parameter, signature
from typing import Any, ClassVar, Self, TypeVar, cast

from gpubof.core.errors import BadSetting, UserError

Value = TypeVar("Value")
_PREPARING = threading.RLock()
_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_ASKED_OF_SCIKIT_LEARN = {"_metadata_request", "_sklearn_output_config"}  # which clones keep


def is_learnt(attribute: str) -> bool:
    """Whether `fit` sets an attribute of this name, by scikit-learn's convention."""
    return attribute.endswith("_") and not attribute.startswith("_")


def is_own(cls: type) -> bool:
    """Whether a class is gpubof's, and not a user's."""
    return cls.__module__.startswith("gpubof.")


def defaults_of(cls: type) -> Mapping[str, Any]:
    """The settings of a stage's class in alphabetical order, each with its default."""
    return _defaults_of(cls.__init__)  # type: ignore[misc]


@cache
def _defaults_of(constructor: Callable[..., None]) -> Mapping[str, Any]:
    parameters = sorted([*signature(constructor).parameters.items()][1:])  # all but `self`
    return {name: one.default for name, one in parameters if one.kind not in _VARIADIC}


class Stage:
    """A part of the pipeline, under scikit-learn's rules.

    The constructor only stores its arguments, which are the stage's settings. What is learnt goes
    into attributes that end in an underscore, and both are saved with a model. A fitted stage is
    called from several threads at once, so only `fit` may change it. To write a stage, derive from
    `Extractor`, `Selection`, `SaliencyModel`, `Encoder` or `Classifier`.

    Examples
    --------
    >>> from gpubof import Stage
    >>> class Blur(Stage):
    ...     def __init__(self, sigma=1.0):
    ...         self.sigma = sigma
    >>> Blur().set_params(sigma=2.0)
    Blur(sigma=2.0)
    """

    reads_files: ClassVar[bool] = False  # whether settings may name files, which a cache must watch
    # Settings that hold something fitted. Clones share it, and `set_params` cannot reach into it.
    frozen: ClassVar[tuple[str, ...]] = ()

    def check(self) -> None:
        """Raise `BadSetting` for a setting that cannot work. Called before any image is read."""

    def check_all(self) -> None:
        """Check the settings of this stage and of those that it is built from."""
        for key, stage in self.parts():
            try:
                stage.check_all()
            except BadSetting as error:
                raise error.under(key) from None
        self.check()

    def check_learnt(self) -> None:
        """Raise `ValueError` if the learnt values, which come from a file, do not fit together."""

    def check_descriptors(self, width: int, dtype: Any) -> None:
        """Raise `ValueError` if this fitted stage cannot take descriptors of that width and dtype.

        By default, a stage passes its descriptors on to the stages that it has fitted.

        Parameters
        ----------
        width : int
            The entries of a descriptor.
        dtype : torch.dtype
            `torch.uint8` or `torch.float32`.
        """
        for value in learnt_of(self).values():
            for stage in value if isinstance(value, list) else [value]:
                if isinstance(stage, Stage):
                    stage.check_descriptors(width, dtype)

    @property
    def needs_colour(self) -> bool:
        """Whether this stage, or one that it is built from, reads `Images.rgb`."""
        return any(stage.needs_colour for _, stage in self.parts())

    def parts(self) -> Iterator[tuple[str, "Stage"]]:
        """The stages among this one's settings, each with its key."""
        for key, value in self.get_params(deep=False).items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Stage):
                    yield key, item

    def prepared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """A value derived from what was learnt, made once for all threads and never saved.

        Parameters
        ----------
        key : hashable
            Tells this value from the stage's others, such as the same table on another device.
        make : callable
            Computes the value, the first time that it is asked for.
        """
        with _PREPARING:
            made = self.__dict__.setdefault("_prepared", {})
            if key not in made:
                made[key] = make()
            return made[key]

    def forget(self) -> None:
        """Drop all that was learnt or prepared, as a new `fit` should."""
        for key in [key for key in vars(self) if is_learnt(key) or key == "_prepared"]:
            delattr(self, key)

    @classmethod
    def migrate(cls, settings: dict[str, Any], learnt: dict[str, Any], format: int) -> None:
        """Bring what a model file holds of this stage up to date, before the stage is built.

        It is called for files of every format. A stage that gains a setting gives it here the value
        that older files imply, if that is not its default.

        Parameters
        ----------
        settings, learnt : dict
            The constructor's arguments and the learnt attributes, to be changed in place.
        format : int
            The file's format.
        """

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings by name.

        Parameters
        ----------
        deep : bool, default True
            Whether to add those of inner stages, as `stage__setting`. The stages in a list go by
            their places, as in `channels__0__weight`.
        """
        params = {}
        for key in defaults_of(type(self)):
            params[key] = value = getattr(self, key)
            if deep and key not in self.frozen:
                params |= _inner_params(key, value)
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings, named as `get_params` names them, and return the stage.

        Parameters
        ----------
        **params
            The new values. What was learnt stays until the next `fit`.
        """
        known, nested = self.get_params(deep=False), defaultdict[str, dict[str, Any]](dict)
        for name, value in params.items():
            key, _, inner = name.partition("__")
            if key not in known:
                raise UserError(f"Invalid parameter {key!r}: {self!r} has {', '.join(known)}")
            if inner and key in self.frozen:
                raise UserError(f"{name} cannot be set, since the {key} is already fitted")
            if inner:
                nested[key][inner] = value
            else:
                setattr(self, key, value)
        for key, values in nested.items():
            setattr(self, key, _with_params(getattr(self, key), key, values))
        return self

    def get_metadata_routing(self) -> Any:
        """The further arguments of `fit` and `score`, as scikit-learn's `MetadataRequest`."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if "_metadata_request" in vars(self):
            return get_routing_for_object(self._metadata_request)  # a copy
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "score"):
            for name in self._metadata_of(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for further arguments of `fit`.

        Parameters
        ----------
        **aliases : bool, str or None
            For each argument, whether it is wanted, or the name under which the caller gives it.
            None makes it an error to give it.
        """
        return self._request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for further arguments of `score`.

        Parameters
        ----------
        **aliases : bool, str or None
            As for `set_fit_request`, such as `sample_weight=True`.
        """
        return self._request("score", aliases)

    def _metadata_of(self, method: str) -> list[str]:
        """A method's arguments after `self`, the inputs and the labels."""
        if not hasattr(type(self), method):
            return []
        parameters = [*signature(getattr(type(self), method)).parameters.values()][3:]
        return [one.name for one in parameters if one.kind not in _VARIADIC]

    def _request(self, method: str, aliases: Mapping[str, bool | str | None]) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise UserError("first call sklearn.set_config(enable_metadata_routing=True)")
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in self._metadata_of(method):
                raise UserError(f"{type(self).__name__}.{method} takes no metadata called {name}")
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request
        return self

    def _repr_html_(self) -> str | None:
        """The diagram that a notebook shows of any estimator. None makes it show text."""
        from sklearn import get_config
        from sklearn.utils import estimator_html_repr

        return estimator_html_repr(self) if get_config()["display"] == "diagram" else None

    def __repr__(self) -> str:
        defaults = {key: repr(value) for key, value in defaults_of(type(self)).items()}
        shown = {key: repr(value) for key, value in self.get_params(deep=False).items()}
        changed = (f"{key}={text}" for key, text in shown.items() if text != defaults.get(key))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_prepared"}

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone as clone_setting

        return _copy_of(self, partial(clone_setting, safe=False))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))


def _is_estimator(value: object) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def _inner_params(key: str, value: Any) -> dict[str, Any]:
    if _is_estimator(value):
        return {f"{key}__{name}": inner for name, inner in value.get_params().items()}
    params: dict[str, Any] = {}
    for place, item in enumerate(value if isinstance(value, list | tuple) else ()):
        if _is_estimator(item):
            params |= {f"{key}__{place}": item, **_inner_params(f"{key}__{place}", item)}
    return params


def _with_params(value: Any, key: str, params: Mapping[str, Any]) -> Any:
    """A stage with these settings changed, or a new list whose items they name by place."""
    if _is_estimator(value):
        value.set_params(**params)
        return value
    if not isinstance(value, list | tuple):
        raise UserError(f"Invalid parameter {key}__{next(iter(params))}: {key} is {value!r}")
    items = {str(place): item for place, item in enumerate(value)}
    nested = defaultdict[str, dict[str, Any]](dict)
    for name, setting in params.items():
        place, _, inner = name.partition("__")
        if place not in items:
            raise UserError(f"Invalid parameter {key}__{name}: {key} has {', '.join(items)}")
        if inner:
            nested[place][inner] = setting
        else:
            items[place] = setting
    for place, values in nested.items():
        items[place] = _with_params(items[place], f"{key}__{place}", values)
    return type(value)(items.values())


def clone(value: Value) -> Value:
    """An unfitted stage with copies of the same settings, or a deep copy of anything else."""
    given: Any = value
    kind: Any = type(value)
    if kind in (list, tuple):
        return kind(map(clone, given))
    if kind is dict:
        return cast(Value, {key: clone(item) for key, item in given.items()})
    return _copy_of(given, clone) if _is_estimator(given) else deepcopy(value)


def _copy_of(stage: Any, clone_setting: Callable[[Any], Any]) -> Any:
    frozen = stage.frozen if isinstance(stage, Stage) else ()
    settings = {
        key: value if key in frozen else clone_setting(value)
        for key, value in stage.get_params(deep=False).items()
    }
    copy = type(stage)(**settings)
    for key, stored in copy.get_params(deep=False).items():
        if stored is not settings[key]:  # every clone would change the setting once more
            raise UserError(f"{type(copy).__name__}'s constructor must store {key} unchanged")
    for name in vars(stage).keys() & _ASKED_OF_SCIKIT_LEARN:
        setattr(copy, name, deepcopy(getattr(stage, name)))
    return copy


def learnt_of(stage: Stage) -> dict[str, Any]:
    return {key: value for key, value in vars(stage).items() if is_learnt(key)}


def classes_within(stage: Stage) -> set[type]:
    """The class of a stage, and those of all the stages among its settings."""
    return {type(stage)}.union(*(classes_within(part) for _, part in stage.parts()))


def check_is_fitted(stage: Stage, attribute: str | None = None, call: str = "fit") -> None:
    """Raise scikit-learn's `NotFittedError` unless the stage has learnt that, or anything."""
    if not (attribute in vars(stage) if attribute else learnt_of(stage)):
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"this {type(stage).__name__} is not fitted yet: call {call} first")
