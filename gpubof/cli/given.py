"""The device and the pictures that a command was given. A bad picture is named at the end."""

import argparse
import os
import sys
from collections.abc import Sequence

from gpubof.core.errors import UnreadableImage


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", help="auto, fused or library")


class Given:
    """The files among some paths, and those within its folders that have one of these suffixes."""

    def __init__(self, paths: Sequence[str], suffixes: frozenset[str]) -> None:
        self.problems: dict[str, UnreadableImage] = {}
        self.paths = [path for given in paths for path in self._expand(given, suffixes)]

    def skip(self, problem: UnreadableImage) -> None:
        """Note a file that cannot be read, however often it is met."""
        self.problems[problem.path] = problem

    def report(self) -> int:
        """Say what went wrong, and give the exit status."""
        for problem in self.problems.values():
            print(f"gpubof: error: {problem}", file=sys.stderr)
        return 1 if self.problems else 0

    def _expand(self, given: str, suffixes: frozenset[str]) -> list[str]:
        from gpubof.data.sources.listing import list_pictures

        if os.path.isdir(path := os.path.expanduser(given)):
            found, reason = list_pictures(given, suffixes), "has no pictures"
        else:
            found, reason = [given] if os.path.exists(path) else [], "does not exist"
        if not found:
            self.skip(UnreadableImage(given, reason))
        return found
