"""`gpubof duplicates PATH...`"""

import argparse
import os
import sys

from gpubof.cli.given import Given, add_device_options
from gpubof.cli.messages import print_any_name
from gpubof.cli.searching import (
    plain_warnings,
    progress,
    require_one_process,
    require_paths,
    warn,
)
from gpubof.runtime.files import write_rows


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof duplicates",
        description="Find the pictures that are copies of one another, even if recompressed, "
        "resized, cropped, turned, mirrored or captioned. Prints CSV on standard output, "
        "group,path, with a row for each picture that has a duplicate. No file is changed.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a picture, or a folder of them")
    add_device_options(parser)
    options = parser.parse_intermixed_args(arguments)
    require_one_process("duplicates")
    require_paths(options.paths)

    from gpubof.data.decoders.read import PICTURE_SUFFIXES
    from gpubof.retrieval.duplicates import find_duplicates

    given = Given(options.paths, PICTURE_SUFFIXES)
    if not given.paths:
        return given.report()
    for problem in given.problems.values():  # folders without pictures
        warn(problem)
    # A file that is named twice, or through a link, is no copy: deleting one would lose both.
    files: dict[str, str] = {}
    for path in given.paths:
        files.setdefault(os.path.realpath(os.path.expanduser(path)), path)
    paths = [*files.values()]
    with plain_warnings():
        groups = find_duplicates(
            paths, device=options.device, backend=options.backend, progress=progress
        ).groups
    print_any_name("surrogateescape")  # as its own bytes, so that the path can be opened
    rows = ((number, paths[at]) for number, group in enumerate(groups, 1) for at in group)
    write_rows(sys.stdout, [("group", "path"), *rows])
    copies = sum(map(len, groups))
    print(f"{copies:,} of {len(paths):,} pictures have a duplicate", file=sys.stderr)
    return 0
