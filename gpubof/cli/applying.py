"""What `predict` and `encode` share: a saved model, applied to pictures and folders."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gpubof.cli.trust import add_trust_option, trusted_classes
from gpubof.core.errors import UnreadableImage

if TYPE_CHECKING:
    from gpubof.channel import Encoded
    from gpubof.inputs import Inputs


def parser_for(command: str, description: str) -> argparse.ArgumentParser:
    """A parser of the arguments that `Applying` needs."""
    parser = argparse.ArgumentParser(f"gpubof {command}", description=description)
    parser.add_argument("model", help="a model.safetensors")
    parser.add_argument("paths", nargs="+", metavar="path", help="a picture, or a folder of them")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", help="auto, fused or library")
    add_trust_option(parser)
    return parser


class Applying:
    """A model and the pictures that it was given. A bad one is left out, and named at the end."""

    def __init__(self, options: argparse.Namespace) -> None:
        from gpubof.engine import Engine  # here, since it loads torch
        from gpubof.inputs import Tally

        trusted = trusted_classes(options.trust)
        self.engine = Engine.load(options.model, options.device, options.backend, trusted)
        self._tally, self._problems = Tally(), list[UnreadableImage]()
        self.paths = [path for given in options.paths for path in self._expand(given)]

    def batches(
        self, compute: Callable[["Inputs"], Iterator["Encoded"]]
    ) -> Iterator[tuple[list[str], "Encoded"]]:
        """The paths of each batch, and what the engine's `scores` or `vectors` makes of them."""
        with self.engine.working():
            inputs = self.engine.inputs(self.paths, on_unreadable=self._problems.append)
            for part in self._tally.count(inputs, compute(inputs)):
                yield [self.paths[at] for at in part.indices], part

    def report(self) -> int:
        """Say what went wrong, and give the exit status."""
        if warning := self._tally.warning():
            print(f"gpubof: warning: {warning}", file=sys.stderr)
        for problem in self._problems:
            print(f"gpubof: error: {problem}", file=sys.stderr)
        return 1 if self._problems else 0

    def _expand(self, given: str) -> list[str]:
        from gpubof.data.sources.listing import list_pictures

        if os.path.isdir(path := os.path.expanduser(given)):
            found, reason = list_pictures(given, self.engine.extractor.suffixes), "has no pictures"
        else:
            found, reason = [given] if os.path.exists(path) else [], "does not exist"
        if not found:
            self._problems.append(UnreadableImage(given, reason))
        return found
