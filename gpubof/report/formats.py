"""A table for a terminal, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

from tabulate import tabulate

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\ these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "…": r"\ldots{}",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    numbers: range  # the columns that align right
    notes: list[str] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)  # why a row has no figures
    bold: set[tuple[int, int]] = field(default_factory=set)  # rows and columns
    rules: set[int] = field(default_factory=set)  # the rows that have a line above them
    caption: str = ""  # what the figures are, if the header does not say


def printable(text: object) -> str:
    """One line, without control codes or the undecodable bytes of a file name."""
    line = " ".join(str(text).split())
    return "".join("?" if unicodedata.category(mark) in ("Cc", "Cs") else mark for mark in line)


def plus_minus(mean: float, deviation: float | None, digits: int = 2) -> str:
    return f"{mean:.{digits}f}" + ("" if deviation is None else f" ± {deviation:.{digits}f}")


def as_text(table: Table) -> str:
    """A reason runs on after its row's last cell, so that it widens no column."""
    header = [
        textwrap.fill(name, 16, break_long_words=False, break_on_hyphens=False)
        for name in map(printable, table.header)
    ]
    rows = [[*map(printable, row)] for row in table.rows]
    lines = [line.rstrip() for line in _tabulate(table, header, rows, "simple").splitlines()]
    for at, reason in table.reasons.items():
        lines[at - len(rows)] += f"  {printable(reason)}"
    notes = [textwrap.fill(printable(note), 100, subsequent_indent="  ") for note in table.notes]
    return "\n".join([*filter(None, [printable(table.caption)]), *lines, *notes])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", text)

    notes = [escape(printable(note)) for note in table.notes]
    parts = [escape(printable(table.caption)), _lay_out(table, "pipe", escape, "**%s**"), *notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(table: Table) -> str:
    """A bare `tabular`, which needs no package, with the notes as comments."""

    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    lines = _lay_out(table, "latex_raw", escape, r"\textbf{%s}").split("\n")
    for row in sorted(table.rules, reverse=True):
        lines.insert(4 + row, r"\hline")  # past \begin, and the header between its two lines
    if table.caption:
        caption = escape(printable(table.caption))
        lines.insert(1, rf"\multicolumn{{{len(table.header)}}}{{l}}{{{caption}}} \\")
    return "\n".join([*lines, *(f"% {printable(note)}" for note in table.notes)]) + "\n"


def _lay_out(table: Table, style: str, escape: Callable[[str], str], bold: str) -> str:
    rows = [table.header, *table.rows]
    if table.reasons:
        reasons = ["problem", *(table.reasons.get(at, "") for at in range(len(table.rows)))]
        rows = [[*row, reason] for row, reason in zip(rows, reasons, strict=True)]
    header, *body = ([escape(printable(cell)) for cell in row] for row in rows)
    for at, column in table.bold:
        body[at][column] = bold % body[at][column]
    return _tabulate(table, header, body, style)


def _tabulate(table: Table, header: list[str], rows: list[list[str]], style: str) -> str:
    sides = ["right" if at in table.numbers else "left" for at in range(len(header))]
    return tabulate(rows, header, style, disable_numparse=True, colalign=sides)
