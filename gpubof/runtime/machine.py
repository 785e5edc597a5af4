"""What a result records of the machine: hardware, versions and peak memory."""

import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

import gpubof

_PACKAGES = "torch kornia faiss-gpu faiss-cpu numpy numba triton pillow scikit-learn hydra-core"


def hardware(device: torch.device) -> dict[str, Any]:
    """The processor, memory, GPU and system, which decide whether times are comparable."""
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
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
def watching_memory(device: torch.device) -> Iterator[dict[str, int]]:
    """Fills in the block's own peaks, in MiB. The system's peak would include earlier jobs'."""
    peaks, process, done = {"host": 0, "device": 0}, psutil.Process(), threading.Event()

    def watch() -> None:
        while True:
            peaks["host"] = max(peaks["host"], process.memory_info().rss >> 20)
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
