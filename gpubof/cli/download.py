"""`gpubof download NAME`"""

import argparse
import logging

from gpubof.cli.settings import build_data, compose


def main(arguments: list[str]) -> int:
    """Fetch a named data set, print its folder, and return the exit status."""
    parser = argparse.ArgumentParser(
        "gpubof download",
        description="Fetch a named data set into the cache, and print its folder.",
    )
    parser.add_argument("name", help="caltech101 or caltech256")
    parser.add_argument("overrides", nargs="*", help="such as data.url=MIRROR")
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print(build_data(compose([f"data={options.name}", *options.overrides])).download())
    return 0
