"""Caches and huge pages."""

import re
from typing import NamedTuple

from .root import Root

_ORDER_OF_A_HUGE_PAGE = "9"


class Cache(NamedTuple):
    """One CPU cache."""

    level: int
    size_bytes: int
    ways: int | None
    sets: int | None
    line_bytes: int | None
    shared_by_cpus: int


class Pages(NamedTuple):
    """The page sizes, and what is on offer of huge pages."""

    # The kernel's transparent huge page mode: always, madvise or never.
    transparent: str | None = None
    huge_bytes: int | None = None
    reserved_huge: int | None = None
    base_bytes: int | None = None
    # Whether this virtual machine hands its free huge pages back to the host, and keeps small ones.
    huge_go_to_host: bool = False


def cache_folder(root: Root, cpu_folder: str, level: int) -> str | None:
    """The data or unified cache of that level. Its index is usually the level, so start there."""
    for index in sorted(root.numbered(f"{cpu_folder}/cache", "index"), key=lambda i: i != level):
        folder = f"{cpu_folder}/cache/index{index}"
        if root.number(f"{folder}/level") == level and root.text(f"{folder}/type") != "Instruction":
            return folder
    return None


def read_caches(root: Root, cpu_folder: str) -> tuple[Cache, ...]:
    caches = []
    for level in (1, 2, 3):
        folder = cache_folder(root, cpu_folder, level)
        if folder and (size := re.fullmatch(r"(\d{1,12})([KM]?)", root.text(f"{folder}/size"))):
            sharers = root.cpus(f"{folder}/shared_cpu_list", f"{folder}/shared_cpu_map")
            caches.append(
                Cache(
                    level,
                    int(size[1]) << {"": 0, "K": 10, "M": 20}[size[2]],
                    root.number(f"{folder}/ways_of_associativity"),
                    root.number(f"{folder}/number_of_sets"),
                    root.number(f"{folder}/coherency_line_size"),
                    len(sharers) or 1,
                )
            )
    return tuple(caches)


def meminfo(root: Root) -> dict[str, int]:
    found = re.findall(r"^(\w+):\s+(\d{1,20})( kB)?", root.text("proc/meminfo"), re.MULTILINE)
    return {name: int(value) * (1024 if unit else 1) for name, value, unit in found}


def read_pages(root: Root, memory: dict[str, int], base_bytes: int | None) -> Pages:
    mode = re.search(r"\[(\w+)\]", root.text("sys/kernel/mm/transparent_hugepage/enabled"))
    transparent = mode[1] if mode else None
    huge_bytes, reserved = memory.get("Hugepagesize"), memory.get("HugePages_Total")
    order = root.text("sys/module/page_reporting/parameters/page_reporting_order").strip()
    return Pages(transparent, huge_bytes, reserved, base_bytes, order == _ORDER_OF_A_HUGE_PAGE)
