"""This process's place among the copies that mpirun, srun or torchrun started."""

import re
from collections.abc import Mapping
from typing import NamedTuple


class Rank(NamedTuple):
    starter: str
    local: int
    local_size: int
    world: int
    world_size: int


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


def slurm_tasks(environ: Mapping[str, str]) -> list[int]:
    """Tasks on each node of this step, from a form like `2(x3),1`."""
    text = environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    # A batch script has the job's counts too, but it is one process and no step.
    if not text and number(environ, "SLURM_STEP_ID") is not None:
        text = environ.get("SLURM_TASKS_PER_NODE", "")
    runs = re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,5})\))?", text)
    return [int(tasks) for tasks, repeat in runs for _ in range(int(repeat or 1))]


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
            )
    tasks, node = slurm_tasks(environ), number(environ, "SLURM_NODEID") or 0
    local = number(environ, "SLURM_LOCALID")
    if local is not None and node < len(tasks) and local < tasks[node]:
        return Rank("srun", local, tasks[node], number(environ, "SLURM_PROCID") or 0, sum(tasks))
    return None
