"""What `predict` and `encode` share: a saved model, applied to pictures and folders."""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gpubof.cli.given import Given, add_device_options
from gpubof.cli.trust import add_trust_option, trusted_classes

if TYPE_CHECKING:
    from gpubof.channel import Encoded
    from gpubof.inputs import Inputs


def parser_for(command: str, description: str) -> argparse.ArgumentParser:
    """A parser of the arguments that `Applying` needs."""
    parser = argparse.ArgumentParser(f"gpubof {command}", description=description)
    parser.add_argument("model", help="a model.safetensors")
    parser.add_argument("paths", nargs="+", metavar="path", help="a picture, or a folder of them")
    add_device_options(parser)
    add_trust_option(parser)
    return parser


class Applying:
    """A model and the pictures that it was given. A bad one is left out, and named at the end."""

    def __init__(self, options: argparse.Namespace) -> None:
        from gpubof.engine import Engine  # here, since it loads torch
        from gpubof.inputs import Tally

        trusted = trusted_classes(options.trust)
        self.engine = Engine.load(options.model, options.device, options.backend, trusted)
        self._tally, self._given = Tally(), Given(options.paths, self.engine.extractor.suffixes)
        self.paths = self._given.paths

    def batches(
        self, compute: Callable[["Inputs"], Iterator["Encoded"]]
    ) -> Iterator[tuple[list[str], "Encoded"]]:
        """The paths of each batch, and what the engine's `scores` or `vectors` makes of them."""
        with self.engine.working():
            inputs = self.engine.inputs(self.paths, on_unreadable=self._given.skip)
            for part in self._tally.count(inputs, compute(inputs)):
                yield [self.paths[at] for at in part.indices], part

    def report(self) -> int:
        """Say what went wrong, and give the exit status."""
        if warning := self._tally.warning():
            print(f"gpubof: warning: {warning}", file=sys.stderr)
        return self._given.report()
