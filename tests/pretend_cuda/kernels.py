"""Stand-ins for the public functions and classes of every `ops/<operation>/cuda.py`.

The real code runs first, and is counted, with its Triton calls recorded but not made. The
operation's reference then supplies the result, uncounted.
"""

import inspect
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only
from triton.runtime.jit import KernelInterface

import gpubof.ops
from pretend_cuda.aten import tensors_in
from pretend_cuda.counts import Cost, is_counting, provisionally, record, uncounted
from pretend_cuda.device import marked, on_gpu
from pretend_cuda.hollow import ValuesNeeded, skipping_arithmetic


class _Thread(threading.local):
    has_reference = False


_thread = _Thread()
_pairs = {}  # by operation and name


def _launch(*arguments, **options):
    assert _thread.has_reference, "a Triton call whose result no reference supplies"
    assert all(map(on_gpu, tensors_in([*arguments, *options.values()]))), "a CPU tensor in Triton"
    record(Cost(launches=1, triton=1))


@contextmanager
def _with_reference():
    before, _thread.has_reference = _thread.has_reference, True
    try:
        yield
    finally:
        _thread.has_reference = before


class Pair:
    """A function, class or instance whose cost is that of one and whose result is the other's."""

    def __init__(self, counted, supplier, hollow=False):
        self.counted, self.supplier, self.hollow = counted, supplier, hollow

    def __call__(self, *arguments, **options):
        is_class = inspect.isclass(self.counted)
        if self.hollow and not is_class and is_counting():
            try:
                with provisionally(), skipping_arithmetic([arguments, options]):
                    self.counted(*arguments, **options)
            except ValuesNeeded:
                return self.counted(*arguments, **options)
        elif is_class or not self.hollow:
            with _with_reference():
                made = self.counted(*arguments, **options)
        with uncounted():
            result = self.supplier(*arguments, **options)
        return Pair(made, result, self.hollow) if is_class else result

    def __getattr__(self, name):
        if name.startswith("__"):  # copying looks these up before there are any attributes
            raise AttributeError(name)
        counted, supplier = getattr(self.counted, name), getattr(self.supplier, name, None)
        return Pair(counted, supplier, self.hollow) if inspect.ismethod(counted) else counted


def _defined_in(module):
    """The names of its public functions and classes."""
    return {
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or inspect.isclass(value))
        and value.__module__ == module.__name__
    }


def _kernel(operation, name):
    return import_module(f"gpubof.ops.{operation}.{name}")


def install():
    KernelInterface.__getitem__ = lambda kernel, grid: _launch
    for file in sorted(Path(gpubof.ops.__file__).parent.glob("*/cuda.py")):
        cuda, reference = (_kernel(file.parent.name, name) for name in ("cuda", "reference"))
        for name in _defined_in(cuda) & _defined_in(reference):
            pair = Pair(getattr(cuda, name), getattr(reference, name))
            _pairs[file.parent.name, name] = pair
            setattr(cuda, name, pair)


def _on_host(function):
    """A CPU kernel, taking and giving tensors on the pretend device."""

    def call(*arguments, **options):
        with torch._C.DisableTorchFunction():
            arguments, options = tree_map_only(
                torch.Tensor, torch.Tensor.detach, (arguments, options)
            )
            result = function(*arguments, **options)
        return _on_host(result) if inspect.isclass(function) else marked(result)

    return call


@contextmanager
def with_shortcuts(backend):
    """Count as for `backend`, but quickly. The code in the block must ask for "fused".

    The two backends differ on CUDA only in these functions. The CPU's kernels supply their results,
    and a reference is counted without its arithmetic.
    """
    with ExitStack() as undo:
        for (operation, name), pair in _pairs.items():
            changes = {"supplier": _on_host(getattr(_kernel(operation, "cpu"), name))}
            if backend == "library":
                changes |= {"counted": pair.supplier, "hollow": True}
            undo.enter_context(mock.patch.dict(vars(pair), changes))
        yield
