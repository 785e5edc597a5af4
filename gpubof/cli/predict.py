"""`gpubof predict MODEL PATH...`"""

import argparse
import os
import sys

from gpubof.cli.messages import print_any_name
from gpubof.cli.trust import add_trust_option, trusted_classes
from gpubof.core.errors import UnreadableImage, UserError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof predict", description="Label pictures, as CSV on standard output: path,label,score."
    )
    parser.add_argument("model", help="a model.safetensors")
    parser.add_argument("paths", nargs="+", metavar="path", help="a picture, or a folder of them")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", help="auto, fused or library")
    add_trust_option(parser)
    options = parser.parse_intermixed_args(arguments)

    from gpubof.core.labels import best_labels
    from gpubof.engine import Engine, Tally
    from gpubof.runtime.files import write_rows

    trusted = trusted_classes(options.trust)
    engine = Engine.load(options.model, options.device, options.backend, trusted)
    if engine.classifier_ is None:
        raise UserError(f"{options.model} was fitted without labels, and cannot predict")
    problems: list[UserError] = []
    paths = [
        path
        for given in options.paths
        for path in _expand(given, engine.extractor.suffixes, problems)
    ]
    tally = Tally()
    print_any_name("surrogateescape")  # as its own bytes, so that the path can be opened
    write_rows(sys.stdout, [("path", "label", "score")])
    with engine.working():
        inputs = engine.inputs(paths, on_unreadable=problems.append)
        for part in tally.count(inputs, engine.scores(inputs)):
            rows = zip(part.indices, *best_labels(part.scores.numpy(), engine.classes), strict=True)
            write_rows(
                sys.stdout, ((paths[at], label, f"{score:.6f}") for at, label, score in rows)
            )
    if warning := tally.warning():
        print(f"gpubof: warning: {warning}", file=sys.stderr)
    for problem in problems:
        print(f"gpubof: error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _expand(given: str, suffixes: frozenset[str], problems: list[UserError]) -> list[str]:
    from gpubof.data.sources.folders import pictures_under

    path = os.path.expanduser(given)
    if os.path.isdir(path):
        found = [os.path.join(given, inner) for inner in pictures_under(path, suffixes)]
    else:
        found = [given] if os.path.exists(path) else []
    if not found:
        problems.append(
            UnreadableImage(given, "has no pictures" if os.path.isdir(path) else "does not exist")
        )
    return found
