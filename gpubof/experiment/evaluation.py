"""Training and scoring a model on a split, without the files that turn out to be no pictures."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from gpubof.classify.svm import SVM
from gpubof.core.errors import RefusedFile, ResultWarning, UnreadableImage, UserError
from gpubof.core.model_file import flatten, rebuild
from gpubof.core.stage import clone
from gpubof.data.batches import Batches
from gpubof.data.sources.folders import Item
from gpubof.data.sources.inputs import Handler, Pictures, fail
from gpubof.data.sources.split import Protocol, Split
from gpubof.data.workers import decoding_processes
from gpubof.estimator import BagOfFeatures, Encoded, Tally
from gpubof.experiment.cache import Cache, NoCache
from gpubof.experiment.fingerprints import (
    digests_of,
    fingerprint,
    foreign_classes,
    settings_of,
    users_code,
)
from gpubof.runtime.context import Context
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.threads import thread_imap


class Prediction(NamedTuple):
    label: str
    score: float


class Evaluation:
    """The outcome is that of the folder without its unreadable files.

    Finding those up front would take a whole pass of decoding. So they are dropped as they are
    met, the split is made again, and only what that changed is done again: usually nothing.
    """

    def __init__(
        self, model: BagOfFeatures, root: Path, protocol: Protocol, context: Context, cache: bool
    ) -> None:
        self.model, self.protocol, self.context = model, protocol, context
        self._root = os.fspath(root)
        self._digests: dict[str, str] = {}
        self.cache = NoCache(model)
        if cache and context.ranks.count == 1:
            self.cache = Cache(model, self._digests, resolve_device(model.device))
        self.skipped: dict[str, UnreadableImage] = {}
        self.copies: dict[Item, Item] = {}
        self.predictions: dict[Item, Prediction] = {}
        self.tally = Tally()
        self.own_items: set[Item] = set()  # those given to this rank

    def identify(self, split: Split) -> str:
        """A digest of the split's files, and of the files and code that the user's stages use."""
        contents = self._contents([*split.train, *split.test])
        stages = [settings_of(stage) for _, stage in self.model.parts()]
        return fingerprint(split, contents, stages, users_code(self.model))

    def warm_up(self, split: Split) -> None:
        """A tiny run, so that compiling and loading kernels is not counted in any stage."""
        few = list({item.label: item for item in split.train}.values())[:2] * 2
        paths, labels = self._paths(few), [item.label for item in few]
        small = clone(self.model).set_params(vocabulary__size=8, vocabulary__iterations=2)
        if isinstance(svm := small.classifier, SVM):
            svm.solver = svm.solver_for(len(split.train))
        # So few images may have too few points for eight words, or none that the rule keeps.
        for simpler in ({}, {"vocabulary__size": 1}, {"selection": None}):
            with suppress(UserError), warnings.catch_warnings():  # the real run says what matters
                warnings.simplefilter("ignore")
                small.set_params(**simpler).fit(paths, labels).predict(paths[:2])
                break
        flatten(small)  # so that a stage that cannot be saved is refused before the work
        if resolve_device(small.device).type == "cuda":
            decoding_processes(torch.get_num_threads(), max(len(split.train), len(split.test)))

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

    def _batches(self, paths: Sequence[str], on_unreadable: Handler) -> Batches:
        batches = self.model.batches(paths, self.context, on_unreadable)
        if isinstance(batches.source, Pictures):
            batches.source.read = self.cache.read_pixels
        return batches

    def _train(self, items: Sequence[Item]) -> bool:
        model, paths, labels = self.model, self._paths(items), np.array([i.label for i in items])
        model.forget()
        numbers = np.unique(labels, return_inverse=True)[1]
        training = replace(self._batches(paths, fail), labels=numbers, retain=True)
        self.tally, self.predictions, self.own_items = Tally(), {}, _own(items, training)
        try:
            self.cache.fit_encoder(training, paths)
            self._follow_leader("features_", "selection_", "encoding_")
            if recording := self.cache.replay(paths, fail):
                parts: Iterable[Encoded] = recording[1]
            else:
                parts = self.cache.record(paths, model.vectors_of(training), {})
            if self.context.ranks.rank == 0:
                context = replace(self.context, remember=self.cache.for_classifier())
                model.fit_classifier(self.tally.count(parts), labels, context)
            else:
                list(parts)  # which sends them to rank 0
        except UnreadableImage as error:
            self._skip(error)
            list(self._batches(paths, self._skip).map(len, "checking files"))
            return False
        self._follow_leader("classifier_")
        return True

    def _follow_leader(self, *names: str) -> None:
        """Take rank 0's fitted stages: the others' may be missing, or differ by rounding."""
        model, ranks = self.model, self.context.ranks
        if ranks.count > 1:
            own = None if ranks.rank else flatten({name: getattr(model, name) for name in names})
            if (packed := ranks.broadcast(own)) and ranks.rank:
                model.__dict__.update(
                    rebuild(*packed, resolve_device(model.device), foreign_classes(model))
                )

    def _score(self, items: Sequence[Item]) -> None:
        if not items:
            return
        model, paths, classes = self.model, self._paths(items), self.model.classes_.tolist()
        batches = self._batches(paths, self._skip)
        self.own_items |= _own(items, batches)
        if recording := self.cache.replay(paths, self._skip):
            classify, timer = partial(model.classify, context=self.context), self.context.timer
            parts: Iterable[Encoded] = map(classify, recording[1])
            if batches.device.type == "cpu":
                parts = thread_imap(classify, recording[1], timer=timer)
        else:
            parts = self.cache.record(paths, model.scores_of(batches), self.skipped)
        for part in self.tally.count(parts):
            scores, winners = (column.tolist() for column in part.scores.max(1))
            for index, winner, score in zip(part.indices.tolist(), winners, scores, strict=True):
                self.predictions[items[index]] = Prediction(classes[winner], score)

    def _warn(self) -> None:
        messages = [f"skipped: {self.skipped[path]}" for path in sorted(self.skipped)]
        messages += [
            f"not scored: {item.path} is a copy of the training image {original.path}"
            for item, original in self.copies.items()
        ]
        for message in messages:
            warnings.warn(message, ResultWarning, stacklevel=2)
        self.tally.warn()


def _own(items: Sequence[Item], batches: Batches) -> set[Item]:
    return {item for span in batches.own_chunks() for item in items[span]}
