"""The entry point: a subcommand or the Hydra application, with short messages for mistakes."""

import atexit
import gc
import os
import sys
from importlib import import_module

from gpubof.cli.messages import ending_on_mistakes
from gpubof.cli.process import command_process, keep_freed_memory, leave_quickly
from gpubof.cli.signals import INTERRUPTED, stopping_promptly

SUBCOMMANDS = (
    "cache", "doctor", "download", "duplicates", "encode", "index", "pairs", "predict", "report",
    "search", "show",
)  # fmt: skip
_CLOSED_PIPE = 141  # what a shell reports of any program that SIGPIPE ends
# The garbage collector first runs after more objects than the imports make, which all stay alive.
_OBJECTS_OF_IMPORTS, _OBJECTS_A_COLLECTION = 1_000_000, 100_000


def main() -> None:
    arguments = sys.argv[1:]
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else "app"
    try:
        with command_process(), stopping_promptly(), ending_on_mistakes():
            status = import_module(f"gpubof.cli.{name}").main(arguments)
            print(end="", flush=True)  # or a closed pipe would be met only as Python exits
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _CLOSED_PIPE
    except KeyboardInterrupt:
        print("gpubof: interrupted", file=sys.stderr)
        status = INTERRUPTED
    sys.exit(status)


def console() -> None:
    """`main` as a whole process, whose memory, garbage collector and exit are set for speed."""
    keep_freed_memory()
    gc.set_threshold(_OBJECTS_OF_IMPORTS)
    gc.callbacks.append(lambda phase, details: gc.set_threshold(_OBJECTS_A_COLLECTION))
    try:
        main()
    except SystemExit as ending:
        if not ending.code:
            atexit.register(leave_quickly)
        raise
    finally:
        gc.freeze()
