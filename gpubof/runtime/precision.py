"""Keeping float32 products in float32.

cuDNN rounds a convolution's inputs to TF32 by default, and after
`torch.set_float32_matmul_precision` cuBLAS and oneDNN round a matrix product's to TF32 or bfloat16.
Autocast lowers the precision too, and `allow_fp16_accumulation` forbids float32 results of
half-precision products.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = _backends.cuda.matmul, _backends.mkldnn.matmul, _backends.mkldnn.conv
_lock, _undo, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision() -> Iterator[None]:
    """Also a decorator. The switches are global, so the last thread to leave puts them back."""
    global _users
    with _lock:
        if not _users:
            _switch_off_rounding()
        _users += 1
    try:
        with ExitStack() as casts:  # autocast is a setting of each thread
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                casts.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """`full_precision`, and on CUDA cuDNN's switch too, which is safe as one thread feeds a GPU."""
    with full_precision(), ExitStack() as undo:
        if device.type == "cuda":
            switch = _backends.cudnn.conv
            undo.callback(_restore, switch, switch.fp32_precision)
            switch.fp32_precision = "ieee"
        yield


def _switch_off_rounding() -> None:
    if (matmul := _backends.cuda.matmul).allow_fp16_accumulation:
        _undo.callback(setattr, matmul, "allow_fp16_accumulation", True)
        matmul.allow_fp16_accumulation = False
    settings = [(switch, switch.fp32_precision) for switch in _SWITCHES]
    if all(value in ("none", "ieee") for _, value in settings):
        return
    for switch, value in settings:
        _undo.callback(_restore, switch, value)
    # torch has an older switch too. It must agree with these, and is unreadable unless it does.
    with suppress(RuntimeError):
        if (older := torch.get_float32_matmul_precision()) != "highest":
            _undo.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")
    for switch in _SWITCHES:
        switch.fp32_precision = "ieee"


def _restore(switch: Any, value: str) -> None:
    """A switch that followed its backend's setting goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != value:
        switch.fp32_precision = value
