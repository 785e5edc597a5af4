"""Composing each job's settings once. Hydra does it twice, which is most of a repeated job."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl as Loader
from hydra._internal.hydra import Hydra
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig, OmegaConf

from gpubof.cli.process import replaced

_LOAD = Loader.load_sweep_config
_MOST_KEPT = 200  # jobs' settings, at about half a megabyte each
# Only Hydra's own keys, an experiment or a user's files can set `hydra.mode`.
_LEAVES_THE_MODE = re.compile(
    r"-m$|--multirun$|hydra\.(run|sweep)\.dir=|(?!hydra|experiment)[\w.]+="
)


@contextmanager
def composing_once(
    arguments: Sequence[str], planned: Callable[[DictConfig], None]
) -> Iterator[None]:
    """Around the Hydra application that has these arguments. `planned` sees a sweep's jobs."""
    checked: dict[tuple[str, ...], DictConfig] = {}

    def check_jobs(sweeper: Any, batch: Sequence[Sequence[str]]) -> None:
        for job in batch:
            config = _LOAD(sweeper.hydra_context.config_loader, sweeper.config, list(job))
            planned(config)
            if len(checked) < _MOST_KEPT:
                checked[tuple(job)] = config

    def load_job(loader: Loader, master_config: DictConfig, sweep_overrides: Any) -> DictConfig:
        if (config := checked.pop(tuple(sweep_overrides), None)) is None:
            return _LOAD(loader, master_config, sweep_overrides)
        OmegaConf.copy_cache(master_config, config)
        return config

    with ExitStack() as stack:
        stack.enter_context(replaced(Sweeper, "validate_batch_is_legal", check_jobs))
        stack.enter_context(replaced(Loader, "load_sweep_config", load_job))
        if all(map(_LEAVES_THE_MODE.match, arguments)):
            stack.enter_context(replaced(Hydra, "get_mode", lambda *given, **named: None))
        yield
