"""Training vectors that are read many times and need not fit in memory."""

import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from functools import partial
from typing import IO, Any

import numpy as np
import torch

from gpubof.classify.blocks import spans_of
from gpubof.core.errors import UserError
from gpubof.ops.gram.block import Block
from gpubof.ops.gram.dense import Dense
from gpubof.runtime.devices import PerDevice, free_bytes

_KEPT_BYTES = PerDevice(1 << 28, 1 << 62)
_SPARSE_FACTOR = 8  # fewer sparse blocks are kept, since their solver copies those that it needs
_REMEDY = "Set TMPDIR to a folder with more room, or use fewer images or words."


def require_room(count: int, length: int) -> None:
    """Refuse vectors that the disk may not hold. Their zeros are not known yet, so all count."""
    folder, size = tempfile.gettempdir(), 4 * count * length
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{count:,} training vectors of {length:,} entries would need {size / 2**30:.1f} GiB "
            f"of scratch space, and {folder} has {free / 2**30:.1f} GiB free. {_REMEDY}"
        )


class Scratch:
    """Blocks in a file, but for the first few, which stay in the device's memory."""

    def __init__(
        self, file: IO[bytes], blocks: Iterable[Block], device: torch.device, reserved: int = 0
    ) -> None:
        """`reserved` bytes of the device's memory are left for the solver."""
        self.device = device
        self._file, self._lock = file, threading.Lock()
        self._readers: list[Callable[[], Block]] = []
        room, sizes = min((free_bytes(device) - reserved) // 2, _KEPT_BYTES.on(device)), []
        self.entries: list[int] = []  # that each block stores
        self.sparse = True  # whether every block is
        for block in blocks:
            sizes.append(len(block))
            if block.nbytes >= 4 * math.prod(block.shape):  # too few zeros to gain by sparsity
                block = Dense(block.dense().contiguous())
            self.entries.append(block.entries)
            self.sparse &= not isinstance(block, Dense)
            room -= block.nbytes * (_SPARSE_FACTOR if self.sparse else 1)
            self._readers.append(partial(copy, block) if room >= 0 else self._put(block))
        self.spans = spans_of(sizes)

    def __getitem__(self, index: int) -> Block:
        """Any thread may read."""
        return self._readers[index]()

    def close(self) -> None:
        self._readers.clear()

    def _put(self, block: Block) -> Callable[[], Block]:
        arrays, rebuild = block.to_arrays()
        readers = [self._write(array) for array in arrays]
        return lambda: rebuild([read() for read in readers])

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
def spilled(blocks: Iterable[Block], device: torch.device, reserved: int = 0) -> Iterator[Scratch]:
    """The blocks in a scratch file, which has no name and so goes however this process ends."""
    file = tempfile.TemporaryFile(prefix="gpubof-")  # noqa: SIM115
    try:
        with closing(Scratch(file, blocks, device, reserved)) as scratch:
            yield scratch
    finally:
        with suppress(OSError):  # closing repeats a failed write, which would hide its message
            file.close()
