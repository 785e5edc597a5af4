"""What all stages share."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from sklearn.base import clone as clone
from sklearn.utils.validation import check_is_fitted as check_is_fitted

from gpubof.core.errors import BadSetting

Value = TypeVar("Value")
_PREPARING = threading.RLock()


def is_learnt(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")


class Stage(BaseEstimator):
    """A part of the pipeline, under scikit-learn's rules.

    The constructor only stores its arguments, and what is learnt goes into attributes that end in
    an underscore; both are saved with a model. A fitted stage is called from several threads at
    once, so only `fit` may change it.
    """

    def check(self) -> None:
        """Raise `BadSetting` for a setting that cannot work. Called before any image is read."""

    @property
    def needs_colour(self) -> bool:
        """Whether this stage, or one that it is built from, reads `Images.rgb`."""
        return any(stage.needs_colour for _, stage in self.parts())

    def parts(self) -> Iterator[tuple[str, "Stage"]]:
        """The stages among this one's settings."""
        for key, value in self.get_params(deep=False).items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Stage):
                    yield key, item

    def prepared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """A working form of what was learnt, made once for all threads and never saved."""
        with _PREPARING:
            made = self.__dict__.setdefault("_prepared", {})
            if key not in made:
                made[key] = make()
            return made[key]

    def forget(self) -> None:
        """Drop all that was learnt or prepared, as a new `fit` should."""
        for key in [key for key in vars(self) if is_learnt(key) or key == "_prepared"]:
            delattr(self, key)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_prepared"}

    def check_all(self) -> None:
        """Check this stage and those that it is built from."""
        for key, stage in self.parts():
            try:
                stage.check_all()
            except BadSetting as error:
                raise error.under(key) from None
        self.check()
