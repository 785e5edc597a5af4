"""Dividing a data set into the images to train on and those to score."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.data.sources.balance import amount, bundles_of, class_sizes, deal
from gpubof.data.sources.folders import Item
from gpubof.data.sources.names import listed, note
from gpubof.data.sources.validation import check_folds, hold_out, into_folds

_DEFAULT_TRAIN = 0.7
_IGNORE_GROUPS = "To ignore the groups, use data.group_column=false"


class Split(NamedTuple):
    """The images to train on and to score, each sorted by label and path."""

    train: list[Item]
    test: list[Item]
    scored: str  # what `test` is: test, val, folds (the training images again) or none

    @property
    def images(self) -> list[Item]:
        """Each image that the split uses, once."""
        return self.train if self.scored == "folds" else [*self.train, *self.test]

    @property
    def counts(self) -> dict[str, int]:
        return {"train": len(self.train), "test": len(self.test)}

    def folds(self) -> Iterator["Split"]:
        """The split of each fold, if there are folds."""
        for fold in sorted({item.fold for item in self.train if item.fold is not None}):
            train = [item for item in self.train if item.fold != fold]
            yield Split(train, [item for item in self.test if item.fold == fold], "val")

    def sizes(self) -> str:
        """The numbers of images, in words."""
        if self.scored in ("test", "val"):
            return f"{len(self.train)} training and {len(self.test)} {self.scored} images"
        folds = f", in {len([*self.folds()])} folds," if self.scored == "folds" else ""
        return f"{len(self.train)} training images{folds}"


@dataclass(frozen=True)
class Protocol:
    """How many images of each class train and are scored: a count, a fraction, or None.

    Images are ranked by a hash of the seed and their path. Removing one therefore moves only the
    next in rank, and the split does not depend on the other classes or on where the root is.
    Images with the same `group` stay on one side.

    Parameters
    ----------
    train : int, float or "all", optional
        By default 70%, or the whole training part of a data set that has its own split.
        "all" takes every image of every part.
    test : int or float, optional
        The most that are scored. By default the rest.
    seed : int
        Another seed gives another split.
    file : str, optional
        The split file that gave every image its part. Counts and fractions in `train` and `test`
        then do not apply.
    scored : {"test", "val"}, optional
        The part of a data set's own split to score. By default test, if there is one.
    val : int or float, optional
        The training images that are held out, and scored in place of the test images.
    folds : int, optional
        Cross-validate on the training images, in place of scoring the test images.
    classifies : bool
        False if no classifier is fitted. Nothing is then scored, so `train` is all by default.

    Examples
    --------
    >>> items = [Item(f"{label}/{n}.jpg", label) for label in ("ant", "bee") for n in range(10)]
    >>> split = Protocol(train=6, test=3).apply(items)
    >>> len(split.train), len(split.test)
    (12, 6)
    >>> Protocol(train=6, val=2).apply(items).sizes()
    '8 training and 4 val images'
    """

    train: Any = None
    test: int | float | None = None
    seed: int = 0
    file: str | None = None
    scored: str | None = None
    val: int | float | None = None
    folds: int | None = None
    classifies: bool = True

    def __post_init__(self) -> None:
        for key, allowed in (
            ("train", "a fraction up to 1.0, all"),
            ("test", "a fraction up to 1.0"),
            ("val", "a fraction below 1"),
        ):
            value = getattr(self, key)
            count = checks.is_integer(value) and value >= 1
            fraction = isinstance(value, float) and (0 < value < 1 or (value == 1 and key != "val"))
            if not (value is None or count or fraction or (key, value) == ("train", "all")):
                raise BadSetting(f"split.{key}", value, f"a count of 1 or more, {allowed}, or null")
        checks.integer("split.folds", self.folds, 2, optional=True)
        checks.seed("split.seed", self.seed)
        checks.optional_text("split.file", self.file, "the path of a CSV file")
        checks.choice("split.scored", self.scored, [None, "test", "val"])
        asked = [f"split.{k}={v}" for k in ("val", "folds", "scored") if (v := getattr(self, k))]
        if len(asked) > 1 and not (self.val and self.scored == "val" and not self.folds):
            raise UserError(f"{' and '.join(asked)} each say what to score: set only one of them")
        if asked and not self.classifies:
            raise UserError(f"{asked[0]} needs a classifier to score, but classifier=none")
        if self.scored and self.train == "all" and not self.val:
            raise UserError(f"split.train=all leaves no images for split.scored={self.scored}")

    def apply(
        self,
        items: Sequence[Item],
        contents: Callable[[Sequence[Item]], Sequence[str]] | None = None,
    ) -> Split:
        """Divide the items, or say which class has too few.

        `contents` gives the digests of files, by which `val` and `folds` keep copies together. It
        is asked only about training images.
        """
        if any(item.fold is not None for item in items):
            if self.train != "all" and self.classifies and not self.val:
                return self._given_folds(items)
            items = [item._replace(fold=None) for item in items]
        split = self._train_and_test(items)
        val_in_file = self.val and self.file and split.scored == "val"
        if val_in_file or not self._tunes:
            return split
        bundles = bundles_of(split.train, contents(split.train) if contents else None)
        if self.val:
            kept, held = hold_out(bundles, self.val, self._rank)
            return Split(_in_order(kept), _in_order(held), "val")
        return self._given_folds(into_folds(bundles, self.folds or 0, self._rank))

    def _given_folds(self, items: Sequence[Item]) -> Split:
        count = len({item.fold for item in items})
        if self.scored or self.folds not in (None, count):
            raise UserError(
                f"{self.file or 'the split'} has {count} folds, which conflicts with "
                + (f"split.scored={self.scored}" if self.scored else f"split.folds={self.folds}")
            )
        _require_classes(items, [], "folds")
        check_folds(items)
        return Split(_in_order(items), _in_order(items), "folds")

    def _train_and_test(self, items: Sequence[Item]) -> Split:
        """The split before any training images are held out."""
        parts = {item.part for item in items}
        pool = [item for item in items if item.part in (None, "train")]
        if self.train == "all":
            if self._tunes and len(pool) < len(items):
                raise UserError(
                    "split.train=all would take the data set's own test or val images into "
                    "tuning: use split.train=null for its whole training part"
                )
            return self._unscored(items)
        self._check_groups(items)
        if self._takes_whole_pool(parts):
            return self._unscored(pool)
        scored = self._part_left_out(parts)
        others = [item for item in items if item.part == scored]
        if self.classifies:
            _require_classes(pool, others, scored)
        if self.file:
            train, test = pool, others
        elif pool and pool[0].labels is not None:
            train, test = self._divide_multi_label(pool, others)
        else:
            train, test = self._divide_classes(pool, others)
        if not self.classifies:
            return self._unscored(train)
        _require_classes(train, test, scored)
        return Split(_in_order(train), _in_order(test), scored)

    @property
    def _tunes(self) -> bool:
        return bool(self.val or self.folds)

    def _takes_whole_pool(self, parts: set[str | None]) -> bool:
        """Whether no image that may be trained on has to be kept back for a test."""
        if self.file:
            return not self.classifies or (parts == {"train"} and (self._tunes or not self.scored))
        if isinstance(self.train, float) and self.train == 1 and self._tunes:
            return True
        return self.train is None and not self.classifies

    def _part_left_out(self, parts: set[str | None]) -> str:
        """The part that is scored, unless training images are held out instead."""
        if self.val:
            return "val" if "val" in parts else "test"
        scored = self.scored or ("val" if "val" in parts and "test" not in parts else "test")
        must_be_given = self.file or (self.scored and parts != {None}) or scored == "val"
        if must_be_given and scored not in parts:
            raise UserError(f"{self.file or 'the data set'} has 0 {scored} images to score")
        return scored

    def _unscored(self, items: Sequence[Item]) -> Split:
        if self.classifies:
            _require_classes(items, [], "test")
        elif not items:
            raise UserError("the data set has 0 training images")
        return Split(_in_order(items), [], "none")

    def _divide_classes(self, pool: list[Item], given: list[Item]) -> tuple[list[Item], list[Item]]:
        """`given` is the data set's own images to score, if it has any."""
        pools, others = self._ranked(pool), self._ranked(given)
        grouped = not given and any(item.group for item in pool)
        training_groups = self._training_groups(pools) if grouped else set()
        spares = self.classifies and not given  # some of each class must be left to test
        train, test = [], []
        for label, own in pools.items():
            if grouped:
                chosen, held = self._divide_by_group(label, own, training_groups)
            else:
                chosen, held = self._divide(label, own, None if spares else others.get(label, []))
            train += chosen
            test += held
        return train, test

    def _divide_multi_label(
        self, pool: list[Item], given: list[Item]
    ) -> tuple[list[Item], list[Item]]:
        """An image counts for all its classes, so counts and fractions are met only nearly."""
        share = self.train or (1.0 if given else _DEFAULT_TRAIN)
        train, rest = self._take(pool, share, pool)
        if not (test := given or rest) and not self._tunes and self.classifies:
            raise UserError(f"split.train={share} leaves none of the {len(pool)} images to test")
        return train, self._take(test, self.test, given or pool)[0] if self.test else test

    def _take(self, items: list[Item], share: float, whole: list[Item]) -> list[list[Item]]:
        """A count for each class, or a fraction of its images in `whole`; and the other items."""
        totals = class_sizes(whole)
        taken = {c: min(1, amount(share, totals[c]) / n) for c, n in class_sizes(items).items()}
        return deal(bundles_of(items), [taken, {c: 1 - x for c, x in taken.items()}], self._rank)

    def _ranked(self, items: Iterable[Item]) -> dict[str, list[Item]]:
        classes = defaultdict(list)
        for item in items:
            classes[item.label].append(item)
        return {
            label: sorted(classes[label], key=lambda item: self._rank(item.path))
            for label in sorted(classes)
        }

    def _rank(self, name: str) -> int:
        return xxhash.xxh3_64_intdigest(os.fsencode(name), self.seed)

    def _divide(
        self, label: str, pool: list[Item], given: list[Item] | None
    ) -> tuple[list[Item], list[Item]]:
        """`given` is the class's own test images, if the data set has a split."""
        count = self._training_count(label, pool, given)
        rest = pool[count:] if given is None else given
        return pool[:count], self._capped(rest, len(given or pool))

    def _training_count(self, label: str, pool: list[Item], given: list[Item] | None) -> int:
        spare = 1 if given is None else 0
        share = self.train or (_DEFAULT_TRAIN if given is None else 1.0)
        count = amount(share, len(pool))
        if isinstance(share, float) and share < 1:
            count = max(1, min(count, len(pool) - spare))
        if count + spare > len(pool):
            raise UserError(
                f"class {label} has {len(pool)} images, but split.train={share} needs "
                f"{count + spare}" + (f": {count} to train on and 1 to test" if spare else "")
            )
        return count

    def _capped(self, tests: list[Item], total: int) -> list[Item]:
        return tests[: amount(self.test, total)] if self.test else tests

    def _training_groups(self, pools: dict[str, list[Item]]) -> set[str]:
        """Groups are taken in rank order while a class needs them, but never a class's last."""
        sizes: dict[str, Counter[str]] = defaultdict(Counter)
        for label, pool in pools.items():
            for item in pool:
                sizes[_group(item)][label] += 1
        needed = {label: self._training_count(label, pool, None) for label, pool in pools.items()}
        left = {label: len(pool) for label, pool in pools.items()}
        taken = set()
        for group in sorted(sizes, key=self._rank):
            own = sizes[group]
            if any(needed[c] > 0 for c in own) and all(left[c] > own[c] for c in own):
                taken.add(group)
                for label, size in own.items():
                    needed[label] -= size
                    left[label] -= size
        return taken

    def _divide_by_group(
        self, label: str, pool: list[Item], training_groups: set[str]
    ) -> tuple[list[Item], list[Item]]:
        """A count is met exactly, and a fraction as nearly as whole groups allow."""
        chosen = [item for item in pool if _group(item) in training_groups]
        count = self.train if isinstance(self.train, int) else None
        if len(chosen) < (count or 1):
            raise UserError(
                f"class {label} has {len(pool)} images in {len(set(map(_group, pool)))} groups. "
                f"With a whole group kept for testing, {len(chosen)} are left to train on, and "
                f"{count or 1} are needed. {_IGNORE_GROUPS}"
            )
        rest = [item for item in pool if _group(item) not in training_groups]
        return chosen[:count], self._capped(rest, len(pool))

    def _check_groups(self, items: Sequence[Item]) -> None:
        parts = defaultdict(set)
        for item in items:
            parts[item.group].add("training" if item.part == "train" else item.part)
        if both := sorted(group for group, own in parts.items() if group and len(own) > 1):
            first, second, *_ = (p for p in ("training", "val", "test") if p in parts[both[0]])
            problem = f"these groups have both {first} and {second} images: {listed(both)}"
            if not self.file:
                raise UserError(f"{problem}. Give each group one part. {_IGNORE_GROUPS}")
            note(problem)  # a split file is followed to the letter


def _group(item: Item) -> str:
    """An image without a group is a group of its own."""
    return item.group or item.path


def _in_order(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda item: (item.label, item.path))


def _require_classes(train: Iterable[Item], scored: Sequence[Item], part: str) -> None:
    """There must be two classes to learn, and no other among the images to score."""
    trained = sorted({label for item in train for label in item.classes})
    if len(trained) < 2:
        raise UserError(
            f"at least 2 classes are needed, but the training images have {len(trained)}: "
            f"{listed(trained) or 'none'}"
        )
    sizes = class_sizes(scored)
    for name in sorted(sizes.keys() - {"", *trained}):
        raise UserError(f"class {name} has {sizes[name]} {part} images but 0 training images")
