"""All the files of a report."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpubof.experiment.folders import PAGE, PLOTS, REPORT, output_folder
from gpubof.report import plots
from gpubof.report.additions import NO_ADDITIONS, Additions, Plot
from gpubof.report.classes import Detail, class_records, class_table, details_of, mistake_records
from gpubof.report.figures import drawing, save
from gpubof.report.formats import as_latex, as_markdown
from gpubof.report.page import render_page
from gpubof.report.queries import Queries, queries_of, query_records
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, results_table, run_records
from gpubof.runtime.files import write_csv, write_text


def write_report(
    sweep: Sweep, folder: Path, additions: Additions = NO_ADDITIONS, against: Sequence[str] = ()
) -> Path | None:
    """Write the page, the tables and the plots of a sweep into a folder.

    Accuracy is plotted against each key of `against`. An earlier report in the folder is replaced.
    One from before 0.3.0 may hold a user's edits unnoticed, so it is moved, and its new place is
    returned.
    """
    details, curves = details_of(sweep), [_curve(sweep, key) for key in against]
    tables = {"results": results_table(sweep, additions)}
    records = {"results": results_records(sweep, additions), "runs": run_records(sweep)}
    for section in additions.sections:
        tables[section.name], records[section.name] = section.table, section.records
    for detail in (detail for detail in details if detail.confusion.classes):
        tables[f"classes{detail.suffix}"] = class_table(detail)
        records[f"classes{detail.suffix}"] = class_records(detail)
        if mistakes := mistake_records(detail):
            records[f"mistakes{detail.suffix}"] = mistakes
    searches = queries_of(sweep)
    records |= {f"queries{one.suffix}": query_records(one) for one in searches if one.answered}
    added = [section.plot for section in additions.sections if section.plot]
    usual = _usual_plots(sweep, details, searches)
    figures = {plot.name: plot for plot in (*added, *curves, *usual)}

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
        pictures = {plot: drafts / PLOTS / f"{name}.png" for name, plot in figures.items()}
        with drawing():
            for plot, picture in pictures.items():
                save(plot.draw(), picture, picture.with_suffix(".pdf"))
        texts[PAGE] = render_page(
            sweep, tables, additions.sections, pictures, curves, details, searches
        )
        for name, text in texts.items():
            write_text(drafts / name, text)
        for name, rows in records.items():
            _write_records(drafts / f"{name}.csv", rows)
        earlier = output.files(REPORT)
        moved = None if all(map(output.is_verified, earlier)) else output.set_aside(earlier)
        output.remove(set(earlier) - set(names))
        output.publish(names, REPORT)
    return moved


def _curve(sweep: Sweep, key: str) -> Plot:
    name = re.sub(r"\W", "_", f"accuracy_by_{key}", flags=re.ASCII)
    caption = f"Accuracy against {key}. Bars are standard deviations."
    return Plot(name, caption, partial(plots.accuracy_against_setting, sweep, key))


def _usual_plots(sweep: Sweep, details: list[Detail], searches: list[Queries]) -> Iterator[Plot]:
    """Each plot that the sweep has figures for."""
    if sweep.scored_groups:
        caption = "Accuracy against time. Numbers are rows; bars are standard deviations."
        yield Plot("accuracy_time", caption, partial(plots.accuracy_against_time, sweep))
    if sweep.rows:
        caption = "Each stage's share of a run's wall time."
        yield Plot("stage_times", caption, partial(plots.stage_times, sweep))
    for one in (one for one in searches if one.answered):
        caption = "The share of queries that have a right answer among their first k results."
        yield Plot(f"recall{one.suffix}", caption, partial(plots.recall_against_rank, one))
    for detail in details:
        if detail.rates:
            caption = "The classes from the easiest to the hardest."
            yield Plot(f"per_class{detail.suffix}", caption, partial(plots.per_class_rates, detail))
        if detail.confusion.counts and not detail.multi_label:
            caption = "What each class was taken for."
            yield Plot(
                f"confusion{detail.suffix}", caption, partial(plots.confusion_matrix, detail)
            )


def _write_records(path: Path, records: list[dict[str, object]]) -> None:
    def cell(value: object) -> object:
        return "" if value is None else round(value, 6) if isinstance(value, float) else value

    header = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, header, ([cell(record.get(n)) for n in header] for record in records))
