"""Gathers a `Machine`. What cannot be read becomes a warning and an unknown, never an error."""

import os
import re
import sys
from collections.abc import Mapping

from . import isa
from .caches import meminfo, read_caches, read_pages
from .cgroups import read_limits
from .cpuinfo import read_cpu
from .cpulist import Cpus, parse_list
from .description import Budget, Machine
from .root import MOST_CPUS, Root, open_root
from .topology import CPU_FOLDER, Topology, read_topology


def _affinity(root: Root) -> Cpus:
    try:
        if root.live:
            return tuple(sorted(os.sched_getaffinity(0)))
        found = re.search(r"Cpus_allowed_list:(.*)", root.text("proc/self/status"))
        return parse_list(found[1])[:MOST_CPUS] if found else ()
    except (OSError, ValueError):
        return ()


def _narrowed(cpus: Cpus, mask: Cpus) -> Cpus:
    return tuple(sorted(set(cpus) & set(mask))) or cpus


def read_machine(root: Root) -> Machine:
    warnings = []
    cpu, affinity, topology = read_cpu(root), _affinity(root), read_topology(root)
    # A sandbox can show a sysfs that knows nothing of the CPUs that the kernel really gives us.
    if topology is None or (root.live and not set(affinity) <= set(topology.online)):
        listed = re.findall(
            r"^processor[ \t]*:[ \t]*(\d{1,4})$", root.text("proc/cpuinfo"), re.MULTILINE
        )
        online = affinity or tuple(sorted({*map(int, listed)})) or (0,)
        topology = Topology(online, tuple((cpu,) for cpu in online))
        warnings.append(
            f"cannot read the CPU layout from /{CPU_FOLDER}; assuming {len(online)} "
            "separate core(s), which --threads overrides"
        )
    if cpu.vendor is None and cpu.arch != "riscv64":
        warnings.append("cannot identify the CPU from /proc/cpuinfo; its features are unknown")
    limits, memory = read_limits(root), meminfo(root)
    available = _narrowed(topology.online, limits.cpuset)
    # The live mask already holds the cpuset, and is the kernel's last word.
    cpus = affinity if root.live and affinity else _narrowed(available, affinity)
    budget = Budget(
        cpus,
        limits.quota,
        memory_bytes=min(filter(None, (limits.memory_bytes, memory.get("MemTotal"))), default=None),
        memory_nodes=limits.memory_nodes,
        bound=len(cpus) < len(available),
        available=available,
    )
    page = os.sysconf("SC_PAGE_SIZE") if root.live else 4096 if cpu.arch == "x86_64" else None
    caches = read_caches(root, f"{CPU_FOLDER}/cpu{cpus[0]}")
    pages = read_pages(root, memory, page)
    return Machine(cpu, topology, budget, caches, pages, warnings=tuple(warnings))


def probe(
    sysroot: "str | os.PathLike[str] | None" = None,
    environ: Mapping[str, str] | None = None,
    *,
    cpuid: bool = False,
) -> Machine:
    """This machine, or the one captured in `sysroot`. `cpuid` adds the flags that /proc hides."""
    environ = os.environ if environ is None else environ
    if sysroot is None and not sys.platform.startswith("linux"):
        from .portable import read_portable

        machine = read_portable()
    else:
        machine = read_machine(open_root(None if sysroot is None else os.fspath(sysroot)))
    cpu = machine.cpu
    if cpuid and sysroot is None:
        from .cpuid import with_hidden_flags

        cpu = with_hidden_flags(cpu)

    def onednn(name: str) -> str:
        return environ.get(f"ONEDNN_{name}") or environ.get(f"DNNL_{name}", "")

    cpu = cpu._replace(
        isa_cap=isa.cap_named(onednn("MAX_CPU_ISA")),
        prefer_ymm=onednn("CPU_ISA_HINTS").upper() == "PREFER_YMM",
    )
    slurm = environ.get("SLURM_CPUS_PER_TASK", "")
    granted = int(slurm) if re.fullmatch(r"[0-9]{1,6}", slurm) else 0
    return machine._replace(cpu=cpu, budget=machine.budget._replace(scheduler_cpus=granted or None))


def environment_at_start() -> dict[str, str] | None:
    """As the kernel handed it over, before any code of this process could change it."""
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = (os.fsdecode(each).partition("=") for each in file.read().split(b"\0"))
    except OSError:
        return None
    return {name: value for name, equals, value in reversed(list(pairs)) if name and equals}
