"""A table of one rate, with some settings down its side and others across its top."""

from collections.abc import Sequence

from gpubof.core.errors import UserError
from gpubof.report.additions import Section
from gpubof.report.choosing import key_named
from gpubof.report.formats import Table
from gpubof.report.runs import RATES
from gpubof.report.settings import FOLDED, determines
from gpubof.report.significance import Comparison
from gpubof.report.sweep import GROUPING, Row, Sweep, deviation
from gpubof.report.table import SPREAD, heading

_LEVEL = 0.05
_Place = tuple[str, ...]


def pivot_section(
    sweep: Sweep, rows: Sequence[str], columns: Sequence[str], comparisons: Sequence[Comparison]
) -> Section:
    """A cell is one row of the results, since unlike runs are never averaged."""
    down, across = _axes(sweep, rows, columns)
    cells: dict[tuple[_Place, _Place], Row] = {}
    for row in (row for group in sweep.scored_groups for row in group.rows):
        place = (
            tuple(row.names.get(k, "") for k in down),
            tuple(row.names.get(k, "") for k in across),
        )
        if (other := cells.setdefault(place, row)) is not row:
            keys = [k for k in (*sweep.shown, "inputs") if row.names.get(k) != other.names.get(k)]
            raise UserError(
                f"rows {other.number} and {row.number} would share a cell, but differ in "
                f"{', '.join(keys)}: add that to --rows or --columns, or choose a value, as in "
                f"--where {keys[0]}={row.names.get(keys[0]) or other.names[keys[0]]}"
            )
    sides = list(dict.fromkeys(side for side, _ in cells))
    tops = {top: sweep.label(row, across) or "other" for (_, top), row in cells.items()}
    metrics = list(dict.fromkeys(row.metric for row in cells.values()))
    if not across:
        tops = {(): heading(sweep, metrics[0]) if len(metrics) == 1 else "%"}
    differing = {c.row.number: c for c in comparisons if c.p is not None and c.p < _LEVEL}
    # Whether whole sets of labels are right says too little about a mean average precision.
    differing = {
        number: c
        for number, c in differing.items()
        if c.row.metric != "mean_average_precision" or c.rate == c.row.metric
    }
    winners = {row.number for group in sweep.scored_groups for row in group.winners()}

    body, bold, records = [], set(), []
    for at, side in enumerate(sides):
        body.append([*side])
        records.append(dict[str, object](zip(down, side, strict=True)))
        for top, name in tops.items():
            if not (cell := cells.get((side, top))):
                body[-1].append("–")
                continue
            bold |= {(at, len(body[-1]))} if cell.number in winners else set()
            unlike = " mAP" * (len(metrics) > 1 and cell.metric == "mean_average_precision")
            body[-1].append(cell.printed() + unlike + " †" * (cell.number in differing))
            spread = deviation(cell.percentages())
            column = " ".join([*[name] * bool(across), cell.runs[0].scored, cell.metric])
            records[-1][column] = cell.score() / 100
            records[-1][f"{column}_sd"] = spread and spread / 100
            records[-1] |= {f"{column} caution": cell.caution} if cell.caution else {}

    parts = " or ".join(dict.fromkeys(group.part.images for group in sweep.scored_groups))
    notes = [f"{group.data}: {group.sizes}." for group in sweep.scored_groups]
    notes += [SPREAD] * any(len(row.runs) > 1 for row in cells.values())
    if tests := dict.fromkeys(f"{c.test} of {RATES[c.rate]}" for c in differing.values()):
        notes.append(f"† Differs from its baseline with p < {_LEVEL} ({'; '.join(tests)}).")
    grouping = [at for at, key in enumerate(down) if key in GROUPING]
    table = Table(
        [*down, *tops.values()],
        body,
        range(len(down), len(down) + len(tops)),
        [*notes, *sweep.notes],
        bold=bold,
        rules={
            at
            for at in range(1, len(sides))
            if grouping[:1] == [0] and any(sides[at][k] != sides[at - 1][k] for k in grouping)
        },
        caption=f"{' or '.join(map(RATES.__getitem__, metrics)).capitalize()} (%) on the {parts}",
    )
    return Section("pivot", "Chosen table", "The chosen table", table, records)


def _axes(sweep: Sweep, rows: Sequence[str], columns: Sequence[str]) -> list[list[str]]:
    """The side that is not given takes all the other keys that vary."""
    axes = []
    for option, texts in (("--rows", rows), ("--columns", columns)):
        names = [name.strip() for text in texts for name in text.split(",")]
        axes.append(list(dict.fromkeys(key_named(sweep, option, name) for name in names)))
        if folded := {*axes[-1]} & {*FOLDED}:
            raise UserError(
                f"{option} {min(folded)}: a cell is the mean over its seeds and repeats. "
                "runs.csv has each run"
            )
    chosen = [*axes[0], *axes[1]]
    if both := {*axes[0]} & {*axes[1]}:
        raise UserError(f"{min(both)} is in both --rows and --columns: it can be in only one")
    if not (rows and columns):
        table = [row.names for row in sweep.rows]
        keys = dict.fromkeys([*sweep.shown, *sweep.within])
        axes[bool(rows)] = [key for key in keys if not determines(chosen, key, table)]
    # The reader must see which data set and which part a figure is for.
    unseen = [key for key in GROUPING if key in sweep.shown and key not in (*axes[0], *axes[1])]
    return [[*unseen, *axes[0]], axes[1]]
