"""Stand-ins for the public functions and classes of every `ops/<operation>/cuda.py`.

The real code runs first, and is counted, with its Triton calls recorded but not made. The
operation's reference then supplies the result, uncounted.
"""

import inspect
import threading
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from triton.runtime.jit import KernelInterface

import gpubof.ops
from pretend_cuda.aten import tensors_in
from pretend_cuda.counts import Cost, record, uncounted
from pretend_cuda.device import on_gpu


class _Thread(threading.local):
    has_reference = False


_KERNELS, _thread = ("cuda", "reference"), _Thread()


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

    def __init__(self, counted, supplier):
        self.counted, self.supplier = counted, supplier

    def __call__(self, *arguments, **options):
        with _with_reference():
            made = self.counted(*arguments, **options)
        with uncounted():
            result = self.supplier(*arguments, **options)
        return Pair(made, result) if inspect.isclass(self.counted) else result

    def __getattr__(self, name):
        if name.startswith("__"):  # copying looks these up before there are any attributes
            raise AttributeError(name)
        counted, supplier = getattr(self.counted, name), getattr(self.supplier, name, None)
        return Pair(counted, supplier) if inspect.ismethod(counted) else counted


def public_names(module):
    """Of the functions and classes that a module defines."""
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (inspect.isfunction(value) or inspect.isclass(value))
        and value.__module__ == module.__name__
    ]


def operations():
    """The folders in `ops` that have a Triton kernel."""
    return sorted(file.parent.name for file in Path(gpubof.ops.__file__).parent.glob("*/cuda.py"))


def _as_method(name, owner, *arguments, **options):
    return getattr(owner, name)(*arguments, **options)


def install():
    KernelInterface.__getitem__ = lambda kernel, grid: _launch
    for operation in operations():
        cuda, reference = (import_module(f"gpubof.ops.{operation}.{kernel}") for kernel in _KERNELS)
        for name in public_names(cuda):
            supplier = getattr(reference, name, partial(_as_method, name))
            setattr(cuda, name, Pair(getattr(cuda, name), supplier))
