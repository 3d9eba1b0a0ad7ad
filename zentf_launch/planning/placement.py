"""How many instances run, and on which CPUs."""

from typing import NamedTuple

from ..errors import LaunchError
from ..machine import Machine
from ..machine.cpulist import Cpus, format_list
from .division import Cores, divide, grouped, trimmed
from .ranks import Rank
from .request import Request

_BYTES_PER_INSTANCE = 2 << 30
# Under srun, the CPUs outside a mask belong to other jobs.
_UNBINDING = {"mpirun": "give it --bind-to none", "torchrun": "drop its --numa-binding"}


class Share(NamedTuple):
    """The CPUs and threads of one instance."""

    cpus: Cpus
    pinned: bool
    threads: int
    # The most threads that can really run at once.
    capacity: int
    reason: str
    memory_nodes: Cpus


def _allowed_cpus(machine: Machine, request: Request) -> Cpus:
    allowed = set(machine.budget.cpus)
    if request.cpus:
        if outside := set(request.cpus) - allowed:
            raise LaunchError(
                f"--cpus: {format_list(outside)} not allowed here; "
                f"choose from {format_list(allowed)}"
            )
        allowed = set(request.cpus)
    if request.nodes:
        nodes = {node: allowed & set(cpus) for node, cpus in machine.topology.nodes}
        usable = [node for node, cpus in nodes.items() if cpus]
        if outside := set(request.nodes) - set(usable):
            step = f"choose from {format_list(usable)}" if usable else "use --cpus"
            raise LaunchError(f"--nodes: no allowed CPUs in node {format_list(outside)}; {step}")
        allowed = set().union(*(nodes[node] for node in request.nodes))
    return tuple(sorted(allowed))


def _memory_nodes(machine: Machine, cpus: Cpus) -> Cpus:
    nodes = [node for node, own in machine.topology.nodes if not set(cpus).isdisjoint(own)]
    if len(nodes) == len(machine.topology.nodes):
        return ()
    return tuple(node for node in nodes if node in (machine.budget.memory_nodes or nodes))


