"""The one way to fit and to score. The estimator and the command line are both faces on it.

The caller hands in what differs between them: a `Context` with the timer, the progress bar and the
ranks, and a cache.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gpubof.channel import STAGES, Channel, Encoded
from gpubof.classify.base import Classifier
from gpubof.classify.labels import encode_labels
from gpubof.classify.svm import SVM
from gpubof.core import checks
from gpubof.core.errors import BadSetting, UserError
from gpubof.core.learnt import check_fitted
from gpubof.core.model_file import flatten, read_stage, rebuild, write_stage
from gpubof.core.stage import Stage, classes_within, clone, defaults_of
from gpubof.data.batches import Batches
from gpubof.data.decoders.read import is_path
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.inputs import Batch, Handler, fail
from gpubof.data.sources.listing import listing_of
from gpubof.features.base import Extractor
from gpubof.inputs import Inputs, Tally
from gpubof.ops.dispatch import BACKENDS, resolve_backend
from gpubof.runtime.context import Context
from gpubof.runtime.devices import PerDevice, resolve_device
from gpubof.runtime.files import replacing
from gpubof.runtime.ranks import Ranks
from gpubof.runtime.threads import allowed_cores, thread_imap, using_threads

_BATCH_ENTRIES = PerDevice(1 << 23, 1 << 27)  # the most entries in one batch's vectors


class NoCache:
    """The steps that a cache can take over. This one keeps nothing, and does each step afresh."""

    def fit_channel(self, channel: Channel, training: Inputs) -> None:
        """Fit the channel in place, or give it what an equal one has learnt."""
        channel.fit(training.batches)

    def replay(self, channel: Channel, inputs: Inputs) -> Iterator[Encoded] | None:
        """A fitted channel's vectors of these inputs, batch by batch, if they were recorded."""
        return None

    def record(
        self, channel: Channel, inputs: Inputs, parts: Iterator[Encoded]
    ) -> Iterator[Encoded]:
        """Pass the vectors on, keeping them for a later `replay`."""
        return parts

    def remember(
        self, training: Inputs, name: str, settings: object, compute: Callable[[], torch.Tensor]
    ) -> torch.Tensor:
        """A tensor that the classifier derives from its training vectors, such as a Gram matrix."""
        return compute()


NO_CACHE = NoCache()


