"""Checks of single settings, whose messages name the key, the value and what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from gpubof.core.errors import BadSetting


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def integer(key: str, value: Any, low: int, high: float = math.inf, optional: bool = False) -> None:
    if (optional and value is None) or (is_integer(value) and low <= value <= high):
        return
    span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
    raise BadSetting(key, value, f"a whole number {span}" + (", or null" if optional else ""))


def positive(key: str, value: Any, also: Collection[object] = ()) -> None:
    """`also` lists the values other than numbers that the key takes."""
    if not (value > 0 if is_number(value) else any(value == other for other in also)):
        raise BadSetting(key, value, " or ".join(["a number above 0", *map(_spell, also)]))


def non_negative(key: str, value: Any) -> None:
    if not (is_number(value) and value >= 0):
        raise BadSetting(key, value, "a number of 0 or more")


def between(key: str, value: Any, low: float, high: float) -> None:
    if not (is_number(value) and low <= value <= high):
        raise BadSetting(key, value, f"a number from {low:g} to {high:g}")


def fraction(key: str, value: Any) -> None:
    if not (is_number(value) and 0 < value <= 1):
        raise BadSetting(key, value, "a fraction above 0 and at most 1")


def flag(key: str, value: Any) -> None:
    import numpy as np  # here, so that `gpubof --help` need not wait for it

    if not isinstance(value, bool | np.bool_):
        raise BadSetting(key, value, "true or false")


def optional_text(key: str, value: Any, meaning: str) -> None:
    if not isinstance(value, str | None):
        raise BadSetting(key, value, f"{meaning}, or null")


def choice(key: str, value: Any, options: Collection[object]) -> None:
    if not any(value == option for option in options):
        raise BadSetting(key, value, "one of " + ", ".join(map(_spell, options)))


def seed(key: str, value: Any) -> None:
    integer(key, value, 0, 2**32 - 1)


def _spell(value: object) -> str:
    return "null" if value is None else str(value)