def _throughput_count(machine: Machine, cores: Cores, usable: int, threads: int | None) -> int:
    """Small teams synchronise least, but every instance holds its own copy of the model."""
    count = usable // (threads or (1 if usable <= 8 else 4))
    if machine.budget.memory_bytes:
        count = min(count, machine.budget.memory_bytes // _BYTES_PER_INSTANCE)
    nodes = grouped(cores, (cpus for _, cpus in machine.topology.nodes))
    return min(usable, max(count, len(nodes)))


def _split(machine: Machine, cores: Cores, count: int, warnings: list[str]) -> list[Cores]:
    if count > len(cores):
        warnings.append(f"{count} instances on {len(cores)} cores must share cores through SMT")
        cores = [(cpu,) for core in cores for cpu in core]
    return divide(machine.topology, cores, count)


def _limit_of_rank(machine: Machine, rank: Rank) -> int | None:
    """A quota is for the whole host, and the scheduler's count for each task."""
    budget = machine.budget
    totals = (budget.quota, budget.scheduler_cpus and budget.scheduler_cpus * rank.tasks)
    return min((max(1, int(total) // rank.local_size) for total in totals if total), default=None)


def _ranks_on_this_mask(machine: Machine, rank: Rank) -> int | None:
    """If the starter has bound this rank. It spreads ranks evenly over masks of one size."""
    budget, topology = machine.budget, machine.topology
    if rank.starter == "srun" and len(budget.cpus) <= (budget.scheduler_cpus or 0):
        return 1
    if rank.starter == "zentf-run":
        return 1 if budget.bound else None
    domains = (*topology.sockets, *(cpus for _, cpus in topology.nodes))
    # torchrun binds only to these, so any other mask is one that all its ranks inherited.
    if not budget.bound or (rank.starter == "torchrun" and budget.cpus not in domains):
        return None
    masks = round(len(budget.available or topology.online) / len(budget.cpus))
    return -(-rank.local_size // masks) if masks > 1 else None


def _idle_warning(machine: Machine, rank: Rank, cores: int, limit: int | None) -> list[str]:
    everything = machine.topology.cores_within(machine.budget.available or machine.topology.online)
    fair = min(len(everything) // rank.local_size, limit or len(everything))
    text = (
        f"{rank.starter} bound each rank to {cores} core(s) where its share is {fair}, so most of "
        f"the machine is idle; {_UNBINDING[rank.starter]}"
    )
    return [text] if fair >= 2 * cores else []


def place(
    machine: Machine,
    request: Request,
    rank: Rank | None,
    tuned_instances: int | None,
    warnings: list[str],
) -> list[Share]:
    topology, budget = machine.topology, machine.budget
    cpus = _allowed_cpus(machine, request)
    cores, limit = topology.cores_within(cpus), budget.thread_limit
    pinned = bool(request.cpus or request.nodes)
    why = (
        "one for each allowed CPU (--smt)" if request.smt else "one for each allowed physical core"
    )

    limit_why = None
    if rank:
        limit = _limit_of_rank(machine, rank)
        sharers = None if pinned else _ranks_on_this_mask(machine, rank)
        only_quota = budget.quota is not None and budget.quota < len(cores) and not pinned
        if sharers == 1 and rank.world == 0 and rank.starter in _UNBINDING:
            warnings += _idle_warning(machine, rank, len(cores), limit)
        elif sharers and sharers > 1:
            # Which of them this one is depends on the starter's mapping, so nothing is pinned.
            limit = min(limit or len(cpus), max(1, len(cpus if request.smt else cores) // sharers))
            limit_why = f"its share of the CPUs that {rank.starter} bound {sharers} ranks to"
        elif not sharers and not only_quota and rank.local_size > 1:
            parts = _split(machine, cores, min(rank.local_size, len(cpus)), warnings)
            cores, pinned = parts[rank.local % len(parts)], True
            why += f" in local rank {rank.local}'s share under {rank.starter}"

    cpu_count = sum(map(len, cores))
    usable = min(len(cores), limit or len(cores))
    # Under a quota alone the CPUs are shared with strangers, and the kernel places threads best.
    floating = usable < len(cores) and not pinned
    teams = grouped(cores, topology.l3_groups or (cpus for _, cpus in topology.nodes))
    count = request.instances or 1
    if not request.instances and request.mode == "latency":
        count = (
            len(teams)
            if usable == len(cores)
            else min(len(teams), -(-usable // max(map(len, teams))))
        )
    elif not request.instances and request.mode == "throughput":
        count = min(
            tuned_instances or _throughput_count(machine, cores, usable, request.threads), cpu_count
        )
    if count > cpu_count:
        raise LaunchError(
            f"{count} instances need {count} CPUs, but only {cpu_count} are allowed; "
            "lower --instances"
        )
    if limit and count > limit:
        warnings.append(
            f"{count} instances share a limit of {limit} CPU(s) and will wait for each other"
        )

    if count == 1 or floating:
        parts = [cores] * count
    else:
        pinned = True
        one_for_each_team = request.mode == "latency" and count == len(teams)
        parts = teams if one_for_each_team else _split(machine, cores, count, warnings)
        if request.threads:
            parts = [trimmed(topology, part, request.threads) for part in parts]

    shares = []
    for index, part in enumerate(parts):
        own = tuple(sorted(cpu for core in part for cpu in core))
        capacity = len(own) if pinned else max(1, len(own) // count)
        if limit:
            capacity = min(capacity, max(1, (limit + count - 1 - index) // count))
        wanted = len(own) if request.smt else len(part)
        reason = (
            why if wanted <= capacity else limit_why or f"its share of the limit of {limit} CPU(s)"
        )
        nodes = _memory_nodes(machine, own) if pinned else ()
        shares.append(Share(own, pinned, min(wanted, capacity), capacity, reason, nodes))
    return shares
