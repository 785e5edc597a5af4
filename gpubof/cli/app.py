"""The Hydra application: one run, or a sweep of them."""

import logging
import os
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gpubof.cli.composition import composing
from gpubof.cli.finished_sweeps import FinishedSweep
from gpubof.cli.main import SUBCOMMANDS
from gpubof.cli.messages import ending_on_mistakes, print_any_name
from gpubof.cli.optimisers import is_optimiser, require_validation
from gpubof.cli.overrides import is_sweep, quote_paths
from gpubof.cli.process import hydra_process
from gpubof.cli.settings import Settings, build_data, build_job, checked_settings, options_in_use
from gpubof.cli.shortcuts import composing_once
from gpubof.cli.sweeps import ending_with_table, recording_failure, start_of, sweep_resolvers
from gpubof.core.errors import UserError
from gpubof.experiment.folders import JOB_SETTINGS
from gpubof.experiment.results import Result, score_of, summary
from gpubof.experiment.run_folder import RunFolder
from gpubof.experiment.settings import CONFIG_FOLDER

if TYPE_CHECKING:
    from gpubof.experiment.job import Job

log = logging.getLogger("gpubof")


def run_job(config: DictConfig) -> float | None:
    """What Hydra calls for each job. It returns the job's score, for sweepers that optimise."""
    print_any_name()  # a launcher may have started a new process
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    path, log_name = Path(hydra_config.runtime.output_dir), f"{hydra_config.job.name}.log"
    folder = RunFolder(path, log_name, _hydra_files(config, hydra_config), in_sweep)
    if not in_sweep:
        with ending_on_mistakes():  # before Hydra adds a line of its own
            return _run(config, folder, sweep=None)
    with recording_failure(config, folder):
        if is_optimiser(hydra_config.sweeper):
            require_validation(config)
        return _run(config, folder, Path(hydra_config.runtime.cwd, hydra_config.sweep.dir))


def _hydra_files(config: DictConfig, hydra_config: HydraConf) -> dict[str, str]:
    """What Hydra would write into `.hydra`, before anyone had checked whose files lie there."""
    if hydra_config.output_subdir is not None:  # the user has asked Hydra to write them
        return {}
    parts = config, {"hydra": hydra_config}, hydra_config.overrides.task
    return dict(zip(JOB_SETTINGS, map(OmegaConf.to_yaml, parts), strict=True))


def _run(config: DictConfig, folder: RunFolder, sweep: Path | None) -> float | None:
    settings = checked_settings(config, HydraConfig.get().overrides.task)
    notes = _notes(settings, folder.in_sweep)

    from gpubof.cli.decoding_early import decoding_early  # these load NumPy, but not torch
    from gpubof.experiment.repeats import Repeats

    repeats = Repeats(settings, build_data(settings), folder, start_of(sweep) if sweep else None)
    if (result := repeats.earlier_result(notes)) is None:
        with repeats.watching() as data, nullcontext() if sweep else decoding_early(settings):
            result = _compute(replace(build_job(settings), data=data, notes=notes), folder, sweep)
    if result is None:
        return None
    for line in summary(result, folder.path).splitlines():
        log.info("%s", line)
    return score_of(result)


def _compute(job: "Job", folder: RunFolder, sweep: Path | None) -> Result | None:
    from gpubof.cli.placement import placed
    from gpubof.cli.progress import progress
    from gpubof.experiment.run import run
    from gpubof.runtime.progress import no_progress

    with placed(job.model, HydraConfig.get().launcher, sweep):
        return run(job, folder, no_progress if _rank() else progress)


def _notes(settings: Settings, in_sweep: bool) -> dict[str, Any]:
    """What only Hydra knows of a job. Reports name and order their rows by it."""
    hydra_config = HydraConfig.get()
    number = {"job_number": int(hydra_config.job.num)} if in_sweep else {}
    return {"choices": options_in_use(hydra_config.runtime.choices, settings), **number}


def _rank() -> int:
    return int(os.environ.get("RANK", 0)) if "WORLD_SIZE" in os.environ else 0


def main(arguments: list[str]) -> int:
    """Run the Hydra application, and return its exit status."""
    print_any_name()
    if is_sweep(arguments) and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError(
            "torchrun spreads one run. For a sweep, use hydra/launcher=parallel instead."
        )
    if arguments and arguments[0].isalpha():
        raise UserError(f"{arguments[0]} is neither KEY=VALUE nor one of {', '.join(SUBCOMMANDS)}")
    if _rank():
        with tempfile.TemporaryDirectory() as scratch:
            _launch([*arguments, f"hydra.run.dir={scratch}", "hydra.job_logging.root.level=ERROR"])
    else:
        with ending_with_table():
            _launch(arguments)
    return 0


def _launch(arguments: list[str]) -> None:
    quoted = quote_paths(arguments)
    if (sweep := FinishedSweep(arguments, quoted)).report_if_unchanged():
        return
    with hydra_process(quoted), composing(), composing_once(quoted, sweep.add), sweep_resolvers():
        hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(run_job)()
    sweep.record()
