"""Counting a large call without doing its arithmetic.

Large operations give uninitialised results of the right shape, and so does whatever uses those. The
count is exact unless the host reads such a value, and then the call must be run in full.
"""

import threading
from contextlib import contextmanager
from weakref import WeakSet

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

LARGE = 1 << 14  # entries


class ValuesNeeded(Exception):
    """The host reads a value that was not computed."""


class _Thread(threading.local):
    given = None  # the arguments of the call whose arithmetic is being skipped


_thread = _Thread()


@contextmanager
def skipping_arithmetic(arguments):
    """For one call, whose `arguments` are left as they are even if it would write into them."""
    _thread.given, _thread.hollow = _tensors(arguments), WeakSet()
    try:
        yield
    finally:
        _thread.given = None


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _is_hollow(tensor):
    return tensor.untyped_storage() in _thread.hollow


def _is_small(tensor):
    return tensor.numel() < LARGE and not _is_hollow(tensor)


def _is_scratch(tensor):
    return not any(torch._C._is_alias_of(tensor, given) for given in _thread.given)


def require_values(value):
    if _thread.given is not None and any(map(_is_hollow, _tensors(value))):
        raise ValuesNeeded


def _like(tensor, device):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _on_meta(operation, arguments, options):
    arguments, options = tree_map_only(
        torch.Tensor, lambda tensor: _like(tensor, "meta"), (arguments, options)
    )
    options |= {"device": torch.device("meta")} if "device" in options else {}
    return operation(*arguments, **options)


def run(operation, arguments, options, reads_back=False):
    """An ATen operation that computes, in full unless arithmetic is being skipped."""
    if _thread.given is None:
        return operation(*arguments, **options)
    inputs = _tensors([arguments, options])
    if reads_back:
        require_values(inputs)
        return operation(*arguments, **options)
    if operation._schema.is_mutable:
        names = [argument.name for argument in operation._schema.arguments]
        given = dict(zip(names, arguments, strict=False)) | options
        written = [given[item.name] for item in operation._schema.arguments if item.is_write]
        if all(map(_is_scratch, _tensors(written))) and all(map(_is_small, inputs)):
            return operation(*arguments, **options)
        if "out" in options:  # which may have to be resized
            options["out"].resize_(_on_meta(operation, arguments, options).shape)
        for tensor in _tensors(written):
            _thread.hollow.add(tensor.untyped_storage())
        return written[0] if len(written) == 1 else tuple(written)
    if all(map(_is_small, inputs)):
        return operation(*arguments, **options)
    result = _on_meta(operation, arguments, options)
    result = tree_map_only(torch.Tensor, lambda tensor: _like(tensor, "cpu"), result)
    for tensor in _tensors(result):
        _thread.hollow.add(tensor.untyped_storage())
    return result
