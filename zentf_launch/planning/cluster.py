"""TF_CONFIG for tf.distribute.MultiWorkerMirroredStrategy."""

import itertools
import json
import re
import socket
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from ..errors import LaunchError
from .ranks import MOST_HOSTS, Rank, number, slurm_tasks
from .request import Request

DEFAULT_PORT = 23456
# What all the ranks of one job share. Only srun puts them all in one Slurm step.
_JOB_VARIABLES = {
    "srun": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    "mpirun": ("SLURM_JOB_ID", "PMIX_NAMESPACE"),
    "torchrun": ("SLURM_JOB_ID", "MASTER_PORT"),
}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in listeners]


def expand_hosts(text: str) -> list[str]:
    """A comma-separated list, with Slurm's ranges: `a,node[01-03,07]`."""
    hosts: list[str] = []
    for item in re.findall(r"(?:[^,\[\s]|\[[^\][]*\])+", text):
        names = [""]
        for at, part in enumerate(re.split(r"\[([0-9]{1,5}(?:[,-][0-9]{1,5})*)\]", item)):
            choices = _numbers(part) if at % 2 else iter([part])
            endings = list(itertools.islice(choices, MOST_HOSTS + 1))
            if len(hosts) + len(names) * len(endings) > MOST_HOSTS:
                raise LaunchError(f"--hosts names more than {MOST_HOSTS:,} hosts; check its ranges")
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return hosts


def _numbers(spans: str) -> Iterator[str]:
    for span in spans.split(","):
        first, last = span.split("-")[0], span.split("-")[-1]
        yield from (f"{index:0{len(first)}}" for index in range(int(first), int(last) + 1))


def _address(host: str, default_port: int) -> tuple[str, int]:
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?", host)
    if not found:
        raise LaunchError(f"--hosts: {host!r} is not HOST or HOST:PORT")
    return found[1], int(found[2] or default_port)


def _is_this_host(name: str) -> bool:
    if name.split(".")[0] in ("localhost", socket.gethostname().split(".")[0]):
        return True
    try:
        # Only an address of this machine can be bound. Nothing is sent, and no name is looked up.
        family, _, _, _, address = socket.getaddrinfo(
            name.strip("[]"), 0, flags=socket.AI_NUMERICHOST
        )[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, UnicodeError):
        return False
    return True


def _slurm_hosts(rank: Rank, environ: Mapping[str, str]) -> str | None:
    step, job = environ.get("SLURM_STEP_NODELIST"), environ.get("SLURM_JOB_NODELIST")
    if rank.starter == "mpirun":
        # mpirun's Slurm step holds only its daemons on the other hosts.
        return job
    fits = step and len(expand_hosts(step)) * rank.local_size == rank.world_size
    return (step or job) if fits or rank.starter == "srun" else job or step


def _own_places(names: list[str], environ: Mapping[str, str]) -> list[int]:
    """Where this host is in a list, by Slurm's name for it, or else by its own name or address."""
    nodes = expand_hosts(
        environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST", "")
    )
    node = number(environ, "SLURM_NODEID")
    own = environ.get("SLURMD_NODENAME") or (node is not None and node < len(nodes) and nodes[node])
    by_slurm = [at for at, name in enumerate(names) if own in (name, name.split(".")[0])]
    return by_slurm or [at for at, name in enumerate(names) if _is_this_host(name)]


def _host_index(
    names: list[str], request: Request, rank: Rank | None, environ: Mapping[str, str]
) -> int:
    own, pod = _own_places(names, environ), number(environ, "JOB_COMPLETION_INDEX")
    # A starter numbers hosts in an order of its own, so its number is the last resort.
    variable = {"srun": "SLURM_NODEID", "torchrun": "GROUP_RANK"}.get(
        rank.starter if rank else "", ""
    )
    found = (request.host_index, pod, own[0] if len(own) == 1 else None, number(environ, variable))
    index = next((each for each in found if each is not None), None)
    if index is None or index >= len(names):
        raise LaunchError(
            f"cannot tell which of the {len(names)} hosts this is; pass --host-index, from 0"
        )
    return index


def tf_configs(
    request: Request, count: int, rank: Rank | None, environ: Mapping[str, str]
) -> list[str]:
    """One for each of this launcher's `count` instances."""
    port = request.port or DEFAULT_PORT
    if rank and not request.port:
        # Every rank must reach the same ports without talking, and two jobs different ones.
        job = " ".join(
            environ.get(name, "")
            for name in _JOB_VARIABLES.get(rank.starter, _JOB_VARIABLES["srun"])
        )
        port = 20000 + zlib.crc32(job.encode(errors="replace")) % 10000
    local, local_size = (rank.local, rank.local_size) if rank else (0, 1)
    listed = request.hosts
    if not listed and rank and rank.world_size > local_size:
        listed = _slurm_hosts(rank, environ)
        if not listed:
            raise LaunchError(f"{rank.starter} does not name its other hosts; pass --hosts")
    if listed:
        hosts = [_address(host, port) for host in expand_hosts(listed)]
        tasks = slurm_tasks(environ) if rank and rank.starter == "srun" else []
        if len(tasks) != len(hosts):
            tasks = [local_size] * len(hosts)
        if rank and sum(tasks) != rank.world_size == len(hosts):
            # The list names each rank, not each host.
            own = _own_places([name for name, _ in hosts], environ)
            tasks = [1] * len(hosts)
            first = (own[local] if len(own) == local_size else rank.world) * count
        elif rank and sum(tasks) != rank.world_size:
            raise LaunchError(
                f"--hosts does not fit {rank.world_size} ranks; give one HOST:PORT for each rank"
            )
        else:
            index = _host_index([name for name, _ in hosts], request, rank, environ)
            first = (sum(tasks[:index]) + local) * count
        workers = [
            (name, base + i)
            for (name, base), n in zip(hosts, tasks, strict=True)
            for i in range(n * count)
        ]
    else:
        fixed = rank or request.port
        ports = range(port, port + local_size * count) if fixed else free_ports(count)
        workers, first = [("127.0.0.1", each) for each in ports], local * count
    if len(set(workers)) < len(workers) or not all(0 < each < 65536 for _, each in workers):
        raise LaunchError(
            "the workers' ports overlap or pass 65535; give each host its own HOST:PORT"
        )
    cluster = {"worker": [f"{name}:{each}" for name, each in workers]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": first + i}})
        for i in range(count)
    ]
