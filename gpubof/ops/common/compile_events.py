"""Noticing that a CPU kernel was not in the cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


@contextmanager
def on_first_compile(act: Callable[[], object]) -> Iterator[None]:
    """Call `act` if Numba starts to compile within the block, but only the first time."""
    waiting = [act]

    class Listener(event.Listener):
        def on_start(self, event: Any) -> None:
            if waiting:
                waiting.pop()()

        def on_end(self, event: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
