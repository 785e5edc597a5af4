"""Training and scoring a model on a split, without the files that turn out to be no pictures."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpubof.cache.fingerprints import digests_of
from gpubof.cache.steps import Cache
from gpubof.core.errors import RefusedFile, ResultWarning, UnreadableImage, UserError
from gpubof.core.model_file import flatten
from gpubof.core.stage import clone
from gpubof.data.sources.folders import Item
from gpubof.data.sources.inputs import Handler, Pictures, fail
from gpubof.data.sources.split import Protocol, Split
from gpubof.engine import Engine
from gpubof.experiment.inputs_id import inputs_id
from gpubof.experiment.metrics import Prediction
from gpubof.inputs import Inputs, Tally
from gpubof.runtime.context import Context
from gpubof.vectors import NO_CACHE

log = logging.getLogger("gpubof")


class Evaluation:
    """Trains and scores an engine, with the outcome of a folder without its unreadable files.

    Finding those up front would take a whole pass of decoding. So they are dropped as they are
    met, the split is made again, and only what that changed is done again: usually nothing.

    With folds, each has a fit of its own, and a last fit to all training images is the model.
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
        self._trained_on: Sequence[Item] | None = None
        self._scored: set[Item] = set()  # by the present fit
        self.tally = Tally()
        self.own_items: set[Item] = set()  # those given to this rank

    @property
    def cached(self) -> list[str]:
        """The stages whose results were read from the cache."""
        return sorted(self._cache.used) if self._cache else []

    @property
    def classes(self) -> list[str]:
        """Those of the fitted classifier, if there is one."""
        return self.engine.classes.tolist() if self.protocol.classifies else []

    def close(self) -> None:
        if self._cache:
            self._cache.close()

    def identify(self, split: Split) -> str:
        """A digest of the split's files, and of the files and code that the user's stages use."""
        paths, channels = self._paths(split.images), self.engine.used_channels
        beside = [file for channel in channels for file in channel.files_beside(paths)]
        others = digests_of(beside, self.context.ranks).values()
        return inputs_id(self.engine, split, [*self.contents(split.images), *others])

    def warm_up(self, split: Split) -> None:
        """A tiny run, so that compiling and loading kernels is not counted in any stage."""
        few = [*{item.label: item for item in split.train}.values(), split.train[0]][:2] * 2
        stand_ins = [
            item._replace(label=name, labels=None if item.labels is None else (name,))
            for item, name in zip(few, "abab", strict=True)
        ]
        paths, labels = self._paths(few), self._labels(stand_ins)
        small = clone(self.engine)
        small.classifier = small.given_classifier.for_warm_up(len(split.train))
        # So few images may have too few points for eight words, or none that the rule keeps.
        for words, keeps_rule in ((8, True), (1, True), (1, False)):
            for channel in small.channels if small.encoder is None else ():
                vocabulary = channel.stage("vocabulary")
                channel.vocabulary = vocabulary.set_params(size=words, iterations=2)
                channel.selection = channel.selection if keeps_rule else None
            succeeded = _try_out(small, paths, labels)
            flatten(small)  # which refuses, before the work, a stage that could not be saved
            if succeeded:
                break

    def run(self, items: Sequence[Item], split: Split) -> Split:
        """Returns the split that was used, without the scored images that copy training images."""
        while True:
            known, self.copies = len(self.skipped), {}
            if all(self._evaluate(part, known) for part in _fits(split)):
                break
            split = self._resplit(items, split.scored)
        split = split._replace(test=[item for item in split.test if item not in self.copies])
        if self.copies and not split.test:
            part = "test" if split.scored == "test" else "held-out"
            raise UserError(f"all {len(self.copies)} {part} images are copies of training images")
        self._warn()
        return split

    def contents(self, items: Sequence[Item]) -> list[str]:
        """The digest of each item's file, which is read only once. All ranks call this alike."""
        paths = self._paths(items)
        if unread := [path for path in paths if path not in self._digests]:
            with self.context.timer.stage("decode"):
                self._digests.update(digests_of(unread, self.context.ranks))
        return [self._digests[path] for path in paths]

    def _evaluate(self, split: Split, known: int) -> bool:
        """Train and score. False means that more than the `known` files were unreadable."""
        originals = dict(zip(self.contents(split.train), split.train, strict=True))
        tests = zip(split.test, self.contents(split.test), strict=True)
        self.copies |= {item: originals[digest] for item, digest in tests if digest in originals}
        waiting = [item for item in split.test if item not in self.copies]
        if split.train == self._trained_on:
            self._score([item for item in waiting if item not in self._scored])
        elif self._train(split.train):
            self._score(waiting)
        for others in self.context.ranks.all_gather(self.skipped):
            self.skipped.update(others)
        return len(self.skipped) == known

    def _paths(self, items: Sequence[Item]) -> list[str]:
        return [os.path.join(self._root, item.path) for item in items]

    def _labels(self, items: Sequence[Item]) -> Any:
        if not self.protocol.classifies:
            return None
        if items[0].labels is None:
            return np.array([item.label for item in items])
        return [set(item.classes) for item in items]

    def _resplit(self, items: Sequence[Item], scored: str) -> Split:
        listed = zip(items, self._paths(items), strict=True)
        given = any(item.part == scored for item in items)  # then no other images may stand in
        protocol = self.protocol
        if given and not protocol.val:
            protocol = replace(protocol, scored=scored)
        try:
            readable = [item for item, path in listed if path not in self.skipped]
            return protocol.apply(readable, self.contents)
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
            inputs.batches.source.read = self._cache.read_modes
        return inputs

    def _train(self, items: Sequence[Item]) -> bool:
        self.engine.forget()
        training, labels = self._inputs(items, fail), self._labels(items)
        self._trained_on, self._scored = None, set()
        self.own_items = _items_of_this_rank(items, training)
        try:
            self.tally = self.engine.fit(training, labels, self._cache or NO_CACHE)
            if labels is None:  # the words' sample may not have met every file
                for _ in self.tally.count(training, self.engine.vectors(training)):
                    pass
        except UnreadableImage as error:
            self._skip(error)
            list(self._inputs(items, self._skip).batches.map(len, "checking files"))
            return False
        self._trained_on = items
        return True

    def _score(self, items: Sequence[Item]) -> None:
        if not items:
            return
        inputs = self._inputs(items, self._skip)
        self.own_items |= _items_of_this_rank(items, inputs)
        for part in self.tally.count(inputs, self.engine.scores(inputs, self._cache or NO_CACHE)):
            for index, prediction in zip(
                part.indices, self._predict(part.scores.numpy()), strict=True
            ):
                self.predictions[items[index]] = prediction
                self._scored.add(items[index])

    def _predict(self, scores: np.ndarray) -> Iterator[Prediction]:
        classifier = self.engine.classifier_
        assert classifier is not None
        for row, chosen in zip(scores, classifier.predict_from(scores), strict=True):
            several = classifier.multi_label_
            labels = classifier.classes_[chosen.astype(bool)] if several else [chosen]
            yield Prediction(tuple(map(str, labels)), float(row.max()), row if several else None)

    def _warn(self) -> None:
        messages = [f"skipped: {self.skipped[path]}" for path in sorted(self.skipped)]
        messages += [
            f"not scored: {item.path} is a copy of the training image {original.path}"
            for item, original in self.copies.items()
        ]
        for message in messages:
            warnings.warn(message, ResultWarning, stacklevel=2)
        self.tally.warn(stacklevel=2)


def _fits(split: Split) -> Iterator[Split]:
    """The split of each fold, if there are folds, and last the one whose model is kept."""
    for number, fold in enumerate(split.folds()):
        log.info("fold %d: %s", number, fold.sizes())
        yield fold
    if split.scored == "folds":
        log.info("fitting the model to all training images")
    yield split._replace(test=[]) if split.scored == "folds" else split


def _try_out(engine: Engine, paths: Sequence[str], labels: Any) -> bool:
    """Fit and score silently, since the real run will report whatever matters."""
    with suppress(UserError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        engine.forget()
        engine.fit(engine.inputs(paths), labels)
        list((engine.vectors if labels is None else engine.scores)(engine.inputs(paths[:2])))
        return True
    return False


def _items_of_this_rank(items: Sequence[Item], inputs: Inputs) -> set[Item]:
    return {item for span in inputs.batches.own_chunks() for item in items[span]}
