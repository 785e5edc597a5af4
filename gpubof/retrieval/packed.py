"""Named arrays, end to end in one memory-mapped file that never changes."""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash

from gpubof.runtime.devices import free_bytes
from gpubof.runtime.files import naming
from gpubof.runtime.threads import slices

_ALIGNMENT, _BYTES_AT_ONCE = 64, 1 << 24

# Where new arrays are written. The system's temporary folder is often small, or lies in memory.
scratch_folder: ContextVar[Path | None] = ContextVar("scratch_folder", default=None)


class Place(NamedTuple):
    """Where an array lies in the file."""

    offset: int
    dtype: str
    shape: list[int]
    checksum: str


class Packed:
    """The arrays of a file. They stay readable even if the file is deleted."""

    def __init__(self, memory: mmap.mmap | bytearray, layout: Mapping[str, Place]) -> None:
        self._memory, self.layout = memory, dict(layout)
        self._uploaded: dict[tuple[str, torch.device], torch.Tensor] = {}
        self._arrays = {
            name: np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
            for name, (offset, dtype, shape, _) in layout.items()
        }

    @classmethod
    def open(cls, path: Path, layout: Mapping[str, Place]) -> "Packed":
        """Map a file. `ValueError` says that it is too short for its arrays."""
        with path.open("rb") as file:
            return cls(_mapped(file.fileno()), layout)

    @classmethod
    def of(cls, arrays: Mapping[str, Iterable[np.ndarray]]) -> "Packed":
        """Write each array, from one or more runs of its rows, to a nameless temporary file."""
        layout, folder = {}, scratch_folder.get() or tempfile.gettempdir()
        with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
            for name, parts in arrays.items():
                offset, rows, digest = file.tell(), 0, xxhash.xxh3_64()
                for part in parts:
                    file.write(_bytes_of(part))
                    digest.update(_bytes_of(part))
                    rows += len(part)
                shape = [rows, *part.shape[1:]]
                layout[name] = Place(offset, part.dtype.str, shape, digest.hexdigest())
                file.write(bytes(-file.tell() % _ALIGNMENT))
            file.flush()
            return cls(_mapped(file.fileno()), layout)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def tensor(self, name: str, device: torch.device) -> torch.Tensor:
        """An array on a device. A GPU keeps it for later, while half of its memory is free."""
        if (values := self._uploaded.get((name, device))) is None:
            values = torch.from_numpy(self[name]).to(device)
            if values.is_cuda and 2 * free_bytes(device) > torch.cuda.mem_get_info(device)[1]:
                self._uploaded[name, device] = values
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (bytearray(self._memory), self.layout)

    @property
    def nbytes(self) -> int:
        return len(self._memory)

    def blocks(self) -> Iterator[memoryview]:
        """The whole file, in blocks."""
        return self._blocks_of(memoryview(self._memory))

    def is_intact(self, name: str) -> bool:
        digest = xxhash.xxh3_64()
        for block in self._blocks_of(_bytes_of(self[name])):
            digest.update(block)
        return digest.hexdigest() == self.layout[name].checksum

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache, so that memory stays flat."""
        if isinstance(self._memory, mmap.mmap):
            self._memory.madvise(mmap.MADV_DONTNEED)

    def _blocks_of(self, data: memoryview) -> Iterator[memoryview]:
        for part in slices(len(data), _BYTES_AT_ONCE):
            yield data[part]
            self.release()


def _mapped(descriptor: int) -> mmap.mmap:
    # torch takes only writable arrays. Nothing writes to them, and no write would reach the file.
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)


def _bytes_of(values: np.ndarray) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
