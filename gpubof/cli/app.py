"""The Hydra application: one run, or a sweep of them."""

import logging
import os
import sys
import tempfile
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from gpubof.cli.main import SUBCOMMANDS
from gpubof.cli.messages import ending_on_mistakes, print_any_name
from gpubof.cli.overrides import is_sweep, quote_paths
from gpubof.cli.settings import CONFIG_FOLDER, build_job, checked_settings
from gpubof.cli.sweeps import ending_with_table, recording_failure
from gpubof.core.errors import UserError
from gpubof.experiment.results import summary

log = logging.getLogger("gpubof")


def run_job(config: DictConfig) -> None:
    print_any_name()  # a launcher may have started a new process
    hydra_config = HydraConfig.get()
    folder = Path(hydra_config.runtime.output_dir)
    if hydra_config.mode == RunMode.MULTIRUN:
        with recording_failure(config, folder):
            _run(config, folder, Path(hydra_config.runtime.cwd, hydra_config.sweep.dir))
    else:
        with ending_on_mistakes():  # before Hydra adds a line of its own
            _run(config, folder, sweep=None)


def _run(config: DictConfig, folder: Path, sweep: Path | None) -> None:
    settings = checked_settings(config, HydraConfig.get().overrides.task)  # before torch loads

    from gpubof.cli.placement import placed
    from gpubof.cli.progress import progress
    from gpubof.experiment.run import run
    from gpubof.runtime.context import no_progress

    job = build_job(settings)
    with placed(job.model, HydraConfig.get().launcher, sweep):
        result = run(job, folder, no_progress if _rank() else progress, resume=sweep is not None)
    if result:
        for line in summary(result, folder).splitlines():
            log.info("%s", line)


def _rank() -> int:
    return int(os.environ.get("RANK", 0)) if "WORLD_SIZE" in os.environ else 0


def main(arguments: list[str]) -> int:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach our own handler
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
    sys.argv = ["gpubof", *quote_paths(arguments)]
    hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(run_job)()
