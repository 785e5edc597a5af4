"""The one way to fit and to score. The estimator and the command line are both faces on it.

The caller hands in what differs between them: a `Context` with the timer, the progress bar and the
ranks, and a cache.
"""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gpubof.borrowing import LENT, borrow, open_encoder, refuse_what_the_encoder_decides
from gpubof.channel import Channel, Encoded
from gpubof.classify.base import Classifier
from gpubof.classify.channels import joint_kind
from gpubof.classify.labels import encode_labels
from gpubof.classify.svm import SVM
from gpubof.combining import can_mirror, check_channels, check_ready_made, has_pixels
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import flatten, read_stage, rebuild, write_stage
from gpubof.core.stage import Stage, classes_within, clone
from gpubof.data.batches import Batches
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.inputs import Handler, fail
from gpubof.data.sources.listing import listing_of
from gpubof.features.base import Extractor
from gpubof.inputs import Inputs, Tally
from gpubof.ops.dispatch import BACKENDS, resolve_backend
from gpubof.runtime.context import Context
from gpubof.runtime.devices import resolve_device
from gpubof.runtime.files import replacing
from gpubof.runtime.ranks import Ranks
from gpubof.runtime.threads import allowed_cores, using_threads
from gpubof.tuning.tuner import Start, Tuner, tune
from gpubof.vectors import NO_CACHE, NoCache, parts_of, vectors_of, views_of


