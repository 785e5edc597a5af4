"""What all stages share, which includes scikit-learn's estimator protocol.

The protocol is written out here because importing scikit-learn would cost every command a second.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from inspect import Parameter, signature
from typing import Any, ClassVar, Self, TypeVar, cast

from gpubof.core.errors import BadSetting, UserError

Value = TypeVar("Value")
_PREPARING = threading.RLock()


def is_learnt(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")


def is_own(cls: type) -> bool:
    """Whether a class is gpubof's, and not a user's."""
    return cls.__module__.startswith("gpubof.")


def defaults_of(cls: type) -> Mapping[str, Any]:
    """The settings of a stage's class in alphabetical order, each with its default."""
    return _defaults_of(cls.__init__)  # type: ignore[misc]


@cache
def _defaults_of(constructor: Callable[..., None]) -> Mapping[str, Any]:
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    parameters = sorted([*signature(constructor).parameters.items()][1:])  # all but `self`
    return {name: one.default for name, one in parameters if one.kind not in variadic}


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
        """The settings by name. With `deep`, those of inner stages too, as `stage__setting`."""
        params = {}
        for key in defaults_of(type(self)):
            params[key] = value = getattr(self, key)
            if deep and _is_estimator(value):
                params |= {f"{key}__{name}": inner for name, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change settings, named as `get_params` names them, and return the stage."""
        known, nested = self.get_params(deep=False), defaultdict[str, dict[str, Any]](dict)
        for name, value in params.items():
            key, _, inner = name.partition("__")
            if key not in known:
                raise UserError(f"Invalid parameter {key!r}: {self!r} has {', '.join(known)}")
            if inner:
                nested[key][inner] = value
            else:
                setattr(self, key, value)
        for key, values in nested.items():
            getattr(self, key).set_params(**values)
        return self

    def __repr__(self) -> str:
        defaults = {key: repr(value) for key, value in defaults_of(type(self)).items()}
        shown = {key: repr(value) for key, value in self.get_params(deep=False).items()}
        changed = (f"{key}={text}" for key, text in shown.items() if text != defaults.get(key))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_prepared"}

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))


def _is_estimator(value: object) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def clone(value: Value) -> Value:
    """An unfitted stage with copies of the same settings, or a deep copy of anything else."""
    given: Any = value
    kind: Any = type(value)
    if kind in (list, tuple):
        return kind(map(clone, given))
    if kind is dict:
        return cast(Value, {key: clone(item) for key, item in given.items()})
    if not _is_estimator(given):
        return deepcopy(value)
    settings = clone(given.get_params(deep=False))
    copy = kind(**settings)
    for key, stored in copy.get_params(deep=False).items():
        if stored is not settings[key]:  # each further copy would change it again
            raise UserError(f"{type(copy).__name__}'s constructor must store {key} unchanged")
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
