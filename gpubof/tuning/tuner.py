"""The stage that chooses weights, mirroring, positions and C for a model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

from gpubof.channel import Channel, Encoded
from gpubof.classify.base import Classifier
from gpubof.classify.costs import COSTS, USUAL_COST
from gpubof.classify.svm import MOST_DUAL, SVM
from gpubof.core import checks
from gpubof.core.stage import Stage, clone
from gpubof.data.sources.listing import subset_of
from gpubof.inputs import Inputs
from gpubof.tuning.trials import Encoding, Trials
from gpubof.tuning.validation import FEWEST_IMAGES, Outcome, Validation, sample_of
from gpubof.tuning.weights import Weights, search_weights
from gpubof.vectors import NoCache

log = logging.getLogger("gpubof")

_TOLERABLE_ERROR = 0.01  # for positions and mirroring, where neither answer is much the likelier
_POSITION_FACTORS = 0.5, 0.0


class Start(NamedTuple):
    """The model that a tuner starts from."""

    channels: Sequence[Channel]  # unfitted, those of weight 0 included
    mirror: bool
    classifier: Classifier
    can_mirror: bool
    fit: Callable[[Channel], Channel]  # which gives every rank the same fitted channel
    inputs: Callable[[Any], Inputs]  # which wraps some of the training images


class Tuned(NamedTuple):
    """The model that a tuner has chosen."""

    channels: list[Channel]  # fitted, and only those that are kept
    mirror: bool
    classifier: Classifier  # unfitted
    vectors: Iterator[Encoded] | None  # of the training images, if tuning has made them all
    choices: dict[str, Any]


class Tuner(Stage):
    """Chooses a model's settings by cross-validation, on its training images alone.

    It starts from the model's own settings, and makes a change only if a linear SVM then does
    better on held-out images by more than chance explains. Few images therefore change little.
    Nothing changes with fewer than 30, or with fewer than 5 outside the largest class. Positions
    and mirroring each cost another encoding, so they are decided on the first channel alone. Among
    several channels, one that finds fewer descriptors than it has words is no error: its words
    repeat. A fitted model's `chosen_` says what was chosen.

    Parameters
    ----------
    positions : bool, default True
        Whether to try half of the `positions` that VLAD and Fisher vectors append, and then none.
    mirror : bool, default True
        Whether to try both values of the model's `mirror`.
    weights : bool, default True
        Whether to try doubling and halving each channel's weight, and to leave out the channels
        that do not help.
    C : bool, default True
        Whether to try 0.1, 1, 10, 100 and 1000 for the C of a linear SVM.
    folds : int, default 5
        The number of folds. They share the vocabularies.
    images : int, default 4000
        The most training images that the choices are made on, up to 20,000. The chosen model learns
        from all of them.

    Examples
    --------
    >>> import numpy as np
    >>> from gpubof import BagOfFeatures, Channel, DenseSIFT, LocalColour, Tuner, Vocabulary
    >>> images = np.random.default_rng(0).integers(0, 256, (40, 24, 24, 3), np.uint8)
    >>> images[:20, :, :, 2] //= 2  # the classes differ in their blue, and in no shape
    >>> channels = [Channel(one, vocabulary=Vocabulary(4)) for one in (DenseSIFT(), LocalColour())]
    >>> model = BagOfFeatures(channels=channels, tuner=Tuner()).fit(images, [0] * 20 + [1] * 20)
    >>> [channel.features_ for channel in model.channels_]
    [LocalColour()]
    """

    def __init__(
        self,
        positions: bool = True,
        mirror: bool = True,
        weights: bool = True,
        C: bool = True,
        folds: int = 5,
        images: int = 4000,
    ) -> None:
        self.positions = positions
        self.mirror = mirror
        self.weights = weights
        self.C = C
        self.folds = folds
        self.images = images

    def check(self) -> None:
        for key in ("positions", "mirror", "weights", "C"):
            checks.flag(key, getattr(self, key))
        checks.integer("folds", self.folds, 2, 100)
        checks.integer("images", self.images, FEWEST_IMAGES, MOST_DUAL)


def tune(tuner: Tuner, start: Start, training: Inputs, cache: NoCache) -> Tuned:
    """Choose a model for labelled training images, and fit all of it but the classifier."""
    targets, seed = training.batches.labels, training.batches.context.seed
    assert targets is not None
    if sampled := len(targets) > tuner.images:
        chosen = sample_of(targets, int(tuner.images), seed)
        training, targets = (
            start.inputs(subset_of(training.images, chosen.tolist())),
            targets[chosen],
        )
    balanced = getattr(start.classifier, "class_weight", None) == "balanced"
    validation = Validation(targets, int(tuner.folds), seed, balanced)
    normalise = start.classifier.normalise if _is_linear_svm(start.classifier) else "auto"
    search = _Search(start, Trials(training, cache, validation, normalise))
    if not validation.can_tell:
        search.fit_the_rest()
        return search.result(0, False)
    search.begin()
    if tuner.positions:
        search.choose_positions()
    if tuner.mirror and start.can_mirror:
        search.choose_mirror()
    search.fit_the_rest()
    search.encode_the_rest()
    if tuner.weights:
        search.choose_weights()
    if tuner.C and search.has_cost:
        search.choose_cost()
    return search.result(len(validation), not sampled)


def _is_linear_svm(classifier: Classifier) -> TypeGuard[SVM]:
    return isinstance(classifier, SVM) and classifier.kernel == "linear"


def _positions_of(channel: Channel) -> float:
    """The weight of the positions that its encoder appends to the descriptors."""
    return getattr(channel.stage("encoding"), "positions", 0)


class _Search:
    """The choices so far. Channels are known by their places among the given ones."""

    def __init__(self, start: Start, trials: Trials) -> None:
        self._start, self._trials = start, trials
        self._weights = {at: float(c.weight) for at, c in enumerate(start.channels) if c.weight}
        self._first = min(self._weights)
        self._positions, self._mirror = 1.0, start.mirror
        self._fitted: dict[int, Channel] = {}
        self._encodings: dict[int, Encoding] = {}
        self._outcomes: dict[Weights, Outcome] = {}
        self._alone: dict[int, float] = {}
        self._without: dict[int, float] = {}
        self._steps: list[dict[str, Any]] = []
        svm: Any = start.classifier
        self.has_cost = _is_linear_svm(svm) and svm.C != "auto"
        self._cost = float(svm.C) if self.has_cost else USUAL_COST

    def begin(self) -> None:
        """Score the first channel as it was given."""
        self._fitted[self._first] = channel = self._start.fit(self._unfitted(self._first, 1))
        self._encodings[self._first] = self._trials.encode(channel, self._mirror)
        self._best = self._score(self._encodings[self._first])
        self._note("the first channel alone", self._best)

    def choose_positions(self) -> None:
        if not _positions_of(self._start.channels[self._first]):
            return
        for factor in _POSITION_FACTORS:
            channel = self._start.fit(self._unfitted(self._first, factor))
            change = "half the positions" if factor else "no positions"
            outcome = self._try(change, self._trials.encode(channel, self._mirror))
            if outcome is self._best:
                self._positions = factor
            elif self._best.beats(outcome):  # then still less would not help
                break

    def choose_mirror(self) -> None:
        present, mirror = self._encodings[self._first], not self._mirror
        other = self._trials.encode(present.channel, mirror, present if mirror else None)
        if self._try("mirroring" if mirror else "no mirroring", other) is self._best:
            self._mirror = mirror

    def fit_the_rest(self) -> None:
        for at in sorted(self._weights.keys() - self._fitted.keys()):
            self._fitted[at] = self._start.fit(self._unfitted(at, self._positions))

    def encode_the_rest(self) -> None:
        for at in sorted(self._fitted.keys() - self._encodings.keys()):
            self._encodings[at] = self._trials.encode(self._fitted[at], self._mirror)
        if len(weights := tuple(self._weights.values())) > 1:
            self._note("all channels", self._outcome_of(weights))
            for at in self._weights:
                self._alone[at] = self._score(self._encodings[at]).score
                others = tuple(weight * (one != at) for one, weight in self._weights.items())
                self._without[at] = self._outcome_of(others).score

    def choose_weights(self) -> None:
        for weights, outcome in search_weights(tuple(self._weights.values()), self._outcome_of):
            self._weights = dict(zip(self._weights, weights, strict=True))
            self._note(f"weights {', '.join(f'{w:g}' for w in self._all_weights())}", outcome)

    def choose_cost(self) -> None:
        weights = tuple(self._weights.values())
        outcomes = self._sum_outcomes(weights, sorted({*COSTS, self._cost}))
        better = [C for C, outcome in outcomes.items() if outcome.beats(outcomes[self._cost])]
        if better:
            self._cost = max(better, key=lambda C: outcomes[C].credits.sum())
            self._note(f"C = {self._cost:g}", outcomes[self._cost])

    def result(self, images: int, has_all_vectors: bool) -> Tuned:
        kept = [at for at, weight in self._weights.items() if weight]
        channels = [self._fitted[at].set_params(weight=self._weights[at]) for at in kept]
        classifier, places = clone(self._start.classifier), range(len(self._start.channels))
        has_positions = any(_positions_of(self._start.channels[at]) for at in self._weights)
        choices = {
            "weights": self._all_weights(),
            **({"positions": self._positions} if has_positions else {}),
            "mirror": self._mirror,
            **({"C": self._cost} if self.has_cost else {}),
            "images": images,
            "steps": self._steps,
            "alone": [*map(self._alone.get, places)],
            "without": [*map(self._without.get, places)],
        }
        vectors = None
        if has_all_vectors:
            vectors = self._trials.hand_over([self._encodings[at] for at in kept])
        if self.has_cost:
            classifier.set_params(C=self._cost)
        return Tuned(channels, self._mirror, classifier, vectors, choices)

    def _unfitted(self, at: int, factor: float) -> Channel:
        channel = clone(self._start.channels[at])
        if factor != 1 and (positions := _positions_of(channel)):
            channel.set_params(encoding__positions=positions * factor)
        return channel

    def _try(self, change: str, encoding: Encoding) -> Outcome:
        """Score another encoding by the first channel, and keep it if it is better."""
        outcome = self._score(encoding)
        if kept := outcome.beats(self._best, _TOLERABLE_ERROR):
            self._fitted[self._first], self._encodings[self._first] = encoding.channel, encoding
            self._best = outcome
        self._note(change, outcome, kept)
        return outcome

    def _score(self, encoding: Encoding) -> Outcome:
        return self._trials.score([encoding], [1.0], [self._cost])[self._cost]

    def _outcome_of(self, weights: Weights) -> Outcome:
        if weights not in self._outcomes:
            self._outcomes[weights] = self._sum_outcomes(weights, [self._cost])[self._cost]
        return self._outcomes[weights]

    def _sum_outcomes(self, weights: Weights, costs: Sequence[float]) -> dict[float, Outcome]:
        return self._trials.score([self._encodings[at] for at in self._weights], weights, costs)

    def _all_weights(self) -> list[float]:
        return [self._weights.get(at, 0.0) for at in range(len(self._start.channels))]

    def _note(self, change: str, outcome: Outcome, kept: bool = True) -> None:
        self._steps.append({"change": change, "score": outcome.score, "kept": kept})
        verdict = "" if kept else " (not kept)"
        log.info("tuning: %.1f%% with %s%s", 100 * outcome.score, change, verdict)
