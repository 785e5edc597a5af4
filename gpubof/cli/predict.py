"""`gpubof predict MODEL PATH...`"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpubof.cli.applying import Applying, parser_for
from gpubof.cli.messages import print_any_name
from gpubof.core.errors import UserError
from gpubof.runtime.files import write_rows

if TYPE_CHECKING:
    import numpy as np

    from gpubof.classify.base import Classifier

Rows = Iterator[tuple[object, ...]]


def main(arguments: list[str]) -> int:
    parser = parser_for("predict", "Label pictures, as CSV on standard output: path,label,score.")
    parser.add_argument(
        "--top",
        type=int,
        metavar="K",
        help="the K most probable labels of each picture, as path,rank,label,probability",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.top is not None and options.top < 1:
        parser.error(f"--top must be 1 or more, not {options.top}")

    job = Applying(options)
    if (classifier := job.engine.classifier_) is None:
        raise UserError(f"{options.model} was fitted without labels, and cannot predict")
    if options.top:
        classifier.require_calibration()
    print_any_name("surrogateescape")  # as its own bytes, so that the path can be opened
    columns = ("rank", "label", "probability") if options.top else ("label", "score")
    write_rows(sys.stdout, [("path", *columns)])
    for names, part in job.batches(job.engine.scores):
        scores = part.scores.numpy()
        if options.top:
            write_rows(sys.stdout, _most_probable(classifier, names, scores, options.top))
        else:
            write_rows(sys.stdout, _predicted(classifier, names, scores))
    return job.report()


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
