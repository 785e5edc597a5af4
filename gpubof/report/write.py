"""All the files of a report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from gpubof.experiment.folders import PAGE, PLOTS
from gpubof.report import plots
from gpubof.report.additions import NO_ADDITIONS, Additions
from gpubof.report.confusion import Confusion, class_rates
from gpubof.report.figures import drawing, save
from gpubof.report.formats import as_latex, as_markdown
from gpubof.report.page import render_page
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, results_table, run_records
from gpubof.runtime.files import replacing, write_csv, write_text


def write_report(sweep: Sweep, folder: Path, additions: Additions = NO_ADDITIONS) -> None:
    """Write the page, the tables and the plots of a sweep into a folder."""
    best = sweep.best.runs if sweep.rows else []
    rates, confusion = class_rates(best), Confusion.of(best)
    tables = {"results": results_table(sweep, additions)}
    records = {"results": results_records(sweep, additions), "runs": run_records(sweep)}
    figures = _figures(sweep, rates, confusion)
    for section in additions.sections:
        tables[section.name], records[section.name] = section.table, section.records
        figures[section.plot] = section.draw

    (folder / PLOTS).mkdir(parents=True, exist_ok=True)
    for name, rows in records.items():
        _write_records(folder / f"{name}.csv", rows)
    for name, table in tables.items():
        write_text(folder / f"{name}.md", as_markdown(table))
        write_text(folder / f"{name}.tex", as_latex(table))
    pictures = {name: folder / PLOTS / f"{name}.png" for name in figures}
    with drawing():
        for name, draw in figures.items():
            save(draw(), pictures[name], pictures[name].with_suffix(".pdf"))
    page = render_page(sweep, tables, additions.sections, pictures, rates, confusion)
    write_text(folder / PAGE, page)


def _figures(
    sweep: Sweep, rates: dict[str, float], confusion: Confusion
) -> dict[str, Callable[[], Figure]]:
    """How to draw each plot that the sweep has figures for."""
    figures: dict[str, Callable[[], Figure]] = {}
    if sweep.rows:
        figures["accuracy_time"] = partial(plots.accuracy_against_time, sweep)
        figures["stage_times"] = partial(plots.stage_times, sweep)
    if rates:
        figures["per_class"] = partial(plots.per_class_rates, rates)
    if confusion.counts:
        figures["confusion"] = partial(plots.confusion_matrix, confusion)
    return figures


def _write_records(path: Path, records: list[dict[str, object]]) -> None:
    def cell(value: object) -> object:
        return "" if value is None else round(value, 6) if isinstance(value, float) else value

    header = list(dict.fromkeys(name for record in records for name in record))
    with replacing(path) as draft:
        write_csv(draft, header, ([cell(record.get(n)) for n in header] for record in records))
