"""Divides cores among instances along the machine's own boundaries."""

from collections.abc import Iterable, Sequence

from ..machine.cpulist import Cpus
from ..machine.topology import Topology

Cores = list[Cpus]


def grouped(cores: Cores, groups: Iterable[Cpus]) -> list[Cores]:
    """The cores of each group that has any. Cores in no group form one more."""
    owner = {cpu: index for index, group in enumerate(groups) for cpu in group}
    found: dict[int, Cores] = {}
    for core in cores:
        found.setdefault(owner.get(core[0], -1), []).append(core)
    return list(found.values())


def _apportion(count: int, sizes: Sequence[int]) -> list[int]:
    """At least one for each; every further one goes where the shares stay largest."""
    given = [1] * len(sizes)
    for _ in range(count - len(sizes)):
        given[max(range(len(sizes)), key=lambda i: sizes[i] / (given[i] + 1))] += 1
    return given


def _divide(cores: Cores, count: int, levels: Sequence[Iterable[Cpus]]) -> list[Cores]:
    groups = grouped(cores, levels[0]) if levels else [[core] for core in cores]
    if count > len(groups):
        counts = _apportion(count, [len(group) for group in groups])
        return [
            part
            for group, n in zip(groups, counts, strict=True)
            for part in _divide(group, n, levels[1:])
        ]
    runs = (groups[i * len(groups) // count : (i + 1) * len(groups) // count] for i in range(count))
    return [[core for group in run for core in group] for run in runs]


def divide(topology: Topology, cores: Cores, count: int) -> list[Cores]:
    """Disjoint shares. One spans nodes only if there are fewer instances than nodes."""
    nodes = [cpus for _, cpus in topology.nodes]
    by_socket = [core for socket in grouped(cores, topology.sockets) for core in socket]
    return _divide(by_socket, count, [nodes, topology.l3_groups])


def trimmed(topology: Topology, cores: Cores, threads: int) -> Cores:
    """As few whole L3 groups as hold `threads`, from as few nodes as possible."""
    kept: Cores = []
    nodes = grouped(cores, (cpus for _, cpus in topology.nodes))
    for node in sorted(nodes, key=len, reverse=True):
        for group in grouped(node, topology.l3_groups):
            if len(kept) < threads:
                kept += group
    return kept
