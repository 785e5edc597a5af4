"""Which exceptions are a user's or the system's doing, and how to say so briefly."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from gpubof.core.errors import UserError

NO_PACKAGE_LINE = "an experiment file must begin with the line: # @package _global_"
_CONFIG_LIBRARIES = ("hydra", "omegaconf", "yaml")


def print_any_name(errors: str = "backslashreplace") -> None:
    """Standard output would otherwise raise at a file name that its encoding cannot spell.

    `command_process` undoes this.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors=errors)


@contextmanager
def ending_on_mistakes() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        print(f"gpubof: error: {message}", file=sys.stderr)
        sys.exit(1)


def explain(error: BaseException) -> str | None:
    """A message for the user, or None for a fault of the program, which deserves a traceback."""
    if isinstance(error, UserError):
        return str(error)
    if type(error).__module__.partition(".")[0] in _CONFIG_LIBRARIES:
        return _explain_config(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, UnicodeDecodeError):
        return f"a settings file is not UTF-8 text ({error.reason}): save it as UTF-8"
    if isinstance(error, MemoryError) or _is_out_of_gpu_memory(error):
        return "out of memory. Lower data.max_side, vocabulary.size or encoding.levels."
    return None


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    from gpubof.runtime.devices import is_out_of_memory  # here, since it loads torch

    return is_out_of_memory(error)


def _explain_config(error: BaseException) -> str:
    cause = error.__cause__
    parent, key = getattr(cause, "parent_node", None), getattr(cause, "full_key", None)
    if parent is not None and key and "is not in struct" in str(cause):
        typed = re.search(r"use \+(.+)", str(error))
        allowed = ", ".join(str(name) for name in parent if not str(name).startswith("_"))
        allowed = allowed or "none (choose the stage first, as in selection=iks)"
        return (
            f"{typed[1] if typed else key} is not allowed: there is no setting {key}. "
            f"The settings there are: {allowed}"
        )
    if re.search(r"Could not override '\w+@experiment\.", str(error)):
        return NO_PACKAGE_LINE
    text = str(error).partition("Config search path:")[0].strip()
    text = re.sub(
        r":\n\t([^\n]*(?:\n\t[^\n]*)*)", lambda m: ": " + m[1].replace("\n\t", ", "), text
    )
    return re.sub(r"\n+", "\n", text) + (f": {cause}" if cause and str(cause) not in text else "")
