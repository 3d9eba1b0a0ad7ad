"""`Machine`: one immutable value that answers every question about the hardware."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .caches import Cache, Pages
from .cpu import Cpu, DataType
from .cpulist import Cpus
from .topology import Topology


class Budget(NamedTuple):
    """What this process may use."""

    cpus: Cpus
    quota: float | None = None
    scheduler_cpus: int | None = None
    memory_bytes: int | None = None
    # Empty when every node's memory is allowed.
    memory_nodes: Cpus = ()
    # Whether an affinity mask narrows the cpuset.
    bound: bool = False
    # The cpuset's CPUs, before that mask. Empty for all that are online.
    available: Cpus = ()

    @property
    def thread_limit(self) -> int | None:
        limits = [max(1, int(limit)) for limit in (self.quota, self.scheduler_cpus) if limit]
        return min(limits, default=None)


class Machine(NamedTuple):
    """A host's hardware, and this process's share of it."""

    cpu: Cpu
    topology: Topology
    budget: Budget
    caches: tuple[Cache, ...] = ()
    pages: Pages = Pages()
    system: str = "linux"
    warnings: tuple[str, ...] = ()

    @property
    def dtypes(self) -> dict[str, DataType]:
        return self.cpu.dtypes

    @property
    def threads(self) -> int:
        """The most threads worth using: one for each allowed core, within the quota."""
        cores = len(self.topology.cores_within(self.budget.cpus))
        return min(cores, self.budget.thread_limit or cores)

    @property
    def threads_per_core(self) -> int:
        return max(map(len, self.topology.cores))

    @property
    def cores_per_l3(self) -> int | None:
        return self._most_cores(self.topology.l3_groups) or None

    @property
    def largest_team(self) -> int:
        """The most threads that stay within one L3 group and one NUMA node."""
        allowed = set(self.budget.cpus)
        nodes = [allowed.intersection(cpus) for _, cpus in self.topology.nodes] or [allowed]
        shared = (node & set(l3) for node in nodes for l3 in self.topology.l3_groups or [allowed])
        return min(self.threads, self._most_cores(filter(None, shared)) or self.threads)

    def _most_cores(self, groups: Iterable[Iterable[int]]) -> int:
        return max((len(self.topology.cores_within(group)) for group in groups), default=0)

    def per_core_bytes(self, cache: Cache) -> int:
        return cache.size_bytes // max(1, cache.shared_by_cpus // self.threads_per_core)

    def __str__(self) -> str:
        cpu, topology = self.cpu, self.topology
        kind = ", ".join(filter(None, (cpu.microarchitecture, cpu.codename, cpu.isa)))
        return (
            f"{cpu.brand or cpu.arch or 'unknown CPU'}{f' ({kind})' if kind else ''}, "
            f"{len(topology.cores)} cores, {len(topology.online)} CPUs, budget {self.threads}"
        )

    def as_json(self) -> dict[str, Any]:
        cpu, topology, budget = self.cpu, self.topology, self.budget
        facts = (
            "arch vendor brand microarchitecture codename zen_generation family model stepping "
            "isa isa_cap prefer_ymm vector_bits int8_weight_scale fast_int8"
        )
        return {
            "summary": str(self),
            "cpu": {name: getattr(cpu, name) for name in facts.split()},
            "topology": {
                "online_cpus": len(topology.online),
                "cores": len(topology.cores),
                "sockets": len(topology.sockets) or None,
                "numa_nodes": len(topology.nodes) or None,
                "l3_groups": len(topology.l3_groups) or None,
                "threads_per_core": self.threads_per_core,
                "cores_per_l3": self.cores_per_l3,
                "efficiency_cpus": list(topology.efficiency_cpus),
            },
            "budget": {
                "cpus": list(budget.cpus),
                "quota": budget.quota,
                "threads": self.threads,
                "largest_team": self.largest_team,
                "memory_bytes": budget.memory_bytes,
            },
            "caches": [
                {**cache._asdict(), "per_core_bytes": self.per_core_bytes(cache)}
                for cache in self.caches
            ],
            "pages": self.pages._asdict(),
            "dtypes": {name: answer._asdict() for name, answer in self.dtypes.items()},
            "warnings": list(self.warnings),
        }
