"""A stream of images, kept in a temporary file so that it is read only once.

A fit needs several passes. A stream may allow only one, or shuffle its items in each.
"""

import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import ENCODED, Decoded, is_path, read_modes
from gpubof.data.decoders.reading import Reading
from gpubof.data.sources.examples import Example, detached
from gpubof.data.sources.pictures import naming_image, on_host
from gpubof.runtime.files import naming
from gpubof.runtime.threads import thread_imap


class Spooled:
    """A data set of a stream's examples. Pixels are stored as they are read: shrunk, in 8 bits."""

    def __init__(self, examples: Iterable[Example], reading: Reading, modes: Sequence[str]) -> None:
        def packed(job: tuple[int, Any, Any]) -> tuple[bytes, Any]:
            index, image, label = job
            if not (is_path(image) or isinstance(image, ENCODED)):
                try:
                    pixels = read_modes(on_host(image), reading, modes)
                except UserError as error:
                    raise naming_image(error, index) from None
                image = Decoded(dict(zip(modes, pixels, strict=True)))
            return pickle.dumps(image), label

        self._file, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        labels = []
        jobs = ((at, detached(image), label) for at, (image, label) in enumerate(examples))
        for data, label in thread_imap(packed, jobs):
            with naming(tempfile.gettempdir()):
                self._ends.append(self._ends[-1] + self._file.write(data))
                self._file.flush()
            labels.append(label)
        self.targets = labels if any(label is not None for label in labels) else None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._ends[index])
        return pickle.loads(self._file.read(self._ends[index + 1] - self._ends[index]))
