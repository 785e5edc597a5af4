"""`gpubof report DIR`"""

import argparse
import sys
from pathlib import Path

from gpubof.cli.messages import print_any_name


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof report",
        description="Print the table of a run or a sweep, and write report.html, results.csv, "
        "Markdown and LaTeX tables, and plots.",
    )
    parser.add_argument("folder", metavar="DIR", help="the output folder of a run or a sweep")
    parser.add_argument("-o", "--output", metavar="OUT", help="the folder to write into (DIR)")
    options = parser.parse_args(arguments)

    from gpubof.experiment.folders import PAGE
    from gpubof.report.sweep import Sweep
    from gpubof.report.table import terminal_text
    from gpubof.report.write import write_report
    from gpubof.studies import additions_to

    sweep = Sweep.read(Path(options.folder).expanduser())
    additions = additions_to(sweep)
    output = Path(options.output or options.folder).expanduser()
    print_any_name("replace")  # one mark a letter keeps the columns straight
    print(terminal_text(sweep, additions), flush=True)
    if moved := write_report(sweep, output, additions):
        print(f"moved the earlier report to {moved}", file=sys.stderr)
    print(f"wrote {output / PAGE}, and its tables and plots beside it", file=sys.stderr)
    return 0
