"""How CPUs group into cores, L3 caches, NUMA nodes and sockets, from sysfs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .caches import cache_folder
from .cpulist import Cpus
from .root import Root

CPU_FOLDER = "sys/devices/system/cpu"
NODE_FOLDER = "sys/devices/system/node"


class Topology(NamedTuple):
    """Groups hold online CPUs only. A kind of group that the kernel does not describe is empty."""

    online: Cpus
    cores: tuple[Cpus, ...]
    sockets: tuple[Cpus, ...] = ()
    nodes: tuple[tuple[int, Cpus], ...] = ()
    l3_groups: tuple[Cpus, ...] = ()
    efficiency_cpus: Cpus = ()

    def cores_within(self, cpus: Iterable[int]) -> list[Cpus]:
        wanted = set(cpus)
        trimmed = (tuple(cpu for cpu in core if cpu in wanted) for core in self.cores)
        return [core for core in trimmed if core]


def _groups(online: Cpus, siblings_of: Callable[[int], Cpus]) -> tuple[Cpus, ...]:
    """Asks once a group, not once a CPU. Sibling lists are used because core ids repeat."""
    left, groups = set(online), []
    for cpu in online:
        if cpu in left and cpu in (siblings := siblings_of(cpu)):
            groups.append(tuple(other for other in siblings if other in left))
            left.difference_update(siblings)
    return tuple(groups)


def _online(root: Root) -> Cpus:
    folders = root.numbered(CPU_FOLDER, "cpu")
    listed = root.cpus(f"{CPU_FOLDER}/online")
    if listed:
        return listed
    return tuple(cpu for cpu in folders if root.text(f"{CPU_FOLDER}/cpu{cpu}/online") != "0")


def _efficiency_cpus(root: Root, cores: tuple[Cpus, ...]) -> Cpus:
    if atoms := root.cpus("sys/devices/cpu_atom/cpus"):
        return atoms
    if root.number(f"{CPU_FOLDER}/cpu{cores[0][0]}/cpu_capacity"):
        capacity = {c: root.number(f"{CPU_FOLDER}/cpu{c[0]}/cpu_capacity") or 0 for c in cores}
        # Cores of one kind differ by a few percent.
        bar = 0.8 * max(capacity.values())
        if slow := [cpu for core in cores if 0 < capacity[core] < bar for cpu in core]:
            return tuple(sorted(slow))
    # Older kernels do not name Intel's E-cores: they have no SMT and share an L2 in fours.
    singles = [core[0] for core in cores if len(core) == 1]
    if len(singles) == len(cores):
        return ()
    return tuple(cpu for cpu in singles if len(_sharing(root, cpu, 2)) >= 4)


def _sharing(root: Root, cpu: int, level: int) -> Cpus:
    folder = cache_folder(root, f"{CPU_FOLDER}/cpu{cpu}", level)
    return root.cpus(f"{folder}/shared_cpu_list", f"{folder}/shared_cpu_map") if folder else ()


def read_topology(root: Root) -> Topology | None:
    online = _online(root)
    if not online:
        return None
    is_online = set(online).__contains__

    def siblings(cpu: int, name: str) -> Cpus:
        path = f"{CPU_FOLDER}/cpu{cpu}/topology/{name}"
        return root.cpus(f"{path}_list", path)

    def core(cpu: int) -> Cpus:
        found = siblings(cpu, "thread_siblings") or siblings(cpu, "core_cpus")
        return found if cpu in found else (cpu,)

    def socket(cpu: int) -> Cpus:
        if root.number(f"{CPU_FOLDER}/cpu{cpu}/topology/physical_package_id") == -1:
            return ()
        return siblings(cpu, "core_siblings") or siblings(cpu, "package_cpus")

    nodes = []
    for node in root.numbered(NODE_FOLDER, "node"):
        folder = f"{NODE_FOLDER}/node{node}"
        if cpus := tuple(filter(is_online, root.cpus(f"{folder}/cpulist", f"{folder}/cpumap"))):
            nodes.append((node, cpus))
    cores = _groups(online, core)
    return Topology(
        online,
        cores,
        _groups(online, socket),
        tuple(nodes),
        _groups(online, lambda cpu: _sharing(root, cpu, 3)),
        tuple(filter(is_online, _efficiency_cpus(root, cores))),
    )
