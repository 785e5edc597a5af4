"""Proving and tuning the fused kernels on the user's own GPU, once.

The kernels run beside their references in another process, which may crash or hang without harm.
The verdicts are stored for the GPU model, driver, libraries and source that they hold for.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
import xxhash
from filelock import FileLock

from gpubof.ops.common.source import OPS_FOLDER, source_digest
from gpubof.ops.self_check.check import Verdict
from gpubof.ops.self_check.supervisor import run_checks
from gpubof.runtime import gpus
from gpubof.runtime.files import cache_folder, write_text

FAISS = "faiss_search"

# What this process knows already, so that dispatching reads no file.
known: dict[tuple[str, torch.device], Verdict] = {}


@cache
def operations_with(module: str) -> tuple[str, ...]:
    """The operations whose folders hold a module of that name, such as "cuda"."""
    folders = sorted(file.parent.name for file in OPS_FOLDER.glob(f"*/{module}.py"))
    return tuple(name for name in folders if name != "self_check")


def verdicts(
    device: torch.device, names: Sequence[str] | None = None, afresh: bool = False
) -> Mapping[str, Verdict]:
    """The verdicts of some operations on a device, checking those that have none yet.

    Parameters
    ----------
    device : torch.device
    names : sequence of str, optional
        The default is every operation that has a Triton kernel.
    afresh : bool
        Check again, and replace what is stored.
    """
    names = operations_with("cuda") if names is None else names
    if unknown := [name for name in names if afresh or (name, device) not in known]:
        for name, verdict in _stored_or_new(device, unknown, afresh).items():
            known[name, device] = verdict
    return {name: known[name, device] for name in names}


def faiss_sees(device: torch.device) -> bool:
    """Whether FAISS has GPU code and a driver for it. Calling it otherwise aborts the process."""
    import faiss

    return device.type == "cuda" and faiss.get_num_gpus() > (device.index or 0)


def faiss_serves(device: torch.device) -> bool:
    """Whether FAISS finds the reference's words on this GPU, ties included."""
    return faiss_sees(device) and not verdicts(device, [FAISS])[FAISS].failure


def _stored_or_new(device: torch.device, names: Sequence[str], afresh: bool) -> dict[str, Verdict]:
    if device.type == "cpu":
        return run_checks(device, names)
    file = cache_folder() / "self-checks" / f"{_setup_digest(device)}.json"
    if not afresh and (stored := _read(file)).keys() >= set(names):
        return {name: stored[name] for name in names}
    with _one_at_a_time(file):
        stored = _read(file)  # another job may have made them while this one waited
        if missing := [name for name in names if afresh or name not in stored]:
            if not afresh:
                gpus.say_once(f"checking the kernels on {device}, once for this kind of GPU")
            stored |= run_checks(device, missing)
            lasting = {name: v._asdict() for name, v in stored.items() if v.status != "unchecked"}
            with suppress(OSError):  # without a writable cache, each job checks for itself
                write_text(file, json.dumps(lasting, indent=1))
    return {name: stored[name] for name in names}


def _setup_digest(device: torch.device) -> str:
    setup = [torch.cuda.get_device_name(device), gpus.driver_name(), torch.__version__]
    for package in ("triton", "faiss-gpu"):
        with suppress(PackageNotFoundError):
            setup.append(f"{package} {version(package)}")
    return xxhash.xxh3_128_hexdigest(repr([setup, source_digest()]).encode())


def _read(file: Path) -> dict[str, Verdict]:
    """A missing or damaged file holds no verdicts."""
    try:
        return {name: Verdict(**fields) for name, fields in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


@contextmanager
def _one_at_a_time(file: Path) -> Iterator[None]:
    """Jobs that start together wait for the first, whose timings they would otherwise disturb."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # read-only, or a file system without locks
            held.enter_context(FileLock(file.with_suffix(".lock")))
        yield
