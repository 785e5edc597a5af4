"""The benchmarks' output: Markdown, printed line by line, with a tally of missed targets."""

import textwrap
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from harness import Race

TARGET = 2.0  # times as fast as the peer
_NEGLIGIBLE = 0.005  # seconds, which no user feels


def spell(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.9995 else (1000 * seconds, "ms")
    return f"{float(f'{value:.3g}'):,g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


class Page:
    def __init__(self) -> None:
        self.missed: list[str] = []
        self.faults: list[str] = []  # answers that differ, budgets passed, and whatever failed
        self._columns: tuple[str, ...] = ()

    def heading(self, title: str) -> None:
        print(f"\n## {title}", flush=True)

    def text(self, words: str) -> None:
        print(
            "\n" + textwrap.fill(" ".join(words.split()), 100, break_on_hyphens=False), flush=True
        )

    def table(self, *columns: str) -> None:
        self._columns = columns
        print()
        self.row(*columns)
        print("|---" * len(columns) + "|", flush=True)

    def row(self, *cells: str) -> None:
        print("| " + " | ".join(cells) + " |", flush=True)

    def judged(self, what: str, figure: str, met: bool, target: str) -> str:
        """The figure, marked and noted if it misses its target."""
        if met:
            return figure
        self.missed.append(f"{what}: {figure}, for a target of {target}")
        return f"**{figure}, missed**"

    def budgeted(self, what: str, figure: str, met: bool, budget: str) -> str:
        """As `judged`, for a count. Counts do not vary between runs, so a miss is a fault."""
        if met:
            return figure
        self.faults.append(f"{what}: {figure}, for a budget of {budget}")
        return f"**{figure}, over budget**"

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Note an error in the block and go on, since the rest is still worth its time."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.faults.append(f"{what} failed: {type(error).__name__}")

    def checked(self, what: str, agree: bool) -> str:
        """What to append to a cell."""
        if agree:
            return ""
        self.faults.append(f"{what}: the answers differ")
        return " **answers differ**"

    def ratio(self, what: str, ours: float, theirs: float, target: float = TARGET) -> str:
        return self.judged(what, times(theirs / ours), theirs >= target * ours, f"{target:g}×")

    def races(self, name: str, races: Iterable[Race | None], target: float = TARGET) -> None:
        """A row of a table whose columns are the operation, the peer and then each input."""
        races = list(races)
        peer = next(race.peer for race in races if race)
        cells = (
            self._cell(f"{name}, {column}", race, peer, target) if race else ""
            for column, race in zip(self._columns[2:], races, strict=True)
        )
        self.row(name + (f" (target {target:g}×)" if target != TARGET else ""), peer, *cells)

    def _cell(self, what: str, race: Race, usual_peer: str, target: float) -> str:
        if max(race.ours, race.theirs) < _NEGLIGIBLE and race.agree:
            return ""
        pair = f"{spell(race.ours)} / {'≈' * race.scaled}{spell(race.theirs)}"
        note = f" ({race.note})" if race.note else ""
        what += f"{note}, beside {race.peer}"
        ratio = self.ratio(f"{what}, {pair}", race.ours, race.theirs, target)
        peer = f" ({race.peer})" if race.peer != usual_peer else ""
        return f"{pair} = {ratio}{note}{peer}{self.checked(what, race.agree)}"

    def close(self) -> None:
        self.heading("Missed targets")
        print("\n" + ("\n".join(f"- {line}" for line in self.missed) or "None."))
        if self.faults:
            self.heading("Faults")
            print("\n" + "\n".join(f"- {line}" for line in self.faults))
