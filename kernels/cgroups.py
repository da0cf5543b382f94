"""The limits that a container puts on this process: those of its cgroup and of each above it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_quotas() -> list[int]:
    """In whole CPUs, rounded up."""
    limits = _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [-(-quota // period) for quota, period in limits if quota > 0]


def memory_limits() -> list[int]:
    """In bytes."""
    return [size for (size,) in _limits("memory", ["memory.limit_in_bytes"], ["memory.max"])]


def _limits(controller: str, files_v1: list[str], files_v2: list[str]) -> Iterator[list[int]]:
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (_ROOT / controller, files_v1) if controllers else (_ROOT, files_v2)
        path = Path(group.lstrip("/"))
        for folder in (path, *path.parents):  # A container may see its own group as the root.
            with contextlib.suppress(OSError, ValueError):  # No limit is "max".
                yield [int(n) for file in files for n in (root / folder / file).read_text().split()]
