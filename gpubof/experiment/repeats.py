"""A job that has been done before, answered without importing torch.

A sweep's job leaves its receipt in its folder. With `cache=true`, the receipt and the job's files
also become an entry of the cache. Whenever anything is in doubt, the job simply runs.
"""

import json
import logging
import os
import shutil
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from gpubof.cache.store import Store
from gpubof.core.errors import ResultWarning, UserError
from gpubof.data.sources.dataset import DataSet
from gpubof.experiment import results
from gpubof.experiment.receipts import (
    Listing,
    WatchedDataSet,
    job_key,
    named_files,
    reads_beside_pictures,
)
from gpubof.experiment.results import MODEL, RESULT, Result
from gpubof.experiment.run_folder import FILES, RunFolder
from gpubof.experiment.run_warnings import collecting_warnings
from gpubof.runtime import machine
from gpubof.runtime.files import file_digest, noting_digests, write_text
from gpubof.runtime.outputs import MARK

log = logging.getLogger("gpubof")
_RECEIPT = f"{MARK}/receipt.json"
_COPIED = [name for name in FILES if name != RESULT]
_BLOCK = 1 << 20
_found: dict[str, tuple[Listing, dict[str, str]]] = {}  # the latest listing, and its files' digests


class Repeats:
    """Recognises a job that was done before, and leaves the receipt by which the next one can.

    Parameters
    ----------
    config : dict
        The job's settings.
    data : DataSet
        Its data set.
    folder : RunFolder
        Where it writes.
    sweep_start : int, optional
        Identifies one start of a sweep, whose repeated jobs need not each read the same pictures.
    """

    def __init__(
        self,
        config: dict[str, Any],
        data: DataSet,
        folder: RunFolder,
        sweep_start: int | None = None,
    ) -> None:
        self._config, self._data, self._folder = config, data, folder
        self._sweep_start = sweep_start
        self._caches = config["cache"] is True
        self._key = None
        alone = int(os.environ.get("WORLD_SIZE", 1)) == 1  # ranks must all do the same
        if alone and (self._caches or folder.in_sweep):
            with suppress(OSError, TypeError):  # an unreadable file, or keys that are not text
                self._key = job_key(config)

    def earlier_result(self, notes: Mapping[str, Any]) -> Result | None:
        """The job's result, with its folder complete, if nothing that decides it has changed."""
        own = {(self._folder.path / name).resolve() for name in FILES}
        reads_its_own = own & {Path(n).expanduser().resolve() for n in named_files(self._config)}
        if self._key is None or reads_its_own:
            return None
        if self._folder.in_sweep and (self._folder.path / RESULT).exists():
            return self.left_as_it_is()
        started = time.perf_counter()
        if self._caches and (entry := Store().open(self._key)):
            with entry[0]:
                return self._from_cache(*entry, notes, started)
        return None

    @contextmanager
    def watching(self) -> Iterator[DataSet]:
        """Around the job, which must use the data set that this gives."""
        _found.clear()  # the job may take long, and pictures may change meanwhile
        if self._key is None:
            yield self._data
            return
        data = WatchedDataSet(**vars(self._data))

        def leave_receipt(is_new: bool) -> None:
            path = self._folder.path
            result = results.find_result(path)
            if len(data.listings) == 1 and result and not reads_beside_pictures(path / MODEL):
                receipt = data.listings[0].receipt(digests)
                self._leave_in_folder(receipt)
                if is_new and self._caches and not _fell_back(result):
                    self._leave_in_cache(receipt, result)

        with noting_digests() as digests, self._folder.when_finished(leave_receipt):
            yield data

    def left_as_it_is(self) -> Result | None:
        """The result in a sweep's folder, if its receipt still holds."""
        folder = self._folder
        try:
            receipt = json.loads((folder.path / _RECEIPT).read_bytes())
            if receipt["key"] != self._key:
                return None
            with self._held():
                result = folder.finished(self._config)
                is_same = result and receipt["result"] == file_digest(folder.path / RESULT)
                if not (is_same and self._root_if_unchanged(receipt)):
                    return None
                folder.keep(result, results.origin_of(folder.path, result))
        except (OSError, ValueError, LookupError, TypeError):  # no receipt, or a damaged one
            return None
        log.info("finished earlier, and left as it is")
        return result

    def _from_cache(
        self, file: BinaryIO, note: dict[str, Any], notes: Mapping[str, Any], started: float
    ) -> Result | None:
        folder, receipt, stored = self._folder, note["receipt"], note["result"]
        with self._held():
            if folder.in_sweep and (folder.path / RESULT).exists():  # from a job that we waited for
                return None
            if not (root := self._root_if_unchanged(receipt)):
                return None
            log.info("done before, so its files are taken from the cache")
            with collecting_warnings():
                for message in stored["warnings"]:
                    warnings.warn(message, ResultWarning, stacklevel=2)
            result = _as_cached(stored, root, notes, time.perf_counter() - started)
            earlier = folder.finished(self._config)
            repeats = bool(earlier) and _identity(earlier) == _identity(result)
            folder.publish(partial(_unpack, file, note["sizes"], result), repeats_earlier=repeats)
            self._leave_in_folder(receipt)
        return result

    def _held(self) -> AbstractContextManager[None]:
        return self._folder.held(self._data.is_demo(self._config["split"].get("file")))

    def _root_if_unchanged(self, receipt: Mapping[str, Any]) -> Path | None:
        """Any error is left to the job, which reports it in its place."""
        split_file, suffixes, labelled = receipt["arguments"]
        data = WatchedDataSet(**vars(self._data))
        root = data.locate(split_file, self._folder.path)
        asked = repr((self._sweep_start, self._data, root, receipt["arguments"]))
        with suppress(OSError, UserError), warnings.catch_warnings(action="ignore"):
            if not (self._sweep_start and asked in _found):
                _found.clear()
                data.items(root, split_file, frozenset(suffixes), labelled)
                _found[asked] = data.listings[0], {}
            listing, digests = _found[asked]
            return root if listing.matches(receipt, digests) else None
        return None

    def _leave_in_folder(self, receipt: Mapping[str, Any]) -> None:
        if self._folder.in_sweep:
            with suppress(OSError):
                own = {"key": self._key, "result": file_digest(self._folder.path / RESULT)}
                write_text(self._folder.path / _RECEIPT, json.dumps({**receipt, **own}))

    def _leave_in_cache(self, receipt: Mapping[str, Any], result: Result) -> None:
        assert self._key is not None
        store, paths = Store(), [self._folder.path / name for name in _COPIED]
        with suppress(OSError):
            sizes = [path.stat().st_size for path in paths]
            with store.writing(self._key, sum(sizes)) as draft:
                for path in paths if draft.file else ():
                    with path.open("rb") as file:
                        shutil.copyfileobj(file, draft, _BLOCK)
                draft.note = {"receipt": receipt, "result": result, "sizes": sizes}
        store.trim()


