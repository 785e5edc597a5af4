"""`gpubof index PATH... -o INDEX [overrides]`"""

import argparse
import os
import re

from gpubof.cli.searching import plain_warnings, require_paths
from gpubof.cli.trust import add_trust_option
from gpubof.core.errors import UserError

_OVERRIDE = re.compile(r"(?:\+{0,2}|~)([A-Za-z_][\w.]*)=.*|~([\w.]+)", re.DOTALL)
_ONLY_FOR_JOBS = ("task", "data", "split", "classifier", "mirror", "tuner", "cache", "hydra")
_READING = ("data.max_side", "data.bands")


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    overrides, options.paths = {}, []
    for word in options.words:
        found = None if os.path.lexists(os.path.expanduser(word)) else _OVERRIDE.fullmatch(word)
        if found and word == "task=retrieval":  # which goes without saying
            continue
        if found:
            overrides[word] = found[1] or found[2]
        else:
            options.paths.append(word)
    if not (options.paths or options.forget):
        raise UserError("name the pictures to index, or their folder: gpubof index PATH -o INDEX")
    require_paths(options.paths)
    for word, key in overrides.items():
        if key.partition(".")[0] in _ONLY_FOR_JOBS and key not in _READING:
            raise UserError(
                f"{word} is a setting of a job, and would do nothing here. An index takes those "
                f"of its stages, search.KEY, {', '.join(_READING)}, encoder, seed and device"
            )
    asked = None
    if overrides:  # Hydra takes a moment, and the defaults do not need it
        from gpubof.cli.retrieval_settings import build_index
        from gpubof.cli.settings import compose

        asked = build_index(compose(["task=retrieval", *overrides]))

    from gpubof.cli.indexing import update

    with plain_warnings():
        update(options, asked, {*overrides.values()})
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gpubof index",
        usage="gpubof index PATH... -o INDEX [KEY=VALUE ...] [options]",
        description="Make a search index of pictures, or bring it up to date with the files that "
        "are new, changed or deleted. What it holds from other folders stays. A file that is no "
        "picture is named and skipped.",
        epilog="`gpubof --help` lists the keys. Those of the stages are fixed once it exists.",
    )
    parser.add_argument(
        "words", nargs="*", metavar="PATH, KEY=VALUE",
        help="a picture or a folder of them; a setting, such as experiment=retrieval_accurate, "
        "device=cpu, or encoder=FILE for the words of a saved model or index",
    )  # fmt: skip
    parser.add_argument("-o", "--output", required=True, metavar="INDEX", help="the index's folder")
    parser.add_argument(
        "--rebuild", action="store_true",
        help="learn the words again and describe every picture again, with any new settings",
    )  # fmt: skip
    parser.add_argument(
        "--forget", action="append", default=[], metavar="PATH",
        help="drop this picture or folder from the index; repeat for several",
    )  # fmt: skip
    add_trust_option(parser)
    return parser
