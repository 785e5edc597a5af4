"""What the commands `index`, `search`, `pairs` and `duplicates` share."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from gpubof.cli.given import add_device_options
from gpubof.cli.trust import add_trust_option, trusted_classes
from gpubof.core.errors import ResultWarning, UserError

if TYPE_CHECKING:
    from gpubof.retrieval.collection import Collection
    from gpubof.retrieval.index import ImageIndex
    from gpubof.runtime.progress import Advance


def count_from(least: int) -> Callable[[str], int]:
    """The type of an option that takes a whole number."""

    def count(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise argparse.ArgumentTypeError(f"expected a count of {least} or more, not {text}")
        return int(text)

    return count


def add_index_options(parser: argparse.ArgumentParser, top: int) -> None:
    """The options that `open_index` needs."""
    parser.add_argument("index", metavar="INDEX", help="a folder that `gpubof index` made")
    parser.add_argument(
        "--top", type=count_from(1), default=top, metavar="K", help=f"results a picture ({top})"
    )
    parser.add_argument(
        "--verify", type=count_from(0), metavar="N",
        help="verify the best N candidates spatially (as the index's search.verify says)",
    )  # fmt: skip
    add_device_options(parser)
    add_trust_option(parser)


def require_one_process(command: str) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError(f"`gpubof {command}` runs in one process: start it without torchrun")


def require_paths(paths: Iterable[str]) -> None:
    for path in paths:
        if not os.path.exists(os.path.expanduser(path)):
            raise UserError(f"{path} does not exist")


def open_index(options: argparse.Namespace) -> tuple["ImageIndex", "Collection"]:
    if not os.path.isdir(folder := os.path.expanduser(options.index)):
        raise UserError(f"{options.index} is not an index: make one with gpubof index")

    from gpubof.retrieval.collection import Collection
    from gpubof.retrieval.index import ImageIndex

    trusted = trusted_classes(options.trust)
    index = ImageIndex.load(folder, options.device, options.backend, trusted)
    if options.verify is not None:
        index.set_params(verify=options.verify).check()
    return index, Collection(folder, index)


def progress(title: str, total: int, unit: str = "images") -> AbstractContextManager["Advance"]:
    """A bar on a terminal, and nothing elsewhere."""
    from gpubof.runtime.progress import no_progress, progress_bar

    if sys.stderr.isatty():
        return progress_bar(title, total, unit, leave=False)
    return no_progress(title, total, unit)


def warn(message: object) -> None:
    print(f"gpubof: warning: {message}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print the block's warnings when it ends, without Python's file names and source lines."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultWarning)
        try:
            yield
        finally:
            for message in dict.fromkeys(str(one.message) for one in caught):
                warn(message)
