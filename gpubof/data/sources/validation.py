"""Holding out some of the training images, once or fold by fold."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from gpubof.core.errors import UserError
from gpubof.data.sources.balance import Bundle, amount, class_sizes, deal
from gpubof.data.sources.folders import Item

Rank = Callable[[str], int]
_TOGETHER = "The images of a group, and copies of one image, stay together"


def hold_out(bundles: Sequence[Bundle], val: float, rank: Rank) -> list[list[Item]]:
    """The images left to train on, and a count or fraction of each class's to score."""
    items = [item for bundle in bundles for item in bundle]
    sizes, multi_label = class_sizes(items), items[0].labels is not None
    shares = {}
    for label, size in sizes.items():
        needed = val + 1 if isinstance(val, int) else 2
        if size < needed and not multi_label:
            raise UserError(
                f"class {label} has {size} training images, but split.val={val} needs {needed}, "
                "so that 1 is left to train on"
            )
        shares[label] = min(amount(val, size), size - 1) / size
    kept, held = deal(bundles, [{c: 1 - share for c, share in shares.items()}, shares], rank)
    # A rare label of a multi-label problem may be learnt without being scored.
    for part, what in [(kept, "train on"), *[(held, "score")] * (not multi_label or not held)]:
        for label in sorted(sizes.keys() - class_sizes(part).keys() - {""}):
            raise UserError(
                f"split.val={val} leaves none of the {sizes[label]} training images of class "
                f"{label} to {what}. {_TOGETHER}"
            )
    return [kept, held]


def into_folds(bundles: Sequence[Bundle], count: int, rank: Rank) -> list[Item]:
    """The images, each with the number of the fold that holds it out."""
    sizes = class_sizes([item for bundle in bundles for item in bundle])
    label = min(sizes, key=sizes.__getitem__)
    if sizes[label] < count and bundles[0][0].labels is None:
        raise UserError(
            f"class {label} has {sizes[label]} training images, but split.folds={count} needs "
            f"{count}: one for each fold"
        )
    if len(bundles) < count:
        raise UserError(
            f"split.folds={count} needs {count} groups, but the training images are in "
            f"{len(bundles)}. {_TOGETHER}"
        )
    folds = deal(bundles, [dict.fromkeys(sizes, 1 / count)] * count, rank)
    return [item._replace(fold=number) for number, fold in enumerate(folds) for item in fold]


def check_folds(items: Sequence[Item]) -> None:
    """Every fold must leave images of every class to train on."""
    folds = defaultdict(set)
    for item in items:
        for label in item.classes:
            folds[label].add(item.fold)
    for label in sorted(label for label, own in folds.items() if len(own) < 2):
        raise UserError(
            f"all training images of class {label} are in one fold, which leaves none to learn it "
            f"from. {_TOGETHER}. Leave the class out with data.classes"
        )
