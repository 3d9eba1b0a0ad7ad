"""The limits that cgroup v1 and v2 put on this process."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .cpulist import Cpus
from .root import Root

# cgroup v1 spells "no limit" as a number close to 2**63.
_UNLIMITED_BYTES = 1 << 62
_LONGEST_PATH, _MOST_MOUNTS = 4096, 8


class Limits(NamedTuple):
    """The tightest of each limit, over a group and its parents."""

    quota: float | None
    cpuset: Cpus
    memory_nodes: Cpus
    memory_bytes: int | None


class _Mount(NamedTuple):
    """One mounted cgroup hierarchy."""

    # The part of the hierarchy that is mounted: in a container, often its own group.
    subtree: str
    point: str
    controllers: list[str]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _mounts(root: Root) -> list[_Mount]:
    rows = []
    for line in root.text("proc/self/mountinfo").splitlines():
        before, after = (half.split() for half in line.partition(" - ")[::2])
        if len(before) >= 5 and len(after) >= 3:
            rows.append((before[3], before[4], after[0], after[2]))
    if not rows:
        lines = (root.text("proc/self/mounts") or root.text("proc/mounts")).splitlines()
        rows = [("/", row[1], row[2], row[3]) for row in map(str.split, lines) if len(row) >= 4]
    mounts = [
        _Mount(
            _unescaped(subtree), _unescaped(point), options.split(",") if kind == "cgroup" else [""]
        )
        for subtree, point, kind, options in rows
        if kind in ("cgroup", "cgroup2")
    ]
    usual = [
        _Mount("/", f"/sys/fs/cgroup/{name}", [name]) for name in ("", "cpu", "cpuset", "memory")
    ]
    return mounts or usual


def _memberships(root: Root) -> dict[str, str]:
    """Controller to group path. cgroup v2 has the empty name."""
    paths = {}
    for line in root.text("proc/self/cgroup").splitlines():
        if len(fields := line.split(":", 2)) == 3:
            paths.update(dict.fromkeys(fields[1].split(","), fields[2]))
    return paths or dict.fromkeys(("cpuset", ""), root.text("proc/self/cpuset") or "/")


def _quota(root: Root, folder: str) -> float | None:
    words = root.text(f"{folder}/cpu.max").split() or [
        root.text(f"{folder}/cpu.cfs_quota_us"),
        root.text(f"{folder}/cpu.cfs_period_us"),
    ]
    if len(words) == 2 and all(re.fullmatch(r"[1-9][0-9]{0,19}", word) for word in words):
        return int(words[0]) / int(words[1])
    return None


def _memory_limits(root: Root, folder: str) -> Iterator[int | None]:
    # Above memory.high a process is not killed, but slowed to a crawl.
    for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
        yield root.number(f"{folder}/{file}")
    # In v1 this includes parents that a container cannot see.
    found = re.search(
        r"hierarchical_memory_limit ([0-9]{1,20})", root.text(f"{folder}/memory.stat")
    )
    yield int(found[1]) if found else None


def _folder_finder(root: Root) -> Callable[[str], Iterator[str]]:
    mounts, memberships = _mounts(root), _memberships(root)

    def folders(controller: str) -> Iterator[str]:
        """The process's group, then each ancestor: any of them may hold the tightest limit."""
        for name in (controller, ""):
            path = posixpath.normpath("/" + memberships.get(name, "").lstrip("/")[:_LONGEST_PATH])
            found = [mount for mount in mounts if name in mount.controllers]
            holding = [m for m in found if f"{path}/".startswith(m.subtree.rstrip("/") + "/")]
            # Another group's mount says nothing of us, unless a namespace hides our real path.
            for mount in (holding or found)[:_MOST_MOUNTS]:
                parts = path[len(mount.subtree.rstrip("/")) :].split("/") if holding else [""]
                for depth in range(len(parts), 0, -1):
                    yield (mount.point + "/".join(parts[:depth])).strip("/")

    return folders


def memory_in_use(root: Root) -> int:
    """By the group with the tightest limit, less the file cache that the kernel would drop."""

    def tightest(folder: str) -> int:
        return min(filter(None, _memory_limits(root, folder)), default=_UNLIMITED_BYTES)

    # Of groups with equal limits, the outermost holds the others.
    folder = min(reversed([*_folder_finder(root)("memory")]), key=tightest, default="")
    counts = r"^(?:anon|shmem|total_rss|total_shmem) ([0-9]{1,20})$"
    return sum(map(int, re.findall(counts, root.text(f"{folder}/memory.stat"), re.MULTILINE)))


def read_limits(root: Root) -> Limits:
    folders = _folder_finder(root)

    def innermost_set(kind: str) -> Cpus:
        files = (f"cpuset.{kind}.effective", f"cpuset.effective_{kind}", f"cpuset.{kind}", kind)
        found = (root.cpus(f"{folder}/{file}") for folder in folders("cpuset") for file in files)
        return next(filter(None, found), ())

    quotas = (_quota(root, folder) for folder in folders("cpu"))
    sizes = (size for folder in folders("memory") for size in _memory_limits(root, folder))
    return Limits(
        min(filter(None, quotas), default=None),
        innermost_set("cpus"),
        innermost_set("mems"),
        min((size for size in sizes if size and 0 < size < _UNLIMITED_BYTES), default=None),
    )
