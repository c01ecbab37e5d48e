"""The limits of a container or a Slurm job, which has less than its machine. Both versions of cgroups are read."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
_ABSENT = (OSError, ValueError)  # a file that is not there, or that says `max`


def cores() -> float:
    """Its CPU quota. Threads beyond it are throttled."""
    quotas = [math.inf]
    for folder in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(*_ABSENT):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def free_bytes() -> float:
    """What all of its processes together may still take, before one is killed without warning."""
    free = [math.inf]
    versions = [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")]
    for folder in _groups("memory"):
        for limit, usage, prefix in versions:
            with suppress(*_ABSENT):
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                free.append(room + _cached_bytes(folder, prefix))
    return min(free)


def _cached_bytes(folder: Path, prefix: str) -> int:
    """Files in memory count as used, but the system drops them when it needs the room."""
    with suppress(*_ABSENT):
        figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(figures.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return 0


def _groups(controller: str) -> Iterator[Path]:
    """This process's, and all above it. A container sees its own as the topmost."""
    with suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                yield from (ROOT / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))
