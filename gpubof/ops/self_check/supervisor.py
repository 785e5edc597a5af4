"""Running checks in another process, and telling what became of it."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from gpubof.ops.self_check.check import Verdict
from gpubof.runtime.processes import start_module

STEP_SECONDS = 90  # for one call of a kernel, its compiling included
START_SECONDS = 600  # importing torch can take minutes on a cluster's file system
_STEPS_AN_OPERATION = 10  # the worker stops itself long before; this is for one that cannot
_FROM_OUTSIDE = ("SIGINT", "SIGTERM", "SIGKILL", "SIGHUP")


def run_checks(device: torch.device, names: Sequence[str]) -> dict[str, Verdict]:
    """One verdict for each operation. After one ends its process, a new process takes the rest."""
    found: dict[str, Verdict] = {}
    while waiting := [name for name in names if name not in found]:
        with tempfile.TemporaryDirectory(prefix="gpubof-") as folder:
            report, log = Path(folder, "verdicts"), Path(folder, "log")
            report.touch()
            status = _run_worker([report, device, STEP_SECONDS, *waiting], log, len(waiting))
            # A later line replaces an earlier one, and the last is of the operation in hand.
            lines = [json.loads(line) for line in report.read_text().splitlines()]
            printed = log.read_text(errors="replace")
        if not lines:
            last_words = printed.strip().rpartition("\n")[2]
            failure = f"the check could not start ({last_words or status})"
            return found | dict.fromkeys(waiting, Verdict("unchecked", failure))
        found |= {name: Verdict(*fields) for name, fields, _ in lines}
        name, _, doing = lines[-1]
        if doing:
            found[name] = _cut_short(status, printed, doing)
    return found


def _run_worker(arguments: Sequence[object], log: Path, operations: int) -> int | None:
    """The exit status, or None if the worker had to be stopped."""
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        worker = start_module("gpubof.ops.self_check.worker", *arguments, **streams)
    try:
        return worker.wait(START_SECONDS + STEP_SECONDS * _STEPS_AN_OPERATION * operations)
    except subprocess.TimeoutExpired:
        return None
    finally:
        worker.kill()


def _cut_short(status: int | None, printed: str, doing: str) -> Verdict:
    if status is None or "Timeout (" in printed:  # as faulthandler's watchdog says
        return Verdict("hung", f"it did not finish {doing} within {STEP_SECONDS} s")
    ending = signal.Signals(-status).name if status < 0 else f"status {status}"
    if ending in _FROM_OUTSIDE:
        return Verdict("unchecked", f"the check was stopped from outside, by {ending}")
    return Verdict("crashed", f"it ended its process with {ending} on {doing}")