def _fell_back(result: Result) -> bool:
    """Whether `auto` met an obstacle, which may be gone the next time."""
    from gpubof.runtime.gpus import offered_cuda  # here, since it loads torch

    asked = result["config"]
    lost_its_gpu = asked["device"] == "auto" and result["device"] == "cpu" and offered_cuda()
    lost_its_kernels = asked["backend"] == "auto" and result["backend"] == "library"
    return bool(lost_its_gpu or lost_its_kernels or result["fallbacks"])


def _identity(result: Result) -> tuple[object, ...]:
    return results.computation_of(result), result.get("data", {}).get("inputs_id")


def _as_cached(stored: Result, root: Path, notes: Mapping[str, Any], seconds: float) -> Result:
    """The stored figures, with the time and memory of this process, which only read the files."""
    stages = [name for name in stored["seconds"] if name != "total"]
    spent = dict.fromkeys(("decode", "total"), round(seconds, 4))
    return {
        **{key: value for key, value in stored.items() if key not in ("format", "job_number")},
        "seconds": dict.fromkeys(stages, 0.0) | spent,
        "warm_up_seconds": 0.0,
        "cached": sorted(stages),
        "peak_memory_mb": {"host": machine.resident_mb(), "device": 0},
        "data": stored["data"] | {"root": str(root)},
        **notes,
    }


def _unpack(entry: BinaryIO, sizes: list[int], result: Result, folder: Path) -> None:
    for name, size in zip(_COPIED, sizes, strict=True):
        with (folder / name).open("wb") as file:
            for start in range(0, size, _BLOCK):
                file.write(entry.read(min(_BLOCK, size - start)))
    write_text(folder / RESULT, results.as_json(result))
