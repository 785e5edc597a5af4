"""Dividing a data set into training and test images."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.data.sources.folders import Item

_DEFAULT_TRAIN = 0.7


class Split(NamedTuple):
    train: list[Item]
    test: list[Item]
    scored: str  # which part of the data set `test` is


@dataclass(frozen=True)
class Protocol:
    """How many images of each class train and are scored: a count, a fraction, or None.

    Images are ranked by a hash of the seed and their path. Removing one therefore moves only the
    next in rank, and the split does not depend on the other classes or on where the root is.
    """

    train: int | float | None = None  # None: 70%, or all if the data set has its own split
    test: int | float | None = None  # None: the rest
    seed: int = 0
    file: str | None = None
    scored: str | None = None  # test or val; None: test if there is one

    def __post_init__(self) -> None:
        for key, value in (("split.train", self.train), ("split.test", self.test)):
            count = checks.is_integer(value) and value >= 1  # type: ignore[operator]
            if not (value is None or count or (isinstance(value, float) and 0 < value <= 1)):
                raise BadSetting(key, value, "a count of 1 or more, a fraction up to 1.0, or null")
        checks.seed("split.seed", self.seed)
        checks.optional_text("split.file", self.file, "the path of a CSV file")
        checks.choice("split.scored", self.scored, [None, "test", "val"])

    def apply(self, items: Sequence[Item]) -> Split:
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
                f"{', '.join(pools) or 'none'}"
            )
        if unknown := [label for label in others if label not in pools]:
            name, count = unknown[0], len(others[unknown[0]])
            raise UserError(f"class {name} has {count} {scored} images but 0 training images")
        train, test = [], []
        for label, pool in pools.items():
            if self.file:
                chosen, held = pool, others.get(label, [])
            else:
                chosen, held = self._divide(label, pool, others.get(label, []) if given else None)
            train += sorted(chosen)
            test += sorted(held)
        return Split(train, test, scored)

    def _ranked(self, items: Iterable[Item]) -> dict[str, list[Item]]:
        classes = defaultdict(list)
        for item in items:
            classes[item.label].append(item)

        def rank(item: Item) -> int:
            return xxhash.xxh3_64_intdigest(os.fsencode(item.path), self.seed)

        return {label: sorted(classes[label], key=rank) for label in sorted(classes)}

    def _divide(
        self, label: str, pool: list[Item], given: list[Item] | None
    ) -> tuple[list[Item], list[Item]]:
        """`given` is the class's own test images, if the data set has a split."""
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
        rest = pool[count:] if given is None else given
        cap = _amount(self.test, len(given or pool)) if self.test else None
        return pool[:count], rest[:cap]


def _amount(share: int | float, total: int) -> int:
    return max(1, int(round(share * total, 6) + 0.5)) if isinstance(share, float) else share
