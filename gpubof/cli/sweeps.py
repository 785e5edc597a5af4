"""What a sweep adds to its jobs: their folders' names, their failures and the closing table."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from gpubof.cli.composition import composing
from gpubof.cli.help import all_keys
from gpubof.cli.messages import ending_on_mistakes, explain
from gpubof.cli.optimisers import is_optimiser, prepare_optimiser
from gpubof.cli.settings import Settings, resolve
from gpubof.core.errors import UserError
from gpubof.experiment.folders import JOB_SETTINGS, SWEEP_SETTINGS, is_our_hydra_file, jobs_under
from gpubof.experiment.results import read_result
from gpubof.experiment.run_folder import RunFolder
from gpubof.experiment.settings import settings_id
from gpubof.runtime.outputs import in_the_way

log = logging.getLogger("gpubof")


class JobFailed(UserError):
    """A job of a sweep failed, and has said why. Hydra raises this again after the last job."""


class SweepStart(Callback):
    """Checks the sweep and notes its folder. Hydra skips its last callback if a job has failed."""

    folder: Path | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepStart.folder = Path(config.hydra.sweep.dir).absolute()
        file = SweepStart.folder / SWEEP_SETTINGS  # which Hydra is about to write
        with ending_on_mistakes():  # Hydra would turn an exception into a warning, and go on
            if file.exists() and file.stat().st_size and not is_our_hydra_file(file):
                raise in_the_way(file)
            if is_optimiser(config.hydra.sweeper):
                prepare_optimiser(config)

    def __reduce__(self) -> tuple[Any, ...]:
        """A launcher's worker unpickles this before it reads any settings file."""
        return _start_in_worker, ()


_FOR_A_WORKERS_LIFE = ExitStack()


@cache
def _start_in_worker() -> SweepStart:
    _FOR_A_WORKERS_LIFE.enter_context(composing())
    return SweepStart()


def as_written(config: DictConfig) -> Settings:
    """The settings, even of a job that will fail because they cannot be resolved."""
    with suppress(Exception):
        return resolve(config)
    written: Any = OmegaConf.to_container(config)
    return {key: value for key, value in written.items() if key not in ("hydra", "rows")}


def job_name(*, _root_: DictConfig) -> str:
    """A job's folder within its sweep's: where its settings ran before, or else a new name."""
    settings, hydra = as_written(_root_), _root_.hydra
    sweep, identity = Path(hydra.runtime.cwd, hydra.sweep.dir), settings_id(settings)
    if (started := start_of(sweep)) and identity in (known := jobs_by_settings(sweep, started)):
        return known[identity]
    words = [settings.get("row"), f"seed{settings.get('seed')}", identity[:12]]
    return re.sub(r"[^\w.-]", "_", "-".join(str(word)[:40] for word in words if word))


def start_of(sweep: Path) -> int | None:
    """A number that is new each time that a sweep starts, and the same in all its workers."""
    with suppress(FileNotFoundError):
        return (sweep / SWEEP_SETTINGS).stat().st_mtime_ns
    return None


@lru_cache(maxsize=1)
def jobs_by_settings(sweep: Path, started: int) -> dict[str, str]:
    """Each job's folder by its `settings_id`.

    They are read once for each start of a sweep, so that the cost does not grow with its square.
    """
    found: dict[str, str] = {}
    for job in jobs_under(sweep):
        name = job.relative_to(sweep).as_posix()
        try:
            result = read_result(job)
            if result["status"] == "ok" or settings_id(result["config"]) not in found:
                found[settings_id(result["config"])] = name
        except (OSError, UserError):  # unfinished, so only Hydra's file has its settings
            with suppress(Exception):
                config: Any = OmegaConf.load(job / JOB_SETTINGS[0])
                found.setdefault(settings_id(as_written(config)), name)
    return found


def job_slots() -> int:
    """How many jobs the parallel launcher runs at once: one a GPU, or else one a core."""
    from gpubof.runtime.gpus import usable_gpus
    from gpubof.runtime.threads import allowed_cores

    return len(usable_gpus()) or allowed_cores()


@contextmanager
def sweep_resolvers() -> Iterator[None]:
    """Let the settings call these functions. Launchers pass them on to their workers."""
    resolvers: dict[str, Any] = {"job_name": job_name, "job_slots": job_slots, "all_keys": all_keys}
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
    try:
        yield
    finally:
        for name in resolvers:
            OmegaConf.clear_resolver(name)


@contextmanager
def recording_failure(config: DictConfig, folder: RunFolder) -> Iterator[None]:
    """Around one job, so that the sweep's table can give its reason."""
    try:
        yield
    except Exception as error:
        explained = explain(error)
        reason = explained or repr(error)
        try:
            with folder.held():
                log.error("failed: %s", reason, exc_info=explained is None)
                folder.record_failure(as_written(config), reason)
        except (UserError, OSError):  # the folder is what failed, so not even its log is written
            print(f"failed: {reason}", file=sys.stderr)
        raise JobFailed(f"not every job finished. The first to fail: {reason}") from None


@contextmanager
def ending_with_table() -> Iterator[None]:
    """Around Hydra. If it ran a sweep, its table is printed, even if some jobs failed."""
    SweepStart.folder = None
    try:
        yield
    except JobFailed:
        _print_table()
        raise
    except OSError as error:
        if error.errno and SweepStart.folder:  # a full disk's error names no file
            error.filename = error.filename or str(SweepStart.folder)
        raise
    _print_table()


def _print_table() -> None:
    if (folder := SweepStart.folder) and jobs_under(folder):
        from gpubof.report.sweep import Sweep  # here, since a single run prints no table
        from gpubof.report.table import terminal_text
        from gpubof.studies import additions_to

        sweep = Sweep.read(folder)
        table = terminal_text(sweep, additions_to(sweep))
        print(f"\n{table}\n\nFor plots and a page: gpubof report {folder}")
