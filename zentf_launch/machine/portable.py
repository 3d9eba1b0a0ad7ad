"""A plain description of a machine that has no /proc and /sys: macOS and Windows."""

import platform
import sys

import cpuinfo
import psutil

from .cpu import Cpu
from .cpuinfo import arch_named
from .description import Budget, Machine
from .topology import Topology

# py-cpuinfo's spelling to the kernel's.
_FLAGS = {"avx512vnni": "avx512_vnni", "avx512bf16": "avx512_bf16", "avx1.0": "avx"}


def read_portable() -> Machine:
    warnings: tuple[str, ...] = ()
    try:
        found = cpuinfo.get_cpu_info()
    except Exception as error:  # py-cpuinfo raises a bare Exception for an unknown CPU.
        found, warnings = {}, (f"cannot identify the CPU ({error}); its features are unknown",)
    cpu = Cpu(
        arch_named(platform.machine()),
        found.get("vendor_id_raw"),
        found.get("brand_raw"),
        found.get("family"),
        found.get("model"),
        found.get("stepping"),
        flags=frozenset(_FLAGS.get(flag, flag) for flag in found.get("flags", ())),
    )
    logical = psutil.cpu_count() or 1
    physical = min(psutil.cpu_count(logical=False) or logical, logical)
    online = tuple(range(logical))
    cores = tuple(
        online[i * logical // physical : (i + 1) * logical // physical] for i in range(physical)
    )
    process = psutil.Process()
    allowed = tuple(process.cpu_affinity() or ()) if hasattr(process, "cpu_affinity") else ()
    budget = Budget(allowed or online, memory_bytes=psutil.virtual_memory().total)
    return Machine(cpu, Topology(online, cores), budget, system=sys.platform, warnings=warnings)
