"""Which jobs begin to decode their training pictures before torch is imported."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from pathlib import Path

from gpubof.cli.settings import Settings, build_data, build_protocol
from gpubof.core.errors import UserError
from gpubof.data.decoders.read import PICTURE_SUFFIXES
from gpubof.data.decoders.reading import Reading
from gpubof.data.head_start import head_start
from gpubof.data.sources.dataset import DataSet
from gpubof.data.sources.folders import pictures_under
from gpubof.experiment.receipts import reads_a_stream
from gpubof.runtime.cgroup import allowed_cores

_FEWEST_PICTURES = 300  # fewer are decoded in the time that a fork costs


def decoding_early(settings: Settings) -> AbstractContextManager[None]:
    """Around a job. It takes a spare core, a system that forks safely, and a large folder."""
    data = build_data(settings)
    alone = "WORLD_SIZE" not in os.environ and settings["threads"] != 1 and allowed_cores() > 1
    forks_safely = sys.platform == "linux" and "torch" not in sys.modules
    if alone and forks_safely and data.root is not None and not reads_a_stream(settings):
        with suppress(OSError, UserError):  # the job reports these in their place
            root = data.locate(None, Path())
            reading = Reading(settings["data"]["max_side"], settings["data"].get("bands"))
            if any(islice(pictures_under(root), _FEWEST_PICTURES, None)):
                return head_start(lambda: _training_paths(settings, data, root), reading)
    return nullcontext()


def _training_paths(settings: Settings, data: DataSet, root: Path) -> list[str]:
    protocol = build_protocol(settings)
    items = data.items(root, protocol.file, PICTURE_SUFFIXES, protocol.classifies)
    return [os.path.join(root, item.path) for item in protocol.apply(items).train]
