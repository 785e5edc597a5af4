"""Dividing a data set into training and test images."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.data.sources.folders import Item
from gpubof.data.sources.names import listed, note

_DEFAULT_TRAIN = 0.7
_IGNORE_GROUPS = "To ignore the groups, use data.group_column=false"


class Split(NamedTuple):
    """The images to train on and to score, each sorted by label and path."""

    train: list[Item]
    test: list[Item]
    scored: str  # which part of the data set `test` is


@dataclass(frozen=True)
class Protocol:
    """How many images of each class train and are scored: a count, a fraction, or None.

    Images are ranked by a hash of the seed and their path. Removing one therefore moves only the
    next in rank, and the split does not depend on the other classes or on where the root is.
    Images with the same `group` stay on one side.

    Parameters
    ----------
    train : int or float, optional
        By default 70%, or all if the data set has its own split.
    test : int or float, optional
        The most that are scored. By default the rest.
    seed : int
        Another seed gives another split.
    file : str, optional
        The split file that gave every image its part. `train` and `test` then do not apply.
    scored : {"test", "val"}, optional
        The part of a data set's own split to score. By default test, if there is one.

    Examples
    --------
    >>> items = [Item(f"{label}/{n}.jpg", label) for label in ("ant", "bee") for n in range(10)]
    >>> split = Protocol(train=6, test=3).apply(items)
    >>> len(split.train), len(split.test)
    (12, 6)
    """

    train: int | float | None = None
    test: int | float | None = None
    seed: int = 0
    file: str | None = None
    scored: str | None = None

    def __post_init__(self) -> None:
        for key, value in (("split.train", self.train), ("split.test", self.test)):
            count = checks.is_integer(value) and value >= 1  # type: ignore[operator]
            if not (value is None or count or (isinstance(value, float) and 0 < value <= 1)):
                raise BadSetting(key, value, "a count of 1 or more, a fraction up to 1.0, or null")
        checks.seed("split.seed", self.seed)
        checks.optional_text("split.file", self.file, "the path of a CSV file")
        checks.choice("split.scored", self.scored, [None, "test", "val"])

    def apply(self, items: Sequence[Item]) -> Split:
        """Divide the items, or say which class has too few."""
        parts = {item.part for item in items}
        scored = self.scored or ("val" if "val" in parts and "test" not in parts else "test")
        given = scored in parts
        if not given and (self.file or (self.scored and parts != {None}) or scored == "val"):
            raise UserError(f"{self.file or 'the data set'} has 0 {scored} images to score")
        pools = self._ranked(item for item in items if item.part in (None, "train"))
        others = self._ranked(item for item in items if item.part == scored)
        if len(pools) < 2:
            raise UserError(
                f"at least 2 classes are needed, but the training images have {len(pools)}: "
                f"{listed(pools) or 'none'}"
            )
        if unknown := [label for label in others if label not in pools]:
            name, count = unknown[0], len(others[unknown[0]])
            raise UserError(f"class {name} has {count} {scored} images but 0 training images")
        grouped = any(item.group for item in items)
        if grouped and given:
            self._check_groups(items, scored)
        training_groups = self._training_groups(pools) if grouped and not given else None
        train, test = [], []
        for label, pool in pools.items():
            if self.file:
                chosen, held = pool, others.get(label, [])
            elif training_groups is not None:
                chosen, held = self._divide_by_group(label, pool, training_groups)
            else:
                chosen, held = self._divide(label, pool, others.get(label, []) if given else None)
            train += sorted(chosen)
            test += sorted(held)
        return Split(train, test, scored)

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
        count = _amount(share, len(pool))
        if isinstance(share, float) and share < 1:
            count = max(1, min(count, len(pool) - spare))
        if count + spare > len(pool):
            raise UserError(
                f"class {label} has {len(pool)} images, but split.train={share} needs "
                f"{count + spare}" + (f": {count} to train on and 1 to test" if spare else "")
            )
        return count

    def _capped(self, tests: list[Item], total: int) -> list[Item]:
        return tests[: _amount(self.test, total)] if self.test else tests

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

    def _check_groups(self, items: Sequence[Item], scored: str) -> None:
        trained = {item.group for item in items if item.part == "train"}
        both = {i.group for i in items if i.part == scored and i.group and i.group in trained}
        if both:
            problem = f"these groups have both training and {scored} images: {listed(sorted(both))}"
            if not self.file:
                raise UserError(f"{problem}. Give each group one part. {_IGNORE_GROUPS}")
            note(problem)  # a split file is followed to the letter


def _group(item: Item) -> str:
    """An image without a group is a group of its own."""
    return item.group or item.path


def _amount(share: int | float, total: int) -> int:
    return max(1, int(round(share * total, 6) + 0.5)) if isinstance(share, float) else share
