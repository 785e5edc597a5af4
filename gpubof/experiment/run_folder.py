"""One job's folder: its files, and what becomes of an earlier job's."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpubof.experiment import results
from gpubof.experiment.folders import DEMO, LOG, REPORT, RUN, output_folder
from gpubof.experiment.results import FAILURE, MODEL, PREDICTIONS, RESULT, SPLIT, Result
from gpubof.experiment.settings import settings_id
from gpubof.runtime.files import naming, write_text

log = logging.getLogger("gpubof")
# The result is put in place last, so that a folder with a result has the other files too.
FILES = (MODEL, PREDICTIONS, SPLIT, RESULT)


class RunFolder:
    """Where a job writes. All methods but `held` and `when_finished` are for use inside `held`.

    Parameters
    ----------
    path : Path
        The folder.
    log_name : str
        The file to which the job's log is appended.
    records : mapping of str to str
        The names and texts of further files that describe the job, such as Hydra's.
    in_sweep : bool
        A sweep's job waits for a folder that is in use, and is not repeated once finished.
    """

    def __init__(
        self, path: Path, log_name: str, records: Mapping[str, str], in_sweep: bool
    ) -> None:
        self.path, self.in_sweep = path, in_sweep
        self._log_name, self._records = log_name, records
        self._output = output_folder(path)
        self._earlier_log_bytes = 0
        self._listeners: list[Callable[[bool], None]] = []

    @contextmanager
    def when_finished(self, listener: Callable[[bool], None]) -> Iterator[None]:
        """Call `listener(is_new)` once the job's files are published or kept, and still held."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    @contextmanager
    def held(self, draws_demo: bool = False) -> Iterator[None]:
        """Keep other jobs out of the folder, and stop if someone else's file is in the way."""
        growing = {self._log_name: LOG} | ({DEMO: DEMO} if draws_demo else {})
        # A sweep's job may turn out to be finished, and then it needs none of its files' names.
        needed = [*growing] if self.in_sweep else [*growing, *FILES, *self._records]
        with self._output.held(needed, wait=self.in_sweep):
            for name, kind in growing.items():
                self._output.reserve(name, kind)
            log_file = self.path / self._log_name
            self._earlier_log_bytes = log_file.stat().st_size if log_file.exists() else 0
            if self._records and not self._has_earlier_job():
                self._publish_texts(self._records)
            yield

    def finished(self, config: dict[str, Any]) -> Result:
        """The folder's result, if it has these settings and all its files, or else nothing."""
        result = results.find_result(self.path)
        same = result.get("status") == "ok" and settings_id(result["config"]) == settings_id(config)
        return result if same and all((self.path / name).exists() for name in FILES) else {}

    def keep(self, result: Result, origin: results.Origin) -> None:
        """Leave a finished job as it is, noting that it stands for today's pictures and code."""
        self._output.remove([FAILURE])
        results.confirm(self.path, result, origin)
        for listener in self._listeners:
            listener(False)

    def require_free(self) -> None:
        """Stop before the work if its files could not be put in place."""
        self._output.require_free([*FILES, *self._records])

    def publish(self, write: Callable[[Path], None], repeats_earlier: bool) -> None:
        """Put the files that `write` drafts in place, after setting another job's aside."""
        output = self._output
        with output.drafting() as drafts:
            write(drafts)
            _write_texts(drafts, self._records)
            self.require_free()
            output.remove([FAILURE] if self._has_earlier_job() else [FAILURE, RESULT])
            another_job = self._has_earlier_job() and not repeats_earlier
            if another_job or not all(map(output.is_verified, FILES)):
                self._set_aside()
            output.publish([*self._records, *FILES], RUN)
        for listener in self._listeners:
            listener(True)

    def record_failure(self, config: dict[str, Any], reason: str) -> None:
        """An earlier job's files stay, and the failure is recorded beside them."""
        text = results.as_json({"status": "failed", "error": reason, "config": config})
        self._publish_texts({FAILURE if self._has_earlier_job() else RESULT: text})

    def _has_earlier_job(self) -> bool:
        """A result that cannot be read counts, since it may be a newer release's."""
        failed = results.find_result(self.path).get("status") == "failed"
        return (self.path / RESULT).exists() and not failed

    def _publish_texts(self, texts: Mapping[str, str]) -> None:
        with self._output.drafting() as drafts:
            _write_texts(drafts, texts)
            self._output.publish([*texts], RUN)

    def _set_aside(self) -> None:
        names = sorted(self._output.files(RUN, REPORT), key=lambda name: name == RESULT)
        place = self._output.set_aside(names)
        if cut := self._earlier_log_bytes:  # the log is open, so its earlier lines are copied
            log_file = self.path / self._log_name
            with naming(log_file):
                text = log_file.read_bytes()
                (place / self._log_name).write_bytes(text[:cut])
                log_file.write_bytes(text[cut:])
        log.info("moved the earlier job's files to %s", place)


def _write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_text(folder / name, text)
