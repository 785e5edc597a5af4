"""What a finished job depended on, in a form that can be checked without importing torch.

A receipt has two parts. The key covers the settings, the files that they name, the installation and
the machine. The listing covers the data set: its pictures' names, labels and contents.
"""

import json
import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from glob import glob
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gpubof.cache.fingerprints import fingerprint, own_code, settings_of
from gpubof.core.errors import ResultWarning
from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.folders import Item
from gpubof.experiment.results import COMPUTATION
from gpubof.runtime import machine
from gpubof.runtime.files import file_digest

# The variables that choose a device, a kernel or a library's arithmetic
_DECIDING = re.compile(
    r"(?!.*CACHE)((GPUBOF|CUDA|HIP|ROCR|NVIDIA|ATEN|MKL|ONEDNN|DNNL|NUMBA|TRITON|HF)_|CC$)"
)


def job_key(config: Mapping[str, Any]) -> str | None:
    """A digest of all but the pictures. A user's own stage may read anything, and gives None."""
    stages = [*_stages_in(config)]
    are_own = all(str(stage["_target_"]).startswith("gpubof.") for stage in stages)
    if not are_own or reads_a_stream(config):
        return None
    return fingerprint(
        json.dumps(config, sort_keys=True, default=str),
        settings_of([stages, named_files(config)], files=True),
        sorted(item for item in os.environ.items() if _DECIDING.match(item[0])),
        _installation(),
        COMPUTATION,
    )


def named_files(config: Mapping[str, Any]) -> list[str]:
    """The files that a job reads besides its pictures and its stages' own."""
    given = config.get("encoder"), config["data"].get("labels"), config["split"].get("file")
    return [name for name in given if isinstance(name, str)]


def reads_a_stream(config: Mapping[str, Any]) -> bool:
    """Whether a named file is such as a pipe, which only the job itself may read, and only once."""
    paths = map(os.path.expanduser, named_files(config))
    return not all(os.path.isfile(path) or os.path.isdir(path) for path in paths)


def reads_beside_pictures(model: Path) -> bool:
    """Whether a saved model reads files that are in no listing. An `encoder` may bring these."""
    with suppress(OSError, SafetensorError), safe_open(model, framework="np") as file:
        return '"class": "gpubof.Sidecar"' in str(file.metadata())
    return True  # for all that a damaged file tells


def _stages_in(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, dict) and "_target_" in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _stages_in(item)


@cache
def _installation() -> str:
    """The source, the release of every installed package, the processor and the GPUs."""
    packages = []
    for folder in sys.path:
        with suppress(OSError):
            packages += sorted(name for name in os.listdir(folder) if name.endswith("-info"))
    return fingerprint(own_code(), sys.version, packages, _hardware())


def _hardware() -> list[str]:
    """As far as the system's own files tell. Without them, the machine counts by its name."""
    facts = re.findall(r"(?im)^(?:model name|flags|features|cpu part).*", machine.cpu_listing())
    found = [*dict.fromkeys(facts)] or [platform.node()]
    for name in ("/proc/driver/nvidia/version", *sorted(glob("/proc/driver/nvidia/gpus/*/info*"))):
        with suppress(OSError):
            found.append(Path(name).read_text())
    return found + sorted(glob("/dev/nvidia[0-9]*") + glob("/dev/kfd") + glob("/dev/dxg"))


@dataclass(frozen=True)
class Listing:
    """One listing of a data set: how it was asked for, and what was found and said."""

    root: Path
    is_demo: bool
    arguments: tuple[str | None, list[str], bool]  # those of `DataSet.items`, after the root
    items: list[Item]
    notes: list[str]

    @cached_property
    def _paths(self) -> list[str]:
        root = os.fspath(self.root)
        return [os.path.join(root, item.path) for item in self.items]

    def receipt(self, digests: Mapping[str, str]) -> dict[str, Any]:
        """`digests` has the files that the job read. The others count by their size."""
        paths = self._paths
        read = [at for at, path in enumerate(paths) if path in digests]
        return {
            "arguments": self.arguments,
            "read": None if len(read) == len(paths) else read,
            "names": self._names,
            "contents": fingerprint([digests.get(path) or _size(path) for path in paths]),
        }

    def matches(self, receipt: Mapping[str, Any], digests: dict[str, str]) -> bool:
        """Whether the data set is as it was. The files that the job read are added to `digests`."""
        if self._names != receipt["names"]:
            return False
        paths = self._paths
        read = paths if receipt["read"] is None else [paths[at] for at in receipt["read"]]
        digests.update({path: file_digest(path) for path in read if path not in digests})
        now = self.receipt({path: digests[path] for path in read})
        return bool(now["contents"] == receipt["contents"])

    @cached_property
    def _names(self) -> str:
        place = None if self.is_demo else str(self.root)  # each run draws the demo for itself
        return fingerprint(place, [*map(tuple, self.items)], self.notes)


def _size(path: str) -> int:
    with suppress(OSError):  # a file that the job does not use must not stop it
        return os.path.getsize(path)
    return 0


@dataclass(frozen=True)
class WatchedDataSet(DataSet):
    """A data set that remembers its listings."""

    listings: list[Listing] = field(default_factory=list)

    def items(
        self, root: Path, split_file: str | None, suffixes: frozenset[str], labelled: bool = True
    ) -> list[Item]:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ResultWarning)
                items = super().items(root, split_file, suffixes, labelled)
        finally:
            for one in caught:
                warnings.warn(one.message, stacklevel=2)
        arguments = split_file, sorted(suffixes), labelled
        notes = [str(one.message) for one in caught]
        self.listings.append(Listing(root, self.is_demo(split_file), arguments, items, notes))
        return items
