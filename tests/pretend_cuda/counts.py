"""The tally of what a GPU is asked to do, by the line of gpubof that asks."""

import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import gpubof

_PACKAGE = f"{Path(gpubof.__file__).parent}/"
_HELPERS = f"{_PACKAGE}core/ragged.py"  # its callers say more than its own lines do


class Cost(NamedTuple):
    launches: float = 0  # torch operations, copies and Triton calls
    triton: float = 0
    syncs: float = 0  # times that the host waits for the device
    uploaded: float = 0  # bytes
    downloaded: float = 0
    float64: float = 0  # bytes of results

    def __add__(self, other):
        return Cost(*(own + theirs for own, theirs in zip(self, other, strict=True)))

    def __mul__(self, factor):
        return Cost(*(own * factor for own in self))


class Counts:
    def __init__(self):
        self.lines = defaultdict(Cost)
        self.operations = {}  # (ATen operation, the dtype that it works in) -> a line that uses it

    @property
    def total(self):
        return sum(self.lines.values(), Cost())

    def add(self, other, times=1):
        for line, cost in other.lines.items():
            self.lines[line] += cost * times

    def breakdown(self, by="launches", most=25):
        """A table of the total and the lines with most of one field of `Cost`."""
        lines = sorted(self.lines.items(), key=lambda item: -getattr(item[1], by))[:most]
        return "\n".join(
            ["".join(f"{field:>15}" for field in Cost._fields)]
            + [
                "".join(f"{value:15,.0f}" for value in cost) + f"  {line}"
                for line, cost in [("total", self.total), *lines]
            ]
        )


class _Thread(threading.local):
    paused = False
    held = None  # records that may yet be dropped


_open, _lock, _thread = [], threading.Lock(), _Thread()


@contextmanager
def counting():
    """Count the block's work, on all threads. Blocks may nest."""
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open.remove(counts)


@contextmanager
def uncounted():
    """Leave out what this thread does in the block."""
    before, _thread.paused = _thread.paused, True
    try:
        yield
    finally:
        _thread.paused = before


@contextmanager
def provisionally():
    """Count what this thread does in the block only if it ends without an error."""
    _thread.held = held = []
    try:
        yield
    finally:
        _thread.held = None
    for entry in held:
        _enter(*entry)


def is_counting():
    return bool(_open) and not _thread.paused


def record(cost, operations=()):
    if not is_counting():
        return
    if _thread.held is None:
        _enter(_source_line(), cost, operations)
    else:
        _thread.held.append((_source_line(), cost, operations))


def _enter(line, cost, operations):
    with _lock:
        for counts in _open:
            counts.lines[line] += cost
            counts.operations.update(dict.fromkeys(operations, line))


def _source_line():
    frame = sys._getframe()
    while frame := frame.f_back:
        file = frame.f_code.co_filename
        if file.startswith(_PACKAGE) and file != _HELPERS:
            return f"{file.removeprefix(_PACKAGE)}:{frame.f_lineno} {frame.f_code.co_name}"
    return "outside gpubof"