class Engine(Stage):
    """Channels, and the classifier that follows them. A model file holds one of these.

    The settings are described in `BagOfFeatures`, which has an argument for each.
    A setting that is added to both is saved and loaded with no further edit. If older models imply
    a value other than its default, give them that value in `migrate`. If it changes a fitted
    channel's vectors, it belongs in the cache's keys too.

    All that follows `fit` reads only what was learnt: `channels_`, `mirror_` and `classifier_`.

    Call `fit`, `vectors` and `scores` within `working`.
    """

    frozen = ("encoder",)

    channels_: list[Channel]
    chosen_: dict[str, Any] | None  # what a tuner chose
    encoder_: Any  # the engine that `channels_` were taken from, or None if they were learnt
    classifier_: Classifier | None  # None after fitting without labels
    mirror_: bool
    reading_rule_: int  # the `Reading.rule` by which the training pictures were read

    def __init__(
        self,
        channels: list[Channel],
        classifier: Classifier | None = None,
        device: str = "auto",
        backend: str = "auto",
        seed: int = 0,
        max_side: int | None = 300,
        threads: int | None = None,
        bands: Sequence[int] | None = None,
        encoder: Any = None,
        mirror: bool = False,
        tuner: Tuner | None = None,
    ) -> None:
        self.channels = channels
        self.classifier = classifier
        self.device = device
        self.backend = backend
        self.seed = seed
        self.max_side = max_side
        self.threads = threads
        self.bands = bands
        self.encoder = encoder
        self.mirror = mirror
        self.tuner = tuner

    @property
    def origin(self) -> "Engine":
        """The engine whose channels, seed and reading make the vectors: `encoder`'s, or this."""
        if "channels_" in vars(self):
            return vars(self).get("encoder_") or self
        if self.encoder is None:
            return self
        return self.prepared((id(self.encoder), self.device), lambda: open_encoder(self))

    @property
    def given_classifier(self) -> Classifier:
        """The unfitted classifier, or the default."""
        return SVM() if self.classifier is None else self.classifier

    @property
    def used_channels(self) -> list[Channel]:
        """The fitted channels, or before `fit` the given ones that have any weight."""
        return vars(self.origin).get("channels_") or [one for one in self.channels if one.weight]

    @property
    def mirrors(self) -> bool:
        """Whether vectors include the mirror image's: as fitted, or before `fit` as asked."""
        return bool(vars(self.origin).get("mirror_", self.mirror))

    @property
    def extractor(self) -> Extractor:
        """An extractor that decides how inputs are read, as those of all channels do alike."""
        return self.used_channels[0].current("features")

    @property
    def reading(self) -> Reading:
        """How pictures become pixels. A fitted engine reads them as it did in training."""
        origin: Any = self.origin  # whose bands are any sequence, which `Reading` checks
        rule = vars(origin).get("reading_rule_", Reading.rule)
        return Reading(origin.max_side, origin.bands, rule)

    @property
    def vector_length(self) -> int:
        return sum(channel.vector_length for channel in self.channels_)

    @property
    def classes(self) -> np.ndarray:
        assert self.classifier_ is not None, "this engine was fitted without labels"
        return self.classifier_.classes_

    @property
    def needs_colour(self) -> bool:
        return any(channel.needs_colour for channel in self.used_channels)

    @classmethod
    def migrate(cls, settings: dict[str, Any], learnt: dict[str, Any], format: int) -> None:
        if format < 3 and "channels_" in learnt:
            learnt["mirror_"] = False

    def parts(self) -> Iterator[tuple[str, Stage]]:
        """As for any stage, but errors say `channels.1.weight`, or of a lone one `weight`."""
        alone = not isinstance(self.channels, list | tuple) or len(self.channels) == 1
        places = ("" if alone else f"channels.{at}" for at in itertools.count())
        return ((next(places) if key == "channels" else key, one) for key, one in super().parts())

    def check(self) -> None:
        check_channels(self.channels, self.mirror, self.reading.max_side)
        if not isinstance(self.given_classifier, Classifier):
            raise BadSetting("classifier", self.classifier, "an instance of gpubof.Classifier")
        if not isinstance(self.tuner, Tuner | None):
            raise BadSetting("tuner", self.tuner, "an instance of gpubof.Tuner, or None")
        checks.choice("backend", self.backend, BACKENDS)
        checks.seed("seed", self.seed)
        checks.integer("threads", self.threads, 1, 4096, optional=True)
        if self.encoder is not None:
            refuse_what_the_encoder_decides(self)

    def check_learnt(self) -> None:
        check_channels(self.channels_, self.mirror_, None)
        checks.integer("reading_rule_", self.reading_rule_, 1, Reading.rule)
        length = self.vector_length
        if self.classifier_ is not None and self.classifier_.n_features_in_ != length:
            raise ValueError(f"its vectors of {length:,} entries do not suit its classifier")

    def check_problem(self, count: int) -> None:
        """Refuse, before any image is read, a classifier that cannot learn from `count` images."""
        parts, device = parts_of(self.used_channels), resolve_device(self.device)
        length = sum(part.length for part in parts)
        self.given_classifier.check_problem(joint_kind(parts), count, length, device)

    @contextmanager
    def working(self) -> Iterator[int]:
        """Set the model's thread count, which this yields, and turn off the caller's autocast."""
        with (
            torch.autocast("cpu", enabled=False),
            torch.autocast(resolve_device(self.device).type, enabled=False),
            using_threads(int(self.threads or allowed_cores())) as threads,
        ):
            yield threads

    def context(self) -> Context:
        """The backend, and the seed of all before the classifier, which is an `encoder`'s own."""
        backend = resolve_backend(self.backend, resolve_device(self.device))
        return Context(backend.setting, int(self.origin.seed))

    def inputs(
        self,
        images: Any,
        context: Context | None = None,
        on_unreadable: Handler = fail,
        labelled: str | None = None,
    ) -> Inputs:
        """Wrap any collection of images that `BagOfFeatures` takes, as `listing_of` lists it."""
        extractor, reading, colour = self.extractor, self.reading, self.needs_colour
        images, labels = listing_of(images, reading, colour, extractor.suffixes, labelled)
        source = extractor.source(images, reading, colour, on_unreadable)
        if not has_pixels(source):
            check_ready_made(self.used_channels, self.mirrors)
        batches = Batches(source, resolve_device(self.device), context or self.context())
        return Inputs(images, batches, on_unreadable, labels)

    def fit(
        self, inputs: Inputs, labels: Any = None, cache: NoCache = NO_CACHE, retain: bool = True
    ) -> Tally:
        """Learn every stage, or without labels all but the classifier. All ranks end up alike.

        Without `retain`, no pixels or features are kept in memory from one pass to the next.
        """
        origin, tally = self.origin, Tally()
        batches = replace(inputs.batches, retain=retain and origin is self)
        if not len(batches):
            raise UserError("there are no images to fit to")
        context = batches.context
        if labels is not None:
            labels = list(labels) if isinstance(labels, Iterator) else labels
            _, label_indices = encode_labels(labels, len(batches))
            self.given_classifier.check_labels(label_indices)
            batches = replace(batches, labels=label_indices)
            if context.ranks.count == 1:  # a refusal on one rank would leave the others waiting
                self.check_problem(len(batches))
        training = replace(inputs, batches=batches)
        classifier, vectors = self.given_classifier, None
        self.classifier_ = None
        if origin is not self:
            borrow(self, origin)
        elif self.tuner is None or labels is None:
            # The channels are set first, since a warm-up inspects them even if the fit fails.
            self._adopt([clone(one) for one in self.channels if one.weight], self.mirror)
            self.channels_ = self._fit_channels(self.channels_, training, cache)
        else:
            tuned = tune(self.tuner, self._start(training, cache), training, cache)
            self._adopt(tuned.channels, tuned.mirror)
            classifier, vectors, self.chosen_ = tuned.classifier, tuned.vectors, tuned.choices
        if labels is not None:
            parts = tally.count(training, vectors or self.vectors(training, cache))
            self._fit_classifier(classifier, parts, labels, training, cache)
        return tally

    def vectors(self, inputs: Inputs, cache: NoCache = NO_CACHE) -> Iterator[Encoded]:
        """The inputs' vectors, batch by batch. Among several ranks, only rank 0 gets them."""
        return vectors_of(self.used_channels, inputs, self.mirrors, cache)

    def scores(self, inputs: Inputs, cache: NoCache = NO_CACHE) -> Iterator[Encoded]:
        """The inputs' scores for each class, batch by batch, on every rank."""
        classify = partial(self._classify, context=inputs.batches.context)
        return vectors_of(self.used_channels, inputs, self.mirrors, cache, classify)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An `encoder` is stored whole, and holds the fitted channels."""
        stored = copy(self)
        stored.encoder = vars(stored).pop("encoder_", None)
        for name in LENT if stored.encoder is not None else ():
            delattr(stored, name)
        with replacing(Path(path).expanduser()) as draft:
            write_stage(stored, draft)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: str, backend: str, trusted: Iterable[type] = ()
    ) -> Self:
        """The engine of a model file, which may use gpubof's stages and the `trusted` classes."""
        place = resolve_device(device)
        resolve_backend(backend, place)
        engine = read_stage(Path(path).expanduser(), place, [cls, *trusted])
        try:
            if not isinstance(engine, cls):
                raise TypeError(f"it holds a {type(engine).__name__}")
            if "encoder_" in vars(engine) or not isinstance(engine.encoder, cls | None):
                raise TypeError("its encoder is not stored in it")
            if engine.encoder is not None:
                borrow(engine, engine.encoder.set_params(device=device))
            check_fitted(engine.set_params(device=device, backend=backend, threads=None))
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise UserError(
                f"{path} holds no whole, valid model: {error}. "
                "If a later release wrote it, upgrade gpubof."
            ) from None
        return engine

    def _fit_channels(
        self, channels: list[Channel], training: Inputs, cache: NoCache
    ) -> list[Channel]:
        for channel in channels:  # each from the pixels that the first has left decoded
            cache.fit_channel(channel, training)
        return self._from_leader(channels, training.batches.context.ranks)

    def _adopt(self, channels: list[Channel], mirror: bool) -> None:
        self.reading_rule_ = self.reading.rule
        self.channels_, self.mirror_ = channels, bool(mirror)

    def _start(self, training: Inputs, cache: NoCache) -> Start:
        """This engine, as a tuner sees it."""

        def inputs(images: Any) -> Inputs:
            some = self.inputs(images, training.batches.context, training.on_unreadable)
            return replace(some, batches=replace(some.batches, retain=True))

        # Pictures that are too small or flat for one channel may suit another, and the tuner leaves
        # out what does not help.
        context = replace(training.batches.context, allow_spare_words=len(self.used_channels) > 1)
        lenient = replace(training, batches=replace(training.batches, context=context))
        return Start(
            self.channels,
            bool(self.mirror),
            self.given_classifier,
            can_mirror(self.used_channels) and has_pixels(training.batches.source),
            lambda channel: self._fit_channels([channel], lenient, cache)[0],
            inputs,
        )

    def _fit_classifier(
        self,
        given: Classifier,
        encoded: Iterable[Encoded],
        labels: Any,
        training: Inputs,
        cache: NoCache,
    ) -> None:
        """Fit a copy of `given` to the training vectors of the fitted channels."""
        context, parts = training.batches.context, parts_of(self.channels_)
        if context.ranks.rank == 0:
            # A user's `fit_batches` for one channel need not know the keyword.
            several = {"channels": parts} if len(parts) > 1 else {}
            remember = partial(cache.remember, views_of(self.channels_, self.mirror_), training)
            with context.timer.stage("classify"):
                self.classifier_ = clone(given).fit_batches(
                    (part.vectors for part in encoded),
                    labels,
                    self.vector_length,
                    training.batches.device,
                    replace(context, seed=int(self.seed), remember=remember),
                    joint_kind(parts),
                    **several,
                )
        else:
            list(encoded)  # which sends this rank's vectors to rank 0
        self.classifier_ = self._from_leader(self.classifier_, context.ranks)

    def _from_leader(self, fitted: Any, ranks: Ranks) -> Any:
        """Rank 0's fitted stages, since another rank's may be missing or differ by rounding."""
        if ranks.count == 1:
            return fitted
        packed = ranks.broadcast(None if ranks.rank else flatten(fitted))
        if packed is None or ranks.rank == 0:
            return fitted
        return rebuild(*packed, resolve_device(self.device), classes_within(self))

    def _classify(self, part: Encoded, context: Context) -> Encoded:
        classifier = self.classifier_
        assert classifier is not None, "this engine was fitted without labels"
        with context.timer.stage("classify"):
            scores = classifier.apply(part.vectors, context).cpu()
        if scores.shape != (len(part.indices), len(self.classes)) or scores.isnan().any():
            raise UserError(f"{classifier!r} gave NaN, or not one score for each class")
        if context.ranks.count > 1:  # the vectors are large, and no other rank needs them
            part = part._replace(vectors=part.vectors.new_empty(0))
        return part._replace(scores=scores)
