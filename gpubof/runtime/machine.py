"""What a result records of the machine: hardware, versions and peak memory."""

import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

import gpubof

if TYPE_CHECKING:  # a repeated job uses this module, and must not wait for torch
    import torch

_PACKAGES = "torch kornia faiss-gpu faiss-cpu numpy numba triton pillow scikit-learn hydra-core"


def cpu_listing() -> str:
    """What Linux says of the processors, or elsewhere nothing."""
    listing = Path("/proc/cpuinfo")
    return listing.read_text() if listing.exists() else ""


def resident_mb() -> int:
    """The host's memory that this process holds now, in MiB."""
    return int(psutil.Process().memory_info().rss) >> 20


def hardware(device: "torch.device") -> dict[str, Any]:
    """The processor, memory, GPU and system, which decide whether times are comparable."""
    import torch

    named = re.search(r"model name\s*: (.+)", cpu_listing())
    return {
        "cpu": named[1] if named else platform.processor() or platform.machine(),
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    """The releases of gpubof, Python and the installed libraries that affect a result."""
    found = {"gpubof": gpubof.__version__, "python": platform.python_version()}
    for name in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


@contextmanager
def watching_memory(device: "torch.device") -> Iterator[dict[str, int]]:
    """Fills in the block's own peaks, in MiB. The system's peak would include earlier jobs'."""
    import torch

    peaks, done = {"host": 0, "device": 0}, threading.Event()

    def watch() -> None:
        while True:
            peaks["host"] = max(peaks["host"], resident_mb())
            if done.wait(0.02):
                return

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
    if device.type == "cuda":
        peaks["device"] = torch.cuda.max_memory_allocated(device) >> 20
