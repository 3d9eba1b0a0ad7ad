"""The memory that this process uses now, and each limit on it. Read while the program runs."""

import re
from typing import NamedTuple

from .cgroups import memory_in_use, read_limits
from .root import Root


class Limit(NamedTuple):
    """A bound past which the process fails or is killed, in bytes."""

    size: int
    # By everything that shares the limit, and by this process.
    used: int
    own: int
    # Whether it counts address space, and not resident memory.
    is_virtual: bool


class Usage(NamedTuple):
    """`available` is what the machine could still give, or None where that is unknown."""

    resident: int
    available: int | None
    limits: list[Limit]


def _kilobytes(text: str) -> dict[str, int]:
    return {name: int(size) << 10 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}


def read_usage(root: Root) -> Usage:
    status = _kilobytes(root.text("proc/self/status"))
    resident, rlimits = status.get("VmRSS", 0), root.text("proc/self/limits")
    limits = [
        Limit(int(found[1]), status.get(field, 0), status.get(field, 0), True)
        for name, field in (("address space", "VmSize"), ("data size", "VmData"))
        if (found := re.search(rf"Max {name}\s+(\d+)", rlimits))
    ]
    if size := read_limits(root).memory_bytes:
        own = status.get("RssAnon", resident)
        limits.append(Limit(size, max(memory_in_use(root), own), own, False))
    return Usage(resident, _kilobytes(root.text("proc/meminfo")).get("MemAvailable"), limits)
