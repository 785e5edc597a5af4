"""Digests of a job's pictures and users' code that, unlike `inputs_id`, no seed changes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpubof.cache.fingerprints import fingerprint, settings_of, users_code
from gpubof.core.stage import Stage, is_own
from gpubof.data.sources.folders import Item
from gpubof.engine import Engine
from gpubof.experiment.inputs_id import encoder_id
from gpubof.runtime.files import file_digest

_MOST_BYTES_READ = 256 << 20  # of a data set that the split uses only in part


def pictures_id(
    root: Path, items: Sequence[Item], digests: Mapping[str, str], tuning: bool = False
) -> str:
    """A digest of the whole data set.

    `digests` has the split's files, by path. If the others are not to be read, every file counts
    by its size. That is so while `tuning`, which opens no test image, and in a large data set.
    """

    def measured(measure: Callable[[str], Any], item: Item) -> Any:
        with suppress(OSError):  # a file that the job does not use must not stop it
            return measure(os.path.join(root, item.path))
        return 0

    sizes = [] if len(digests) == len(items) else [measured(os.path.getsize, i) for i in items]
    if sizes and (tuning or sum(sizes) > _MOST_BYTES_READ):
        contents = sizes
    else:
        contents = [digests.get(item.path) or measured(file_digest, item) for item in items]
    described = zip(items, contents, strict=True)
    return fingerprint(sorted(f"{i.path} {i.label} {i.part} {content}" for i, content in described))


def code_id(model: Engine) -> str:
    """A digest of users' own stages, of files that stages name and of an encoder, or else ""."""
    parts = [*users_code(model), *_named_files(model, False)]
    parts += [] if model.origin is model else [encoder_id(model.origin)]
    return fingerprint(parts) if parts else ""


def _named_files(value: Any, may_be_read: bool) -> Iterator[object]:
    if isinstance(value, Stage):
        may_be_read = value.reads_files or not is_own(type(value))
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_files(item, may_be_read)
    elif may_be_read and isinstance(described := settings_of(value, files=True), tuple):
        yield described
