"""A digest of the source that decides what the kernels compute."""

from functools import cache
from pathlib import Path

import xxhash

OPS_FOLDER = Path(__file__).parents[1]


@cache
def source_digest() -> str:
    """Of the operations and of the layers below them, whose helpers and constants they use."""
    digest, package = xxhash.xxh3_64(), OPS_FOLDER.parent
    for layer in ("core", "runtime", "ops"):
        for file in sorted((package / layer).rglob("*.py")):
            digest.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()
