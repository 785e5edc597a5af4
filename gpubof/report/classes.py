"""Each class's precision, recall and F1, and the mistakes, for the best row of each group."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from statistics import fmean
from typing import NamedTuple

from gpubof.report.confusion import Confusion, class_rates
from gpubof.report.formats import Table
from gpubof.report.sweep import Group, Row, Sweep
from gpubof.report.table import described


class Detail(NamedTuple):
    """A close look at a group's best row."""

    group: Group
    row: Row
    title: str
    suffix: str  # of its files' names; empty for the first group
    rates: dict[str, float]  # by class: recall, or average precision if multi-label
    confusion: Confusion

    @property
    def multi_label(self) -> bool:
        return bool(self.row.runs[0].separator)

    def spelt(self, labels: frozenset[str]) -> str:
        return self.row.runs[0].separator.join(sorted(labels))


def best_rows(sweep: Sweep) -> Iterator[tuple[Group, Row, str, str]]:
    """Each scored group, its best row, their title, and the suffix of their files' names."""
    for number, group in enumerate(sweep.scored_groups, 1):
        row, name = group.best, re.sub(r"\W+", "_", group.data, flags=re.ASCII)[:30].strip("_")
        suffix = f"_{number}_{name}".rstrip("_") if number > 1 else ""
        title = f"{group.title}: {sweep.label(row)}" if sweep.telling[row.number] else group.title
        yield group, row, title, suffix


def details_of(sweep: Sweep) -> list[Detail]:
    """One for each data set and part that was classified."""
    return [
        Detail(group, row, title, suffix, class_rates(row.runs), Confusion.of(row.runs))
        for group, row, title, suffix in best_rows(sweep)
        if not row.runs[0].is_retrieval
    ]


def class_table(detail: Detail) -> Table:
    """As it is printed."""
    row, confusion = detail.row, detail.confusion
    scores = {name: confusion.scores(name) for name in confusion.classes}
    rows = []
    for name, (*rates, support) in scores.items():
        rates += [detail.rates.get(name)] * detail.multi_label
        printed = ("n/a" if rate is None else row.marked(f"{100 * rate:.1f}") for rate in rates)
        rows.append([name, *printed, str(support)])
    header = ["class", "precision %", "recall %", "F1 %", *["AP %"] * detail.multi_label, "support"]
    notes = [f"The mean F1 of the classes is {100 * fmean(s.f1 for s in scores.values()):.1f}%."]
    if (runs := len(row.runs) - len(confusion.problems)) > 1:
        notes.append(f"The predictions of {runs} runs are counted together.")
    notes += [f"! {row.caution}"] * bool(row.caution)
    notes += confusion.problems
    return Table(header, rows, range(1, len(header)), notes, caption=detail.title)


def class_records(detail: Detail) -> list[dict[str, object]]:
    """The table of classes as numbers."""
    return [
        {
            "class": name,
            **detail.confusion.scores(name)._asdict(),
            **({"average_precision": detail.rates.get(name)} if detail.multi_label else {}),
            "caution": detail.row.caution,
            **described(detail.row),
        }
        for name in detail.confusion.classes
    ]


def mistake_records(detail: Detail) -> list[dict[str, object]]:
    """Every mistaken image, the most confident first."""
    return [
        {
            "path": relative_path(mistake.path),
            "label": detail.spelt(mistake.labels),
            "predicted": detail.spelt(mistake.predicted),
            "score": mistake.score,
            **described(detail.row),
        }
        for _, mistake in detail.confusion.worst_mistakes()
    ]


def relative_path(name: str) -> str:
    """A table of labels may give a file's absolute path, of which only the end is shared."""
    path = PurePath(name)
    return f"…/{path.parent.name}/{path.name}" if path.is_absolute() else name
