"""The search for the channels' weights. Gram matrices add, so a trial encodes nothing."""

from collections.abc import Callable, Iterator

from gpubof.tuning.validation import NEGLIGIBLE, Outcome

Weights = tuple[float, ...]

_MOST_FACTOR = 8  # how far a weight may move from the given one, short of 0
_ROUNDS = 3
_TOLERABLE_ERROR = 0.001  # a standard error within which "it does not help" can be believed


def search_weights(
    given: Weights, outcome_of: Callable[[Weights], Outcome]
) -> Iterator[tuple[Weights, Outcome]]:
    """Yield each better set of weights in turn, changing one channel at a time.

    A weight is doubled or halved while that clearly helps. Then a channel that does not help is
    left out. Few images make nothing clear, and so leave the weights near the given ones.
    """
    weights = given
    for _ in range(_ROUNDS):
        before = weights
        for channel in range(len(given)):
            for factor in (2, 0.5):
                while (
                    1 / _MOST_FACTOR <= weights[channel] * factor / given[channel] <= _MOST_FACTOR
                ):
                    trial = _with(weights, channel, weights[channel] * factor)
                    if not outcome_of(trial).beats(outcome_of(weights)):
                        break
                    weights = trial
                    yield weights, outcome_of(weights)
        if weights == before:
            break
    # Every loss is counted from the best so far, so that small ones cannot add up.
    best = outcome_of(weights)
    while sum(map(bool, weights)) > 1:
        gains = {
            channel: _gain_without(outcome_of(_with(weights, channel, 0.0)), best, weight < start)
            for channel, (weight, start) in enumerate(zip(weights, given, strict=True))
            if weight
        }
        # A tie leaves out the later channel, since the first is the one that matters most.
        channel = max(reversed(gains), key=gains.__getitem__)
        if gains[channel] < -NEGLIGIBLE:
            break
        trial = _with(weights, channel, 0.0)
        weights, best = trial, max(best, outcome_of(trial), key=lambda one: one.credits.sum())
        yield weights, outcome_of(weights)


def _with(weights: Weights, channel: int, weight: float) -> Weights:
    return (*weights[:channel], weight, *weights[channel + 1 :])


def _gain_without(outcome: Outcome, best: Outcome, lowered: bool) -> float:
    """The gain from leaving a channel out. Doubt protects it, unless its weight was lowered."""
    gain, error = outcome.gain_over(best)
    return gain + error if lowered else gain - max(0.0, error - _TOLERABLE_ERROR)
