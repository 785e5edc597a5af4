"""All the files of a report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from gpubof.experiment.folders import PAGE, PLOTS, REPORT, output_folder
from gpubof.report import plots
from gpubof.report.additions import NO_ADDITIONS, Additions
from gpubof.report.confusion import Confusion, class_rates
from gpubof.report.figures import drawing, save
from gpubof.report.formats import as_latex, as_markdown
from gpubof.report.page import render_page
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, results_table, run_records
from gpubof.runtime.files import write_csv, write_text


def write_report(sweep: Sweep, folder: Path, additions: Additions = NO_ADDITIONS) -> Path | None:
    """Write the page, the tables and the plots of a sweep into a folder.

    An earlier report there is replaced. One from before 0.3.0 may hold a user's edits unnoticed,
    so it is moved, and its new place is returned.
    """
    best = sweep.best.runs if sweep.rows else []
    rates, confusion = class_rates(best), Confusion.of(best)
    tables = {"results": results_table(sweep, additions)}
    records = {"results": results_records(sweep, additions), "runs": run_records(sweep)}
    figures = _figures(sweep, rates, confusion)
    for section in additions.sections:
        tables[section.name], records[section.name] = section.table, section.records
        figures[section.plot] = section.draw

    texts = {
        f"{name}.{suffix}": write(table)
        for name, table in tables.items()
        for suffix, write in (("md", as_markdown), ("tex", as_latex))
    }
    drawn = [f"{PLOTS}/{name}.{suffix}" for name in figures for suffix in ("png", "pdf")]
    names = [*(f"{name}.csv" for name in records), *texts, *drawn, PAGE]

    output = output_folder(folder)
    with output.held(names), output.drafting() as drafts:
        (drafts / PLOTS).mkdir()
        pictures = {name: drafts / PLOTS / f"{name}.png" for name in figures}
        with drawing():
            for name, draw in figures.items():
                save(draw(), pictures[name], pictures[name].with_suffix(".pdf"))
        texts[PAGE] = render_page(sweep, tables, additions.sections, pictures, rates, confusion)
        for name, text in texts.items():
            write_text(drafts / name, text)
        for name, rows in records.items():
            _write_records(drafts / f"{name}.csv", rows)
        earlier = output.files(REPORT)
        moved = None if all(map(output.is_verified, earlier)) else output.set_aside(earlier)
        output.remove(set(earlier) - set(names))
        output.publish(names, REPORT)
    return moved


def _figures(
    sweep: Sweep, rates: dict[str, float], confusion: Confusion
) -> dict[str, Callable[[], Figure]]:
    """How to draw each plot that the sweep has figures for."""
    figures: dict[str, Callable[[], Figure]] = {}
    if sweep.rows:
        figures["accuracy_time"] = partial(plots.accuracy_against_time, sweep)
        figures["stage_times"] = partial(plots.stage_times, sweep)
    if rates:
        figures["per_class"] = partial(plots.per_class_rates, rates, sweep.best.caution)
    if confusion.counts:
        figures["confusion"] = partial(plots.confusion_matrix, confusion, sweep.best.caution)
    return figures


def _write_records(path: Path, records: list[dict[str, object]]) -> None:
    def cell(value: object) -> object:
        return "" if value is None else round(value, 6) if isinstance(value, float) else value

    header = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, header, ([cell(record.get(n)) for n in header] for record in records))
