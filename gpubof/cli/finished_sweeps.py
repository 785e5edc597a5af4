"""A finished sweep that is typed again, answered without composing each job's settings.

The sweep's folder notes which jobs the command stood for. If each of them still has a valid
receipt, there is nothing to launch.
"""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from gpubof.cache.fingerprints import fingerprint, own_code
from gpubof.cli.settings import build_data
from gpubof.cli.sweeps import SweepStart, as_written, jobs_by_settings
from gpubof.experiment.folders import LOG_NAME, SWEEP_SETTINGS
from gpubof.experiment.results import read_result, summary
from gpubof.experiment.run_folder import RunFolder
from gpubof.experiment.settings import CONFIG_FOLDER, settings_id
from gpubof.runtime.files import file_digest, write_text
from gpubof.runtime.outputs import MARK

_NOTE = f"{MARK}/sweep.json"
_FOLDER = "hydra.sweep.dir="
# Any other flag or key of Hydra's, or an interpolation, could give other jobs the next time.
_PLAIN = re.compile(r"-m|--multirun|(hydra\.sweep\.dir=|hydra[./]launcher|(?!-|\W*hydra))[^$]*")
_SHIPPED_SOURCES = {"hydra", "main", "schema"}


class FinishedSweep:
    """Notes a sweep's jobs while it runs, and recognises the same command later.

    Parameters
    ----------
    typed, quoted : sequence of str
        The command's arguments, as the user and as Hydra has them.
    """

    def __init__(self, typed: Sequence[str], quoted: Sequence[str]) -> None:
        named = [text.removeprefix(_FOLDER) for text in typed if text.startswith(_FOLDER)]
        is_plain = named and all(map(_PLAIN.fullmatch, typed))
        self._folder = Path(named[-1]).expanduser().absolute() if is_plain else None
        self._arguments, self._jobs = [*quoted], list[str]()

    def add(self, config: DictConfig) -> None:
        """Note one of the sweep's jobs."""
        sources = {source.provider for source in config.hydra.runtime.config_sources}
        leaves_the_folder = ".." in str(config.hydra.runtime.choices)
        if sources != _SHIPPED_SOURCES or leaves_the_folder:  # such files may be edited unnoticed
            self._folder = None
        if self._folder:
            self._jobs.append(settings_id(as_written(config)))

    def record(self) -> None:
        """Call this once every job has finished."""
        if self._folder and self._jobs and self._folder == SweepStart.folder:
            with suppress(OSError):
                (self._folder / MARK).mkdir(exist_ok=True)
                note = {"key": self._key(self._folder), "jobs": self._jobs}
                write_text(self._folder / _NOTE, json.dumps(note))

    def report_if_unchanged(self) -> bool:
        """Print what the jobs would, unless any of them has to run."""
        if self._folder is None:
            return False
        try:
            note = json.loads((self._folder / _NOTE).read_bytes())
            if note["key"] != self._key(self._folder):
                return False
            summaries = _summaries(self._folder, note["jobs"])
        except (OSError, ValueError, LookupError, TypeError):  # a note or a job is lost or damaged
            return False
        for text in summaries:
            print(f"finished earlier, and left as it is\n{text}")
        if summaries:
            SweepStart.folder = self._folder
        return bool(summaries)

    def _key(self, folder: Path) -> str:
        """With `multirun.yaml`, which another command may have replaced since."""
        files = [folder / SWEEP_SETTINGS, *sorted(CONFIG_FOLDER.rglob("*.yaml"))]
        return fingerprint(self._arguments, own_code(), [*map(file_digest, files)])


def _summaries(sweep: Path, jobs: Sequence[str]) -> list[str]:
    """Those of all the jobs, or of none."""
    from gpubof.experiment.repeats import Repeats  # here, since it loads NumPy

    started, summaries = time.time_ns(), []
    for identity in jobs:
        path = sweep / jobs_by_settings(sweep, started)[identity]
        config, folder = read_result(path)["config"], RunFolder(path, LOG_NAME, {}, in_sweep=True)
        if not (result := Repeats(config, build_data(config), folder, started).left_as_it_is()):
            return []
        summaries.append(summary(result, path))
    return summaries