class Engine(Stage):
    """Channels, and the classifier that follows them. A model file holds one of these.

    The settings are described in `BagOfFeatures`, which has an argument for each but `channels`.
    A setting that is added to both is saved, loaded and put in the cache's keys with no further
    edit. If older models imply a value other than its default, give them that value in `migrate`.

    Call `fit`, `vectors` and `scores` within `working`.
    """

    frozen = ("encoder",)

    channels_: list[Channel]
    encoder_: Any  # the engine that `channels_` were taken from, or None if they were learnt
    classifier_: Classifier | None  # None after fitting without labels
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

    @property
    def origin(self) -> "Engine":
        """The engine whose channels, seed and reading make the vectors: `encoder`'s, or this."""
        if "channels_" in vars(self):
            return vars(self).get("encoder_") or self
        if self.encoder is None:
            return self
        return self.prepared((id(self.encoder), self.device), self._open_encoder)

    @property
    def given_classifier(self) -> Classifier:
        """The unfitted classifier, or the default."""
        return SVM() if self.classifier is None else self.classifier

    @property
    def channel(self) -> Channel:
        """The engine's one channel: the fitted one, or before `fit` the one that it was given."""
        [channel] = vars(self.origin).get("channels_", self.channels)
        return channel

    @property
    def extractor(self) -> Extractor:
        """The extractor, which decides how inputs are read. It is the fitted one after `fit`."""
        return self.channel.current("features")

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
        return self.channel.needs_colour

    def parts(self) -> Iterator[tuple[str, Stage]]:
        """As for any stage, but errors say `features.step`, not `channels.features.step`."""
        return (("" if key == "channels" else key, part) for key, part in super().parts())

    def check(self) -> None:
        if len(self.channels) != 1:
            raise UserError(f"this release takes 1 channel, not {len(self.channels)}")
        if not isinstance(self.given_classifier, Classifier):
            raise BadSetting("classifier", self.classifier, "an instance of gpubof.Classifier")
        checks.choice("backend", self.backend, BACKENDS)
        checks.seed("seed", self.seed)
        _ = self.reading  # which checks its own settings
        checks.integer("threads", self.threads, 1, 4096, optional=True)
        if self.encoder is not None:
            self._refuse_what_the_encoder_decides()

    def check_learnt(self) -> None:
        if len(self.channels_) != len(self.channels):
            raise ValueError(f"{len(self.channels_)} of {len(self.channels)} channels are fitted")
        checks.integer("reading_rule_", self.reading_rule_, 1, Reading.rule)
        length = self.vector_length
        if self.classifier_ is not None and self.classifier_.n_features_in_ != length:
            raise ValueError(f"its vectors of {length:,} entries do not suit its classifier")

    def check_problem(self, count: int) -> None:
        """Refuse, before any image is read, a classifier that cannot learn from `count` images."""
        kind, origin = self.channel.current("encoding").kind, self.origin
        planned = (channel.planned_length for channel in self.channels)
        length = sum(planned) if origin is self else origin.vector_length
        self.given_classifier.check_problem(kind, count, length, resolve_device(self.device))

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
        batches = Batches(source, resolve_device(self.device), context or self.context())
        return Inputs(images, batches, on_unreadable, labels)

    def fit(self, inputs: Inputs, labels: Any = None, cache: NoCache = NO_CACHE) -> Tally:
        """Learn every stage, or without labels all but the classifier. All ranks end up alike."""
        origin, tally = self.origin, Tally()
        batches = replace(inputs.batches, retain=origin is self)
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
        self.classifier_ = None
        if origin is self:
            self.channels_, self.reading_rule_ = clone(self.channels), self.reading.rule
            for channel in self.channels_:
                cache.fit_channel(channel, training)
            self.channels_ = self._from_leader(self.channels_, context.ranks)
        else:
            self._take_channels(origin)
        if labels is None:
            return tally
        parts = tally.count(training, self.vectors(training, cache))
        if context.ranks.rank == 0:
            with context.timer.stage("classify"):
                self.classifier_ = clone(self.given_classifier).fit_batches(
                    (part.vectors for part in parts),
                    labels,
                    self.vector_length,
                    batches.device,
                    replace(
                        context, seed=int(self.seed), remember=partial(cache.remember, training)
                    ),
                    self.channel.encoding_.kind,
                )
        else:
            list(parts)  # which sends this rank's vectors to rank 0
        self.classifier_ = self._from_leader(self.classifier_, context.ranks)
        return tally

    def vectors(self, inputs: Inputs, cache: NoCache = NO_CACHE) -> Iterator[Encoded]:
        """The inputs' vectors, batch by batch. Among several ranks, only rank 0 gets them."""
        channel, batches = self.channel, self._limit_batch_size(inputs.batches)
        if recorded := cache.replay(channel, inputs):
            return recorded
        encode = partial(channel.encode, batches=batches)
        return cache.record(channel, inputs, batches.map(encode, "encoding", leader_only=True))

    def scores(self, inputs: Inputs, cache: NoCache = NO_CACHE) -> Iterator[Encoded]:
        """The inputs' scores for each class, batch by batch, on every rank."""
        channel, batches = self.channel, self._limit_batch_size(inputs.batches)
        classify = partial(self._classify, context=batches.context)
        if recorded := cache.replay(channel, inputs):
            if batches.device.type == "cpu":
                return thread_imap(classify, recorded, timer=batches.context.timer)
            return map(classify, recorded)

        def score(batch: Batch) -> Encoded:
            return classify(channel.encode(batch, batches))

        return cache.record(channel, inputs, batches.map(score, "classifying"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An `encoder` is stored whole, and holds the fitted channels."""
        stored = copy(self)
        stored.encoder = vars(stored).pop("encoder_", None)
        if stored.encoder is not None:
            del stored.channels_, stored.reading_rule_
        with replacing(Path(path).expanduser()) as draft:
            write_stage(stored, draft)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: str, backend: str, trusted: Iterable[type] = ()
    ) -> Self:
        """The engine of a model file, which may use gpubof's stages and the `trusted` classes."""
        place = resolve_device(device)
        resolve_backend(backend, place)
        engine = read_stage(Path(path).expanduser(), place, [cls, Channel, *trusted])
        try:
            if not isinstance(engine, cls):
                raise TypeError(f"it holds a {type(engine).__name__}")
            if "encoder_" in vars(engine) or not isinstance(engine.encoder, cls | None):
                raise TypeError("its encoder is not stored in it")
            if engine.encoder is not None:
                engine._take_channels(engine.encoder.set_params(device=device))
            check_fitted(engine.set_params(device=device, backend=backend, threads=None))
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            raise UserError(
                f"{path} holds no whole, valid model: {error}. "
                "If a later release wrote it, upgrade gpubof."
            ) from None
        return engine

    def _open_encoder(self) -> "Engine":
        """All before the classifier of the model that `encoder` gives, on this engine's device."""
        given, device = self.encoder, resolve_device(self.device)
        if is_path(given):
            given = Engine.load(given, self.device, self.backend)
        given = getattr(given, "estimator", given)  # from within scikit-learn's `FrozenEstimator`
        if not (isinstance(given, Stage) and "channels_" in vars(given)):
            allowed = (
                "a fitted BagOfFeatures, or the path of a model file. A search unfits the models "
                "in its grid: list their paths, or wrap each in scikit-learn's FrozenEstimator"
            )
            raise BadSetting("encoder", self.encoder, allowed)
        model: Any = vars(given).get("encoder_") or given
        channels = model.channels_
        kept = {name: getattr(model, name) for name in ("seed", "max_side", "bands")}
        origin = Engine(clone(channels), device=self.device, **kept)
        if resolve_device(model.device) != device:
            channels = rebuild(*flatten(channels), device, classes_within(origin))
        origin.channels_, origin.reading_rule_ = channels, model.reading_rule_
        origin.classifier_ = None
        return origin

    def _take_channels(self, origin: "Engine") -> None:
        self.encoder_, self.channels_ = origin, origin.channels_
        self.reading_rule_ = origin.reading_rule_

    def _refuse_what_the_encoder_decides(self) -> None:
        bands: Any = self.bands
        asked, used = Reading(self.max_side, bands), self.reading
        given = [name for name in STAGES for one in self.channels if getattr(one, name) is not None]
        for name in ("max_side", "bands"):
            if getattr(asked, name) not in (defaults_of(Engine)[name], getattr(used, name)):
                given.append(name)
        if given:
            raise UserError(
                f"{' and '.join(given)} cannot be set beside an encoder, which decides everything "
                "before the classifier. Leave out one or the other."
            )

    def _from_leader(self, fitted: Any, ranks: Ranks) -> Any:
        """Rank 0's fitted stages, since another rank's may be missing or differ by rounding."""
        if ranks.count == 1:
            return fitted
        packed = ranks.broadcast(None if ranks.rank else flatten(fitted))
        if packed is None or ranks.rank == 0:
            return fitted
        return rebuild(*packed, resolve_device(self.device), classes_within(self))

    def _limit_batch_size(self, batches: Batches) -> Batches:
        most = max(1, _BATCH_ENTRIES.on(batches.device) // self.vector_length)
        return replace(batches, most_images=min(most, batches.most_images))

    def _classify(self, part: Encoded, context: Context) -> Encoded:
        classifier = self.classifier_
        assert classifier is not None, "this engine was fitted without labels"
        with context.timer.stage("classify"):
            scores = classifier.scores(classifier.to_device(part.vectors), context).cpu()
        if scores.shape != (len(part.indices), len(self.classes)) or scores.isnan().any():
            raise UserError(f"{classifier!r} gave NaN, or not one score for each class")
        if context.ranks.count > 1:  # the vectors are large, and no other rank needs them
            part = part._replace(vectors=part.vectors.new_empty(0))
        return part._replace(scores=scores)
