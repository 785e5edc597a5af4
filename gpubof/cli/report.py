"""`gpubof report DIR`"""

import argparse
import sys
from pathlib import Path

from gpubof.cli.messages import print_any_name
from gpubof.core.errors import UserError
from gpubof.experiment.results import RECALLS

_LISTS = {
    "--where": ("KEY=VALUE", "report only on these runs"),
    "--rows": ("KEYS", "the settings down the side of a table of your own, with commas"),
    "--columns": ("KEYS", "the settings across its top, such as data or vocabulary.size"),
    "--baseline": (
        "KEY=VALUE",
        "test each row against this; a recipe's name or a row's number do too",
    ),
    "--against": ("KEYS", "plot accuracy against these (the table's swept numbers)"),
}


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)

    from gpubof.experiment.folders import PAGE
    from gpubof.report.choosing import narrowed
    from gpubof.report.curves import swept_numbers
    from gpubof.report.pivot import pivot_section
    from gpubof.report.significance import compare, significance_section
    from gpubof.report.sweep import Sweep
    from gpubof.report.table import terminal_text
    from gpubof.report.write import write_report
    from gpubof.studies import additions_to

    sweep = Sweep.read(Path(options.folder).expanduser(), options.metric)
    if options.where:
        sweep = narrowed(sweep, options.where, options.metric)
    for option in ("--rows", "--columns", "--baseline", "--against"):
        if getattr(options, option[2:]) and not sweep.scored_groups:
            raise UserError(f"{option} needs scores, but no finished run scored any image")
    additions, against = additions_to(sweep), swept_numbers(sweep, options.against)
    sections = [*additions.sections]
    if comparisons := compare(sweep, options.baseline) if options.baseline else []:
        sections.append(significance_section(sweep, comparisons))
    if options.rows or options.columns:
        sections.insert(0, pivot_section(sweep, options.rows, options.columns, comparisons))
    additions = additions._replace(sections=sections)

    output = Path(options.output or options.folder).expanduser()
    print_any_name("replace")  # one mark a letter keeps the columns straight
    print(terminal_text(sweep, additions), flush=True)
    if moved := write_report(sweep, output, additions, against):
        print(f"moved the earlier report to {moved}", file=sys.stderr)
    print(f"wrote {output / PAGE}, and its tables and plots beside it", file=sys.stderr)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gpubof report",
        description="Print the table of a run or a sweep, and write report.html, results.csv, "
        "Markdown and LaTeX tables, and plots.",
        epilog="A key is a setting, such as classifier.C, or data, experiment or scored.",
    )
    parser.add_argument("folder", metavar="DIR", help="the output folder of a run or a sweep")
    parser.add_argument("-o", "--output", metavar="OUT", help="the folder to write into (DIR)")
    for option, (metavar, text) in _LISTS.items():
        parser.add_argument(option, metavar=metavar, action="append", default=[], help=text)
    parser.add_argument(
        "--metric",
        choices=["mean_class_accuracy", "accuracy", "mean_average_precision", *RECALLS],
        default="mean_class_accuracy",
        help="what is ranked, tested and plotted (mean_class_accuracy, or mean average precision "
        "in retrieval and where images have several labels)",
    )
    return parser
