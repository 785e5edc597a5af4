"""What the command changes in its process, and puts back when it ends."""

import atexit
import ctypes
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from typing import Any

import psutil

_PREAMBLE = re.compile(r"\A(?:[\ufeff\s]|---|#(?![ \t]*@package).*)*")
# glibc's M_MMAP_THRESHOLD, M_TRIM_THRESHOLD and M_TOP_PAD, in bytes
_MALLOC_OPTIONS = {-3: 32 << 20, -1: 512 << 20, -2: 64 << 20}


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """An attribute has another value within the block."""
    former = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, former)


@contextmanager
def command_process() -> Iterator[None]:
    """Find users' own stages as `python -m` would, and undo changes to standard output."""
    with ExitStack() as undo:
        undo.enter_context(replaced(sys, "path", [*sys.path, os.getcwd()]))
        if isinstance(sys.stdout, TextIOWrapper):
            undo.callback(_restore_errors, sys.stdout, sys.stdout.errors)
        yield


def _restore_errors(stream: TextIOWrapper, errors: str | None) -> None:
    if stream.errors != errors:
        with suppress(OSError):  # this flushes, and a closed pipe is not ours to report twice
            stream.reconfigure(errors=errors)


def keep_freed_memory() -> None:
    """glibc would return each batch's arrays to the system, and fault their pages in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def leave_quickly() -> None:
    """The first exit handler after a success. It runs the others, and then ends the process.

    Taking torch and the interpreter apart would be a tenth of a small job's time. That is skipped
    unless something, such as a user's stage, has left a file open that may need flushing.
    """
    atexit.unregister(leave_quickly)
    with suppress(psutil.Error, OSError, ValueError):
        left_open = [file for file in psutil.Process().open_files() if file.fd not in (0, 1, 2)]
        if not (left_open or hasattr(sys, "last_value")):  # an error that came afterwards
            atexit._run_exitfuncs()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)


@contextmanager
def hydra_process(arguments: list[str]) -> Iterator[None]:
    """Hydra reads its arguments from `sys.argv`, and takes over the root logger."""
    root, level = logging.getLogger(), logging.getLogger().level
    asked = os.environ.get("HYDRA_FULL_ERROR")
    with (
        replaced(sys, "argv", ["gpubof", *arguments]),
        replaced(root, "handlers", []),
        replaced(logging, "raiseExceptions", False),  # a full disk is reported once, by the run
    ):
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach our own handler
        try:
            yield
        finally:
            del os.environ["HYDRA_FULL_ERROR"]
            os.environ.update({} if asked is None else {"HYDRA_FULL_ERROR": asked})
            root.setLevel(level)
            for handler in root.handlers:
                with suppress(OSError):
                    handler.close()


@contextmanager
def lenient_headers() -> Iterator[None]:
    """Let Hydra find a file's `# @package` line behind a byte-order mark, a comment or `---`."""
    from hydra.plugins.config_source import ConfigSource

    strict = ConfigSource._get_header_dict
    lenient = staticmethod(lambda config_text: strict(_PREAMBLE.sub("", config_text)))
    with replaced(ConfigSource, "_get_header_dict", lenient):
        yield
