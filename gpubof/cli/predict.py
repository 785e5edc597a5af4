"""`gpubof predict MODEL PATH...`"""

import argparse
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpubof.cli.messages import print_any_name
from gpubof.cli.trust import add_trust_option, trusted_classes
from gpubof.core.errors import UnreadableImage, UserError

if TYPE_CHECKING:
    import numpy as np

    from gpubof.classify.base import Classifier

Rows = Iterator[tuple[object, ...]]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof predict", description="Label pictures, as CSV on standard output: path,label,score."
    )
    parser.add_argument("model", help="a model.safetensors")
    parser.add_argument("paths", nargs="+", metavar="path", help="a picture, or a folder of them")
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="the K most probable labels of each picture, as path,rank,label,probability",
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--backend", default="auto", help="auto, fused or library")
    add_trust_option(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.top is not None and options.top < 1:
        parser.error(f"--top must be 1 or more, not {options.top}")

    from gpubof.engine import Engine, Tally
    from gpubof.runtime.files import write_rows

    trusted = trusted_classes(options.trust)
    engine = Engine.load(options.model, options.device, options.backend, trusted)
    if (classifier := engine.classifier_) is None:
        raise UserError(f"{options.model} was fitted without labels, and cannot predict")
    if options.top:
        classifier.require_calibration()
    problems: list[UserError] = []
    paths = [
        path
        for given in options.paths
        for path in _expand(given, engine.extractor.suffixes, problems)
    ]
    tally = Tally()
    print_any_name("surrogateescape")  # as its own bytes, so that the path can be opened
    columns = ("rank", "label", "probability") if options.top else ("label", "score")
    write_rows(sys.stdout, [("path", *columns)])
    with engine.working():
        inputs = engine.inputs(paths, on_unreadable=problems.append)
        for part in tally.count(inputs, engine.scores(inputs)):
            names, scores = [paths[at] for at in part.indices], part.scores.numpy()
            if options.top:
                write_rows(sys.stdout, _most_probable(classifier, names, scores, options.top))
            else:
                write_rows(sys.stdout, _predicted(classifier, names, scores))
    if warning := tally.warning():
        print(f"gpubof: warning: {warning}", file=sys.stderr)
    for problem in problems:
        print(f"gpubof: error: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _predicted(classifier: "Classifier", paths: list[str], scores: "np.ndarray") -> Rows:
    """A row for each label, best first. A picture with none has an empty one and its best score."""
    for path, row, predicted in zip(paths, scores, classifier.predict_from(scores), strict=True):
        if not classifier.multi_label_:
            yield path, predicted, f"{row.max():.6f}"
        elif not predicted.any():
            yield path, "", f"{row.max():.6f}"
        else:
            for index in _ranking(row)[: predicted.sum()]:
                yield path, classifier.classes_[index], f"{row[index]:.6f}"


def _most_probable(
    classifier: "Classifier", paths: list[str], scores: "np.ndarray", top: int
) -> Rows:
    for path, row, chances in zip(paths, scores, classifier.probabilities(scores), strict=True):
        for rank, index in enumerate(_ranking(row)[:top], 1):
            yield path, rank, classifier.classes_[index], f"{chances[index]:.6f}"


def _ranking(scores: "np.ndarray") -> "np.ndarray":
    """Classes from the best down. The first wins a tie, as it does in a prediction."""
    return (-scores).argsort(kind="stable")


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
