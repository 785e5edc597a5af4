"""A stage and all that it has learnt, as one safetensors file with no pickle.

The metadata holds a JSON tree of classes, settings and learnt values, whose arrays are the file's
tensors. Reading builds only gpubof's own stages and those that the caller trusts.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

import gpubof
from gpubof.core import format_1
from gpubof.core.errors import UserError
from gpubof.core.learnt import declared
from gpubof.core.stage import Stage, defaults_of, is_learnt, is_own, learnt_of

FORMAT = 3
_SIGNS_OF_DAMAGE = (
    SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError,
)  # fmt: skip


class DamagedFile(UserError):
    """A file that is no model, or is not as it was written."""


class _Refusal(UserError):
    """Why a file that is not damaged cannot be opened."""


def flatten(value: Any) -> tuple[str, dict[str, torch.Tensor]]:
    """The JSON tree of a stage, or of a list of stages, and the tensors that it names."""
    tensors: dict[str, torch.Tensor] = {}
    return json.dumps(_to_tree(value, "model", tensors)), tensors


def rebuild(
    tree: str, tensors: Mapping[str, torch.Tensor], device: torch.device, trusted: Iterable[type]
) -> Any:
    """What `flatten` was given, on a device."""
    return _from_tree(json.loads(tree), tensors, list(trusted), device, FORMAT)


def digest_of(value: Any, edit: Callable[[dict[str, Any]], Any] | None = None) -> str:
    """A digest of all that `flatten` would store, on whichever device it is.

    `edit` is first applied to every dictionary of the tree.
    """
    tree, tensors = flatten(value)
    return _checksum(json.dumps(json.loads(tree, object_hook=edit)) if edit else tree, tensors)


def write_stage(stage: Stage, path: Path) -> None:
    tree, tensors = flatten(stage)
    metadata = {
        "gpubof_format": str(FORMAT),
        "gpubof_version": gpubof.__version__,
        "model": tree,
        "checksum": _checksum(tree, tensors),
    }
    path.write_bytes(save(tensors, metadata))


def read_stage(path: Path, device: torch.device, trusted: Iterable[type] = ()) -> Any:
    path.open("rb").close()  # safetensors hides the system's own reason
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(metadata)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["model"], tensors):
            raise ValueError("its checksum does not match")
        tree, format = json.loads(metadata["model"]), int(metadata["gpubof_format"])
        tree = format_1.upgraded(tree) if format == 1 else tree
        return _from_tree(tree, tensors, list(trusted), device, format)
    except _Refusal as error:
        raise UserError(f"{path} cannot be opened: {error}") from None
    except _SIGNS_OF_DAMAGE as error:
        message = f"{path} is not a gpubof model, or is truncated or damaged: {error}"
        raise DamagedFile(message) from None


def class_name(cls: type) -> str:
    """Our own stages go by their names alone, so that they can move between modules."""
    return f"gpubof.{cls.__name__}" if is_own(cls) else f"{cls.__module__}.{cls.__qualname__}"


def _check_format(metadata: Mapping[str, str]) -> None:
    if "gpubof_format" not in metadata:
        raise _Refusal("it is a safetensors file, but not a gpubof model")
    if int(metadata["gpubof_format"]) > FORMAT:
        raise _Refusal(
            f"it is in model format {metadata['gpubof_format']}, and gpubof "
            f"{gpubof.__version__} reads up to format {FORMAT}: upgrade gpubof"
        )


def _checksum(tree: str, tensors: Mapping[str, torch.Tensor]) -> str:
    digest = xxhash.xxh3_128(tree.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _refuse_unsaved_state(stage: Stage) -> None:
    """Refuse an attribute that saving would silently drop, or that loading would refuse."""
    if is_own(cls := type(stage)):
        for key in sorted(learnt_of(stage).keys() - declared(cls)):
            raise UserError(f"{cls.__name__}.{key} could not be loaded: annotate it in the class")
    fresh = cls(**stage.get_params(deep=False))
    for key, value in vars(stage).items():
        added = value is not None and getattr(fresh, key, None) is None
        if added and not (is_learnt(key) or key.startswith("_")):
            raise UserError(f"{cls.__name__}.{key} would not be saved: call it {key}_")


def _to_tree(value: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    def branches(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _to_tree(item, f"{name}.{key}", tensors) for key, item in items.items()}

    if isinstance(value, Stage):
        _refuse_unsaved_state(value)
        learnt = learnt_of(value)
        settings = branches(value.get_params(deep=False))
        return {"class": class_name(type(value)), "settings": settings, "learnt": branches(learnt)}
    if isinstance(value, torch.Tensor):
        tensors[name] = value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        return {"tensor": name}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[name] = torch.from_numpy(value.copy())
        return {"array": name}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        key = "text" if value.dtype.kind == "U" else "objects"
        return {key: _to_tree(value.tolist(), name, tensors)}
    if isinstance(value, list | tuple):
        items = [_to_tree(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"mapping": branches(value)}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Path | torch.device):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UserError(
        f"{name} is a {type(value).__name__}, which a model file cannot hold: use tensors, arrays, "
        "numbers, text, stages, lists of these, and dictionaries of these with text keys"
    )


def _from_tree(
    tree: Any,
    tensors: Mapping[str, torch.Tensor],
    trusted: list[type],
    device: torch.device,
    format: int,
) -> Any:
    def decode(branch: Any) -> Any:
        return _from_tree(branch, tensors, trusted, device, format)

    match tree:
        case {"class": str(name), "settings": dict(settings), "learnt": dict(learnt)}:
            cls = _find_class(name, trusted)
            if not all(map(is_learnt, learnt)):
                raise ValueError(f"{name} has an attribute that is not a learnt one")
            settings, learnt = decode({"mapping": settings}), decode({"mapping": learnt})
            cls.migrate(settings, learnt, format)
            if is_own(cls):
                _refuse_unknown(cls, settings, learnt)
            stage = cls(**settings)
            vars(stage).update(learnt)
            return stage
        case {"tensor": str(name)}:
            return tensors[name].to(device)
        case {"array": str(name)}:
            return tensors[name].numpy()
        case {"text": list(items)}:
            return np.array(items, str)
        case {"objects": list(items)}:
            return np.array(decode(items), object)
        case {"tuple": list(items)}:
            return tuple(decode(items))
        case {"mapping": dict(items)}:
            return {key: decode(item) for key, item in items.items()}
        case dict():
            raise _Refusal(
                f"it holds a value of an unknown kind ({', '.join(tree)}): upgrade gpubof"
            )
        case list():
            return [decode(item) for item in tree]
    return tree


def _refuse_unknown(cls: type, settings: Mapping[str, Any], learnt: Mapping[str, Any]) -> None:
    """To ignore what a later release has added would silently give wrong scores."""
    for name in sorted((settings.keys() - defaults_of(cls)) | (learnt.keys() - declared(cls))):
        raise _Refusal(
            f"the model uses {cls.__name__}.{name}, which gpubof {gpubof.__version__} "
            "does not have: upgrade gpubof"
        )


def _find_class(name: str, trusted: list[type]) -> type[Stage]:
    package, _, short = name.partition(".")
    own = getattr(gpubof, short) if package == "gpubof" and short in gpubof.__all__ else None
    if isinstance(own, type) and issubclass(own, Stage):
        return own
    for cls in trusted:
        if class_name(cls) == name:
            return cls
    if package == "gpubof":
        raise _Refusal(f"the model uses {name}, which is no stage of this release: upgrade gpubof")
    raise _Refusal(
        f"the model uses the class {name}, which is not gpubof's own. If you trust it, pass "
        f"trusted=[{name.rpartition('.')[2]}] to load, or --trust {name} on the command line."
    )
