"""Training and scoring a model on a split, without the files that turn out to be no pictures."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpubof.core.errors import RefusedFile, ResultWarning, UnreadableImage, UserError
from gpubof.core.labels import best_labels
from gpubof.core.model_file import flatten
from gpubof.core.stage import clone
from gpubof.data.sources.folders import Item
from gpubof.data.sources.inputs import Handler, Pictures, fail
from gpubof.data.sources.split import Protocol, Split
from gpubof.engine import NO_CACHE, Engine, Inputs, Tally
from gpubof.experiment.cache import Cache
from gpubof.experiment.fingerprints import digests_of
from gpubof.experiment.inputs_id import inputs_id
from gpubof.runtime.context import Context


class Prediction(NamedTuple):
    label: str
    score: float


class Evaluation:
    """Trains and scores an engine, with the outcome of a folder without its unreadable files.

    Finding those up front would take a whole pass of decoding. So they are dropped as they are
    met, the split is made again, and only what that changed is done again: usually nothing.
    """

    def __init__(
        self, engine: Engine, root: Path, protocol: Protocol, context: Context, cache: bool
    ) -> None:
        self.engine, self.protocol, self.context = engine, protocol, context
        self._root = os.fspath(root)
        self._digests: dict[str, str] = {}
        self.skipped: dict[str, UnreadableImage] = {}
        alone = context.ranks.count == 1
        self._cache = Cache(engine, self._digests, self.skipped) if cache and alone else None
        self.copies: dict[Item, Item] = {}
        self.predictions: dict[Item, Prediction] = {}
        self.tally = Tally()
        self.own_items: set[Item] = set()  # those given to this rank

    @property
    def cached(self) -> list[str]:
        """The stages whose results were read from the cache."""
        return sorted(self._cache.used) if self._cache else []

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def identify(self, split: Split) -> str:
        """A digest of the split's files, and of the files and code that the user's stages use."""
        return inputs_id(self.engine, split, self._contents([*split.train, *split.test]))

    def warm_up(self, split: Split) -> None:
        """A tiny run, so that compiling and loading kernels is not counted in any stage."""
        few = list({item.label: item for item in split.train}.values())[:2] * 2
        paths, labels = self._paths(few), [item.label for item in few]
        small = clone(self.engine)
        small.classifier = small.given_classifier.for_warm_up(len(split.train))
        # So few images may have too few points for eight words, or none that the rule keeps.
        for words, keeps_rule in ((8, True), (1, True), (1, False)):
            for channel in small.channels:
                vocabulary = channel.stage("vocabulary")
                channel.vocabulary = vocabulary.set_params(size=words, iterations=2)
                channel.selection = channel.selection if keeps_rule else None
            succeeded = _try_out(small, paths, labels)
            flatten(small)  # which refuses, before the work, a stage that could not be saved
            if succeeded:
                break

    def run(self, items: Sequence[Item], split: Split) -> Split:
        """Returns the split that was used, without the test images that copy training images."""
        trained_on = None
        while True:
            known = len(self.skipped)
            originals = dict(zip(self._contents(split.train), split.train, strict=True))
            tests = zip(split.test, self._contents(split.test), strict=True)
            self.copies = {item: originals[digest] for item, digest in tests if digest in originals}
            split = split._replace(test=[item for item in split.test if item not in self.copies])
            if split.train != trained_on:
                trained_on = split.train if self._train(split.train) else None
            if trained_on:
                self._score([item for item in split.test if item not in self.predictions])
            for others in self.context.ranks.all_gather(self.skipped):
                self.skipped.update(others)
            if len(self.skipped) == known:
                break
            split = self._resplit(items, split.scored)
        if not split.test:
            raise UserError(f"all {len(self.copies)} test images are copies of training images")
        self._warn()
        return split

    def _paths(self, items: Sequence[Item]) -> list[str]:
        return [os.path.join(self._root, item.path) for item in items]

    def _contents(self, items: Sequence[Item]) -> list[str]:
        paths = self._paths(items)
        if unread := [path for path in paths if path not in self._digests]:
            with self.context.timer.stage("decode"):
                self._digests.update(digests_of(unread, self.context.ranks))
        return [self._digests[path] for path in paths]

    def _resplit(self, items: Sequence[Item], scored: str) -> Split:
        listed = zip(items, self._paths(items), strict=True)
        given = any(item.part == scored for item in items)  # then no other images may stand in
        protocol = replace(self.protocol, scored=scored) if given else self.protocol
        try:
            return protocol.apply([item for item, path in listed if path not in self.skipped])
        except UserError as error:
            example = next(iter(self.skipped.values()))
            raise UserError(
                f"{error}, after skipping {len(self.skipped)} files: {example}"
            ) from None

    def _skip(self, error: UnreadableImage) -> None:
        if isinstance(error, RefusedFile):
            raise error
        self.skipped[error.path] = error

    def _inputs(self, items: Sequence[Item], on_unreadable: Handler) -> Inputs:
        inputs = self.engine.inputs(self._paths(items), self.context, on_unreadable)
        if self._cache and isinstance(inputs.batches.source, Pictures):
            inputs.batches.source.read = self._cache.read_pixels
        return inputs

    def _train(self, items: Sequence[Item]) -> bool:
        self.engine.forget()
        training, labels = self._inputs(items, fail), np.array([item.label for item in items])
        self.predictions, self.own_items = {}, _items_of_this_rank(items, training)
        try:
            self.tally = self.engine.fit(training, labels, self._cache or NO_CACHE)
        except UnreadableImage as error:
            self._skip(error)
            list(self._inputs(items, self._skip).batches.map(len, "checking files"))
            return False
        return True

    def _score(self, items: Sequence[Item]) -> None:
        if not items:
            return
        inputs = self._inputs(items, self._skip)
        self.own_items |= _items_of_this_rank(items, inputs)
        for part in self.tally.count(inputs, self.engine.scores(inputs, self._cache or NO_CACHE)):
            labels, scores = best_labels(part.scores.numpy(), self.engine.classes)
            for index, label, score in zip(part.indices, labels, scores.tolist(), strict=True):
                self.predictions[items[index]] = Prediction(str(label), score)

    def _warn(self) -> None:
        messages = [f"skipped: {self.skipped[path]}" for path in sorted(self.skipped)]
        messages += [
            f"not scored: {item.path} is a copy of the training image {original.path}"
            for item, original in self.copies.items()
        ]
        for message in messages:
            warnings.warn(message, ResultWarning, stacklevel=2)
        self.tally.warn(stacklevel=2)


def _try_out(engine: Engine, paths: Sequence[str], labels: Sequence[str]) -> bool:
    """Fit and score silently, since the real run will report whatever matters."""
    with suppress(UserError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        engine.forget()
        engine.fit(engine.inputs(paths), labels)
        list(engine.scores(engine.inputs(paths[:2])))
        return True
    return False


def _items_of_this_rank(items: Sequence[Item], inputs: Inputs) -> set[Item]:
    return {item for span in inputs.batches.own_chunks() for item in items[span]}
