"""The limits that Slurm or a container sets, which the system's own figures do not show."""

import math
import os
import re
import sys
from functools import cache
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def group_settings(name: str, controller: str = "") -> list[str]:
    """A setting's text in this process's control group and in those above it.

    `controller` names a hierarchy of cgroup version 1. Version 2 has one, with no name.
    """
    lines = _MEMBERSHIP.read_text() if _MEMBERSHIP.exists() else ""
    own = re.search(rf"^\d+:(?:[^:]+,)?{controller}(?:,[^:]+)?:/(.*)", lines, re.M)
    groups = [Path(own[1]), *Path(own[1]).parents] if own else []
    files = [_ROOT / controller / group / name for group in groups]
    return [file.read_text().strip() for file in files if file.exists()]


def cpu_quota() -> int | None:
    """How many cores the tightest quota of CPU time can keep busy, or None without a quota."""
    quotas = [text.split() for text in group_settings("cpu.max")]
    version_1 = (group_settings(f"cpu.cfs_{part}_us", "cpu") for part in ("quota", "period"))
    quotas += map(list, zip(*version_1, strict=True))
    cores = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min(cores, default=None)


def allowed_cores() -> int:
    """The cores that this process may use, by its affinity mask and a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cpu_quota() or sys.maxsize)


_cpu_quota = cache(cpu_quota)  # reading its files would slow down every prediction
