"""A job's warnings, which go to its log and into its result."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from gpubof.core.errors import ResultWarning
from gpubof.experiment.results import NOT_CONVERGED, RESULT

log = logging.getLogger("gpubof")
_MOST_LOGGED = 20

Caught = list[warnings.WarningMessage]


@contextmanager
def collecting_warnings() -> Iterator[Caught]:
    """Hold the block's warnings back, and log them when it ends."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultWarning)
        try:
            yield caught
        finally:
            messages = messages_of(caught)
            for message in messages[:_MOST_LOGGED]:
                log.warning("warning: %s", message)
            if len(messages) > _MOST_LOGGED:
                log.warning("%d more warnings are in %s", len(messages) - _MOST_LOGGED, RESULT)


def messages_of(caught: Caught) -> list[str]:
    """Each message once."""
    return [*dict.fromkeys(str(warning.message) for warning in caught)]


def has_converged(caught: Caught) -> bool:
    """False after our SVM's warning, or scikit-learn's from within a user's own stage."""
    return not any(
        str(one.message).startswith(NOT_CONVERGED) or one.category.__name__ == "ConvergenceWarning"
        for one in caught
    )
