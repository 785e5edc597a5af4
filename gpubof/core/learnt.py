"""Checks of the learnt values that come from a model file.

Each of gpubof's stages declares its learnt values by class annotations, such as
`words_: torch.Tensor`, and says in `check_learnt` how they must fit together.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from inspect import get_annotations
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
import torch

from gpubof.core.stage import Stage, is_learnt, is_own, learnt_of


def declared(cls: type) -> dict[str, Any]:
    """The learnt values that a class and its bases declare, each with its type."""
    annotations = (item for base in reversed(cls.__mro__) for item in get_annotations(base).items())
    return {name: kind for name, kind in annotations if is_learnt(name)}


def check_fitted(stage: Stage) -> None:
    """Raise `ValueError` unless a fitted stage, and every stage that it has fitted, is sound."""
    own, kinds = is_own(type(stage)), declared(type(stage))
    for name, value in learnt_of(stage).items():
        label = f"{type(stage).__name__}.{name}"
        if own and not _is_instance(value, kinds[name]):
            raise ValueError(f"{label} cannot be a {type(value).__name__}")
        for leaf in leaves_of(value):
            if isinstance(leaf, Stage):
                if own or learnt_of(leaf):  # a user's stage may keep an unfitted one
                    check_fitted(leaf)
            elif own and not _is_usable(leaf):
                raise ValueError(f"{label} holds NaN or infinity")
    stage.check_all()
    stage.check_learnt()


def require_tensor(
    name: str,
    value: Any,
    shape: Sequence[int | None],
    dtypes: Collection[torch.dtype] = (torch.float32,),
) -> None:
    """Raise `ValueError` for anything but such a tensor. A size of None stands for any but 0."""
    if not (isinstance(value, torch.Tensor) and value.dtype in dtypes):
        raise ValueError(f"{name} is not a tensor of {' or '.join(map(str, dtypes))}")
    sizes = zip(value.shape, shape, strict=False)
    if value.ndim != len(shape) or any(size != (wanted or max(size, 1)) for size, wanted in sizes):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has the shape {tuple(value.shape)}, not ({wanted})")


def leaves_of(value: Any) -> Iterator[Any]:
    """What lies within nested lists, tuples and dictionaries."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    else:
        yield value


def _is_instance(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_is_instance(value, option) for option in arguments)
    if origin in (list, dict) and isinstance(value, origin):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_instance(item, arguments[-1]) for item in items)
    return kind is Any or isinstance(value, int | float if kind is float else origin or kind)


def _is_usable(value: Any) -> bool:
    if isinstance(value, torch.Tensor) and value.is_floating_point() and value.numel():
        return bool(torch.stack(value.aminmax()).isfinite().all())
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return bool(np.isfinite(value).all())
    # A lone number may be infinite, as an SVM's rho_ is for a tiny sigma.
    return not (isinstance(value, float) and math.isnan(value))
