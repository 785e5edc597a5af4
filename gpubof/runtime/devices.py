"""Choosing a device, sizing work for it, and asking how much memory it has."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import psutil
import torch

from gpubof.core.errors import BadSetting, UserError
from gpubof.runtime import gpus
from gpubof.runtime.cgroup import group_settings


class PerDevice(NamedTuple):
    """How much work to take at once: what suits a CPU's cache, and what fills a GPU."""

    cpu: int
    gpu: int

    def on(self, device: torch.device) -> int:
        return self.cpu if device.type == "cpu" else self.gpu


# cuBLAS reports a failure to allocate its handle as NOT_INITIALIZED, and cuDNN finds no engine when
# none has room for its workspace.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|ALLOC(ATION)?_FAILED|CUBLAS_STATUS_NOT_INITIALIZED|alloc fail|"
    r"unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU ran out of memory, as torch, CUDA's libraries, Triton or FAISS report it."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def resolve_device(device: str | torch.device) -> torch.device:
    """The device that a setting names. `auto` takes a GPU that works, or else the CPU."""
    name = str(device)
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise BadSetting("device", device, "one of auto, cpu, cuda, cuda:N")
    if name == "cpu":
        return torch.device("cpu")
    visible, usable = gpus.visible_gpus(), gpus.usable_gpus()
    index = int(name.partition(":")[2] or (torch.cuda.current_device() if visible else 0))
    if index in usable:
        return torch.device("cuda", index)
    obstacle = gpus.gpu_obstacle(index) if index in visible else gpus.driver_obstacle()
    if name != "auto":
        reason = obstacle or f"torch {torch.__version__} sees {len(visible)} CUDA devices"
        raise UserError(f"device={name} is not available: {reason}. Use device=cpu or device=auto.")
    other = torch.device("cuda", usable[0]) if usable else torch.device("cpu")
    if obstacle:
        gpus.say_once(f"device=auto takes {other}, since {obstacle}.")
    return other


def free_bytes(device: torch.device) -> int:
    """Memory that this process could still use."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    free, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, cap - process.memory_info().vms)
    if cap := _control_group_cap():
        free = min(free, cap - process.memory_info().rss)
    return free


@cache
def _control_group_cap() -> int | None:
    """The limit that Slurm or a container sets, which the system's own figures do not show."""
    texts = group_settings("memory.max")
    return min((int(text) for text in texts if text.isdigit()), default=None)


def require_memory(what: str, size: float, device: torch.device, remedy: str) -> None:
    """Refuse at once what would otherwise run out of memory late."""
    if size > (free := free_bytes(device)):
        raise UserError(
            f"{what} would need {size / 2**30:.1f} GiB of memory, and {device} has "
            f"{free / 2**30:.1f} GiB free. {remedy}"
        )


def large_matrix(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    """Uninitialised float32. NumPy asks for huge pages, which are several times quicker to fill."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty((rows, columns), np.float32))
    return torch.empty((rows, columns), dtype=torch.float32, device=device)


def gather(
    parts: Iterable[torch.Tensor], count: int, width: int, device: torch.device
) -> torch.Tensor:
    """The rows of consecutive batches as one (count, width) tensor, with no second copy."""
    remedy = "Use fewer images at a time, or shorter vectors."
    require_memory(f"{count:,} vectors of {width:,} entries", 4 * count * width, device, remedy)
    values, filled = large_matrix(count, width, device), 0
    for part in parts:
        values[filled : filled + len(part)] = part
        filled += len(part)
    return values
