"""`gpubof pairs INDEX`"""

import argparse
import re
import sys

from gpubof.cli.messages import print_any_name
from gpubof.cli.searching import add_index_options, open_index, progress, require_one_process

# The format has no quoting. White space ends a name, and COLMAP takes `#` for a comment.
_UNWRITABLE = re.compile(r"\s|\A#")
_BLOCK = 1024  # pictures that are searched for at once


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof pairs",
        description="Print the pairs of pictures that are worth matching, as the lines "
        "`name1 name2` that COLMAP and hloc import. Each picture is paired with its K best "
        "results, and each pair is printed once.",
    )
    add_index_options(parser, top=20)
    parser.add_argument(
        "--root", metavar="DIR",
        help="the image folder, at which names start (the one that holds all that was indexed)",
    )  # fmt: skip
    options = parser.parse_args(arguments)
    require_one_process("pairs")
    index, collection = open_index(options)

    import numpy as np

    names = collection.names_within(options.root)
    left_out = [id_ for id_, name in names.items() if _UNWRITABLE.search(name)]
    ids = np.setdiff1d(np.array([*names], np.int64), left_out)
    pairs = [np.empty((0, 2), np.int64)]
    with progress("pairing", len(ids)) as advance:
        for start in range(0, len(ids), _BLOCK):
            block = ids[start : start + _BLOCK]
            found, _ = index.neighbours(block, min(options.top, len(index)))
            both = np.stack(np.broadcast_arrays(block[:, None], found), -1)
            pairs.append(np.sort(both[(found >= 0) & ~np.isin(found, left_out)], axis=1))
            advance(len(block))
    print_any_name("surrogateescape")  # as its own bytes, so that the file can be opened
    for first, second in np.unique(np.concatenate(pairs), axis=0):
        print(names[first], names[second])
    for id_ in left_out:
        print(
            f"gpubof: error: {names[id_]!r} is in no pair, since a list of pairs cannot hold a "
            "name with white space or a leading #. Rename it, and run gpubof index again",
            file=sys.stderr,
        )
    return 1 if left_out else 0
