"""All the files of a report."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from gpubof.report import plots
from gpubof.report.confusion import Confusion, class_rates
from gpubof.report.figures import drawing, save
from gpubof.report.formats import as_latex, as_markdown
from gpubof.report.page import render_page
from gpubof.report.runs import PLOTS
from gpubof.report.speedup import Line, study, study_records, study_table
from gpubof.report.sweep import Sweep
from gpubof.report.table import results_records, results_table, run_records
from gpubof.runtime.files import replacing, write_csv, write_text

PAGE = "report.html"
_PLOT_NAMES = ("speedup", "accuracy_time", "stage_times", "per_class", "confusion")


def write_report(sweep: Sweep, folder: Path) -> None:
    (folder / PLOTS).mkdir(parents=True, exist_ok=True)
    tables, lines = {"results": results_table(sweep)}, study(sweep)
    _write_records(folder / "results.csv", results_records(sweep))
    _write_records(folder / "runs.csv", run_records(sweep))
    if lines:
        tables["study"] = study_table(lines, sweep.machines)
        _write_records(folder / "study.csv", study_records(lines))
    for name, table in tables.items():
        write_text(folder / f"{name}.md", as_markdown(table))
        write_text(folder / f"{name}.tex", as_latex(table))

    best = sweep.best.runs if sweep.rows else []
    rates, confusion, pictures = class_rates(best), Confusion.of(best), {}
    with drawing():
        for name, figure in _figures(sweep, lines, rates, confusion):
            pictures[name] = folder / PLOTS / f"{name}.png"
            save(figure, pictures[name], pictures[name].with_suffix(".pdf"))
    for name in set(_PLOT_NAMES) - set(pictures):  # an earlier report's
        for suffix in ("png", "pdf"):
            (folder / PLOTS / f"{name}.{suffix}").unlink(missing_ok=True)
    write_text(folder / PAGE, render_page(sweep, tables, pictures, rates, confusion))


def _figures(
    sweep: Sweep, lines: list[Line], rates: dict[str, float], confusion: Confusion
) -> Iterator[tuple[str, Figure]]:
    if lines:
        yield "speedup", plots.study_plot(lines)
    if sweep.rows:
        yield "accuracy_time", plots.accuracy_against_time(sweep)
        yield "stage_times", plots.stage_times(sweep)
    if rates:
        yield "per_class", plots.per_class_rates(rates)
    if confusion.counts:
        yield "confusion", plots.confusion_matrix(confusion)


def _write_records(path: Path, records: list[dict[str, object]]) -> None:
    def cell(value: object) -> object:
        return "" if value is None else round(value, 6) if isinstance(value, float) else value

    header = list(dict.fromkeys(name for record in records for name in record))
    with replacing(path) as draft:
        write_csv(draft, header, ([cell(record.get(n)) for n in header] for record in records))
