"""This process's place among the copies that mpirun, srun or torchrun started."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

MOST_HOSTS = 100_000


class Rank(NamedTuple):
    """A process's number, on its host and in the whole job."""

    starter: str
    local: int
    local_size: int
    world: int
    world_size: int
    # How many of Slurm's tasks the local ranks were given, each with SLURM_CPUS_PER_TASK.
    tasks: int = 1


# Innermost first: torchrun and mpirun are often themselves started inside a Slurm job.
_STARTERS = (
    ("zentf-run", "ZENTF_INSTANCE", "ZENTF_INSTANCES", "ZENTF_INSTANCE", "ZENTF_INSTANCES"),
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"),
    (
        "mpirun",
        *(f"OMPI_COMM_WORLD_{name}" for name in ("LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE")),
    ),
    ("mpirun", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"),
)


def number(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "")
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else None


def _counts(text: str) -> list[int]:
    """One for each node, from a form like `2(x3),1`."""
    runs = re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,5})\))?", text)
    counts = (int(count) for count, repeat in runs for _ in range(int(repeat or 1)))
    return list(itertools.islice(counts, MOST_HOSTS))


def slurm_tasks(environ: Mapping[str, str]) -> list[int]:
    """Tasks on each node of this step."""
    text = environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    # A batch script has the job's counts too, but it is one process and no step.
    if not text and number(environ, "SLURM_STEP_ID") is not None:
        text = environ.get("SLURM_TASKS_PER_NODE", "")
    return _counts(text)


def _tasks_under_mpirun(environ: Mapping[str, str]) -> int:
    """The job's tasks on this host. mpirun gives each a slot, but its own step hides the count."""
    each = number(environ, "SLURM_CPUS_PER_TASK") or 1
    by_cpus = [cpus // each for cpus in _counts(environ.get("SLURM_JOB_CPUS_PER_NODE", ""))]
    return max([1, *_counts(environ.get("SLURM_TASKS_PER_NODE", "")), *by_cpus])


def find_rank(environ: Mapping[str, str]) -> Rank | None:
    for starter, *names in _STARTERS:
        local, local_size, world, world_size = (number(environ, name) for name in names)
        if local is not None and local_size and local < local_size:
            return Rank(
                starter,
                local,
                local_size,
                local if world is None else world,
                world_size or local_size,
                min(_tasks_under_mpirun(environ), local_size) if starter == "mpirun" else 1,
            )
    tasks, node = slurm_tasks(environ), number(environ, "SLURM_NODEID") or 0
    local = number(environ, "SLURM_LOCALID")
    if local is not None and node < len(tasks) and local < tasks[node]:
        world = number(environ, "SLURM_PROCID") or 0
        return Rank("srun", local, tasks[node], world, sum(tasks), tasks[node])
    return None
