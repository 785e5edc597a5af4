"""Keeping float32 products in float32.

cuDNN rounds a convolution's inputs to TF32 by default, and after
`torch.set_float32_matmul_precision` cuBLAS and oneDNN round a matrix product's to TF32 or bfloat16.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = (
    _backends.cuda.matmul,
    _backends.cudnn.conv,
    _backends.mkldnn.matmul,
    _backends.mkldnn.conv,
)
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
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _switch_off_rounding() -> None:
    settings = [(switch, switch.fp32_precision) for switch in _SWITCHES]
    rounding = [(switch, value) for switch, value in settings if value not in ("none", "ieee")]
    for switch, value in rounding:
        _undo.callback(_restore, switch, value)
    # torch has an older switch too. It must agree with these, and is unreadable unless it does.
    with suppress(RuntimeError):
        if (older := torch.get_float32_matmul_precision()) != "highest":
            _undo.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")
    for switch, _ in rounding:
        switch.fp32_precision = "ieee"


def _restore(switch: Any, value: str) -> None:
    """A switch that followed its backend's setting goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != value:
        switch.fp32_precision = value
