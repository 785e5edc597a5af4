"""Which files of a folder are a run's or a report's, and which folders hold jobs."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpubof.experiment.results import FAILURE, MODEL, PREDICTIONS, RESULT, SPLIT, find_result
from gpubof.runtime.outputs import EARLIER, OutputFolder, is_marked, written_in

RUN, REPORT, LOG, DEMO = "run", "report", "log", "demo"  # the kinds of our files
PAGE, PLOTS, SWEEP_SETTINGS, LOG_NAME = "report.html", "plots", "multirun.yaml", "gpubof.log"
JOB_SETTINGS = (".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml")
_LOG_LINE = re.compile(r"\[\d{4}-[\d :,-]+\]\[[\w.]+\]\[[A-Z]+\] - |\Z")


def output_folder(path: Path) -> OutputFolder:
    """The folder of a run or a report, which may have been written by any release."""
    return OutputFolder(path, _recognise)


def _recognise(folder: Path, listed: set[str]) -> dict[str, str]:
    """Files that are known as ours by their contents, since releases before 0.3.0 kept no list."""
    results = {name: find_result(folder, name) for name in (RESULT, FAILURE)}
    found = {name: RUN for name, result in results.items() if result or name in listed}
    if _LOG_LINE.match(_text(folder / LOG_NAME, 200)):
        found[LOG_NAME] = LOG
    if not listed:
        if ours := is_our_hydra_file(folder / ".hydra/hydra.yaml"):
            found |= dict.fromkeys(JOB_SETTINGS, RUN)
        others = MODEL, PREDICTIONS, SPLIT
        lost_its_result = ours and all((folder / name).exists() for name in others)
        if lost_its_result or results[RESULT].get("status") == "ok":
            found |= dict.fromkeys(others, RUN)
        if (ours or results[RESULT]) and (folder / "demo/bars_above/00.png").exists():
            found[DEMO] = DEMO
        found |= dict.fromkeys(_files_of_page(_text(folder / PAGE)), REPORT)
    return {name: kind for name, kind in found.items() if (folder / name).exists()}


def _files_of_page(page: str) -> Iterator[str]:
    if "· gpubof report</title>" in page:
        yield from (PAGE, "runs.csv")
        yield from re.findall(r"<code>(mistakes\w*\.csv)</code>", page)
        for table in re.findall(r'<table id="(\w+)">', page):
            yield from (f"{table}.{suffix}" for suffix in ("csv", "md", "tex"))
        for plot in re.findall(r"<code>(plots/\w+)\.pdf</code>", page):
            yield from (f"{plot}.png", f"{plot}.pdf")


def is_our_hydra_file(path: Path) -> bool:
    """Whether Hydra wrote its settings there for gpubof, and not for another application."""
    return bool(re.search(r"_target_: gpubof\.cli\.\w+\.SweepStart", _text(path)))


def _text(path: Path, most: int = -1) -> str:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(most)
    return ""


def jobs_under(folder: Path) -> list[Path]:
    """The folders of the jobs below this one, finished or not, but none that was set aside."""
    # A single run may lie in a folder as large as a user's home, which is not searched.
    deep = os.path.exists(folder / SWEEP_SETTINGS) or not os.path.exists(folder / RESULT)
    jobs = []
    for inner in subfolders(folder):
        if is_job(inner):
            jobs.append(inner)
        elif deep and not inner.is_symlink():  # a name made from data.root has slashes
            jobs += jobs_under(inner)
    return jobs


def is_job(folder: Path) -> bool:
    """Whether a run has finished or begun in this folder."""
    return os.path.exists(folder / RESULT) or os.path.exists(folder / ".hydra")


def subfolders(folder: Path) -> list[Path]:
    """Those that might hold jobs: not hidden, and no part of a run or report in `folder` itself."""
    own = {PLOTS, EARLIER, *written_in(folder)} if is_marked(folder) else {PLOTS}
    inner = (folder / name for name in sorted(next(os.walk(folder), ("", [], []))[1]))
    return [path for path in inner if is_job(path) or not (path.name[0] == "." or path.name in own)]
