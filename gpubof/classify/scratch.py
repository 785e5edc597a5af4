"""Training vectors that are read many times and need not fit in memory."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
import torch

from gpubof.classify.blocks import Block, spans_of
from gpubof.core.errors import UserError
from gpubof.ops.gram.cpu import Sparse
from gpubof.ops.gram.reference import Dense
from gpubof.runtime.devices import PerDevice, free_bytes

_KEPT_BYTES = PerDevice(1 << 28, 1 << 62)
_REMEDY = "Set TMPDIR to a folder with more room, or use fewer images or words."


def require_room(count: int, length: int) -> None:
    """The vectors' zeros are not known yet, so this asks for room for every entry."""
    folder, size = tempfile.gettempdir(), 4 * count * length
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{count:,} training vectors of {length:,} entries would need {size / 2**30:.1f} GiB "
            f"of scratch space, and {folder} has {free / 2**30:.1f} GiB free. {_REMEDY}"
        )


def _bytes_of(block: Block) -> int:
    return block.values.nbytes if isinstance(block, Dense) else sum(a.nbytes for a in block.arrays)


class Scratch:
    """Blocks in a file, but for the first few, which stay in the device's memory."""

    def __init__(self, file: IO[bytes], blocks: Iterable[Block], device: torch.device) -> None:
        self.device = device
        self._file, self._lock = file, threading.Lock()
        self._readers: list[Callable[[], Block]] = []
        room, sizes = min(free_bytes(device) // 2, _KEPT_BYTES.on(device)), []
        for block in blocks:
            sizes.append(len(block))
            if isinstance(block, Sparse) and _bytes_of(block) >= 4 * block.entries:
                block = Dense(block.dense().contiguous())
            room -= _bytes_of(block)
            self._readers.append(partial(replace, block) if room >= 0 else self._put(block))
        self.spans = spans_of(sizes)

    def __getitem__(self, index: int) -> Block:
        """Any thread may read."""
        return self._readers[index]()

    def close(self) -> None:
        self._readers.clear()

    def _put(self, block: Block) -> Callable[[], Block]:
        if isinstance(block, Sparse):
            readers, length = [self._write(array) for array in block.arrays], block.length
            return lambda: Sparse(readers[0](), readers[1](), readers[2](), length)
        read = self._write(block.values.contiguous().cpu().numpy())
        return lambda: Dense(torch.from_numpy(read()).to(self.device))

    def _write(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        offset = self._file.tell()
        try:
            self._file.write(array.data)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"the training vectors could not be written to {tempfile.gettempdir()}: "
                f"{error.strerror}. {_REMEDY}"
            ) from None
        return partial(self._read, offset, array.shape, array.dtype)

    def _read(self, offset: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(array.data) != array.nbytes:  # type: ignore[attr-defined]
                raise OSError("the scratch file of training vectors has been cut short")
        return array


@contextmanager
def spilled(blocks: Iterable[Block], device: torch.device) -> Iterator[Scratch]:
    """The file has no name, so the system removes it however this process ends."""
    file = tempfile.TemporaryFile(prefix="gpubof-")  # noqa: SIM115
    try:
        with closing(Scratch(file, blocks, device)) as scratch:
            yield scratch
    finally:
        with suppress(OSError):  # closing repeats a failed write, which would hide its message
            file.close()
