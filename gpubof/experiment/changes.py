"""Which finished jobs each change of the computation touches. The others need not be redone."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from gpubof.core.errors import UserError
from gpubof.data.decoders.read import read_pixels
from gpubof.data.decoders.reading import Reading
from gpubof.experiment.results import COMPUTATION, Result
from gpubof.runtime.threads import thread_map


def still_holds(
    result: Result, computation: int, root: Path, digests: Mapping[str, str], reading: Reading
) -> bool:
    """Whether today's code would give the figures that `computation` gave from these files."""

    def reads_the_same() -> bool:
        def check(path: str) -> bool:
            return _is_read_as_before(os.path.join(root, path), digests[path], reading)

        # A file that was skipped may be readable now.
        return not result["images"]["skipped"] and all(thread_map(check, [*digests]))

    # Version 2 changed Itti and Koch's maps. Version 3 changed the arithmetic on a GPU, and how
    # deep, many-band and very thin pictures are read. Version 4 changed the primal solver, the
    # vocabulary's sample of very many images, and the arithmetic of networks, of PCA, and of VLAD
    # and Fisher vectors. A version without an entry touches every job.
    spares: dict[int, Callable[[], bool]] = {
        2: lambda: "itti" not in str(result["config"].get("selection")).lower(),
        3: lambda: result["device"] == "cpu" and reads_the_same(),
        4: lambda: (
            result["images"]["train"] <= 20_000
            and "'primal'" not in str(result["config"].get("classifier"))
            and "CNN" not in str(result["config"].get("features"))
            and _pools_plain_words(result["config"].get("encoding"))
        ),
    }
    later = range(computation + 1, COMPUTATION + 1)
    return computation <= COMPUTATION and all(n in spares and spares[n]() for n in later)


def _pools_plain_words(encoding: object) -> bool:
    """Whether an encoding learns nothing but words. A user's own class may inherit more."""
    if not isinstance(encoding, dict):  # it comes from a stored model
        return True
    pools = encoding.get("_target_") in ("gpubof.Histogram", "gpubof.Soft", "gpubof.LLC")
    return pools and encoding.get("pca") is None


@cache  # the jobs of a sweep share their pictures
def _is_read_as_before(path: str, digest: str, reading: Reading) -> bool:
    if path.lower().endswith(".npz"):  # ready-made descriptors
        return True
    try:
        then, now = (read_pixels(path, replace(reading, rule=rule)) for rule in (1, 2))
    except UserError:
        return False
    return np.array_equal(then, now)
