"""The figures of a set of predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpubof.classify.average_precision import average_precisions
from gpubof.data.sources.folders import Item


class Prediction(NamedTuple):
    """What a model said of one image."""

    labels: tuple[str, ...]  # one, unless the problem is multi-label
    score: float  # the highest
    scores: np.ndarray | None  # for each class; kept only if the problem is multi-label


def figures(
    items: Sequence[Item],
    predictions: Mapping[Item, Prediction],
    classes: Sequence[str],
    multi_label: bool,
) -> dict[str, Any]:
    """The items' accuracies, or average precisions, under the names that `result.json` uses."""
    right = [item for item in items if {*predictions[item].labels} == {*item.classes}]
    if multi_label and items:
        truth = np.array([[name in item.classes for name in classes] for item in items])
        precisions = average_precisions(truth, np.array([predictions[i].scores for i in items]))
        named = zip(classes, precisions.tolist(), strict=True)
        per_class = {name: value for name, value in named if not np.isnan(value)}
    else:
        sizes, hits = (Counter(item.label for item in some) for some in (items, right))
        per_class = {label: hits[label] / size for label, size in sizes.items()}
    mean = sum(per_class.values()) / len(per_class) if per_class else None
    return {
        "accuracy": len(right) / len(items) if items else None,
        "mean_class_accuracy": None if multi_label else mean,
        **({"mean_average_precision": mean} if multi_label else {}),
        "per_class": per_class,
    }
