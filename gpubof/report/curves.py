"""Accuracy against a swept number: which numbers, and which rows make a line."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from gpubof.core.errors import UserError
from gpubof.report.choosing import key_named
from gpubof.report.settings import determines
from gpubof.report.sweep import Group, Row, Sweep

_MOST_UNASKED = 4


def number_of(row: Row, key: str) -> float | None:
    """None where the row lacks the setting, or has a word for it."""
    with suppress(KeyError, ValueError):
        return value if math.isfinite(value := float(row.settings[key])) else None
    return None


def swept_numbers(sweep: Sweep, asked: Sequence[str]) -> list[str]:
    """The keys that were asked for, or else the table's numbers."""

    def is_swept(key: str) -> bool:
        found = ({number_of(row, key) for row in group.rows} for group in sweep.scored_groups)
        return any(len(numbers - {None}) > 1 for numbers in found)

    names = (name.strip() for text in asked for name in text.split(","))
    keys = list(dict.fromkeys(key_named(sweep, "--against", name) for name in names))
    for key in keys:
        if not is_swept(key):
            others = ", ".join(filter(is_swept, sweep.keys)) or "none"
            raise UserError(
                f"--against {key}: no data set has scored rows with two numbers for it. "
                f"The swept numbers are: {others}"
            )
    return keys or [*filter(is_swept, sweep.within)][:_MOST_UNASKED]


def lines_of(sweep: Sweep, group: Group, key: str) -> dict[str, list[Row]]:
    """By label, the rows that differ in `key` alone. A row without a number is a line itself."""
    others = [other for other in sweep.telling[group.rows[0].number] if other != key]
    if key not in sweep.within:  # a name stands for it, so the name must give way to its settings
        names, others = [row.names for row in group.rows], []
        for other in (*sweep.keys, "inputs"):
            if other != "row" and not determines([key, *others], other, names):
                others.append(other)
    lines = defaultdict(list)
    for row in group.rows:
        level = number_of(row, key) is None
        lines[sweep.label(row) if level else sweep.label(row, others)].append(row)
    return lines
