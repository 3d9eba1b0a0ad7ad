"""Plans under mpirun, Slurm, torchrun and Kubernetes."""

import json
import os
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BIN,
    WITH_PLUGIN,
    machine,
    needs_two_cores,
    plan_for,
    run,
    sysfs,
    topology,
    write_tree,
)

from zentf_launch import probe
from zentf_launch.planning.cluster import expand_hosts

LAYOUT = topology(sockets=2, cores=16)


def mpirun(local, size, world=None, world_size=None):
    values = local, size, local if world is None else world, world_size or size
    names = (f"OMPI_COMM_WORLD_{name}" for name in ("LOCAL_RANK", "LOCAL_SIZE", "RANK", "SIZE"))
    return dict(zip(names, map(str, values), strict=True))


def bound(cpus, **budget):
    return machine(layout=LAYOUT, cpus=tuple(range(cpus)), bound=cpus < 32, **budget)


TORCHRUN = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
DAEMON = {"SLURM_STEP_ID": "0", "SLURM_TASKS_PER_NODE": "1", "SLURM_JOB_CPUS_PER_NODE": "32(x2)"}


@pytest.mark.parametrize(
    ("on", "environ", "threads", "cpus"),
    [
        (bound(16), mpirun(0, 8), 4, 16),
        (bound(16), mpirun(2, 3), 8, 16),
        (bound(16), mpirun(1, 2), 16, 16),
        (bound(4), mpirun(0, 8), 4, 4),
        (bound(32), mpirun(0, 8), 4, 4),
        (bound(32, scheduler_cpus=8), mpirun(0, 4) | {"SLURM_TASKS_PER_NODE": "4"}, 8, 8),
        (bound(32, scheduler_cpus=8), mpirun(0, 4) | DAEMON, 8, 8),
        (bound(32, scheduler_cpus=8), mpirun(0, 4) | {"SLURM_TASKS_PER_NODE": "1"}, 2, 8),
        (bound(32, scheduler_cpus=8), TORCHRUN | {"SLURM_TASKS_PER_NODE": "4"}, 4, 16),
        (bound(16), TORCHRUN, 16, 16),
        (bound(8), TORCHRUN, 4, 4),
    ],
)
def test_each_rank_gets_its_share(on, environ, threads, cpus):
    plan = plan_for(on, environ=environ)
    assert (int(plan.threads), len(plan.instances[0].cpus), plan.warnings) == (threads, cpus, ())


def test_a_binding_that_idles_the_machine_is_named_once():
    first, second = (plan_for(bound(1), environ=mpirun(rank, 2)) for rank in (0, 1))
    assert ["--bind-to none" in each and "16" in each for each in first.warnings] == [True]
    assert (first.threads, second.warnings) == ("1", ())
    assert plan_for(bound(1, scheduler_cpus=1), environ=mpirun(0, 2)).warnings == ()


def test_torchruns_own_single_thread_is_replaced():
    environ = TORCHRUN | {"OMP_NUM_THREADS": "1"}
    plan = plan_for(bound(32), WITH_PLUGIN, environ, backend="zentf")
    assert plan.instances[0].env["OMP_NUM_THREADS"] == "16"


@pytest.mark.parametrize("name", ["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"])
@pytest.mark.parametrize("value", ["0", "2,1"])
def test_a_value_that_means_every_cpu_gets_the_warning(name, value):
    plan = plan_for(bound(32, quota=2), environ={name: value})
    assert ["more threads than the 2" in each for each in plan.warnings] == [True]


def environment_of(starter, hosts, host, local, size, order):
    """As each starter leaves it, inside one Slurm job."""
    found = {"SLURM_JOB_ID": "5", "SLURM_JOB_NODELIST": ",".join(hosts), "SLURM_NODEID": str(host)}
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": ",".join(hosts)}
    total = size * len(hosts)
    if starter == "srun":
        tasks = {"SLURM_STEP_TASKS_PER_NODE": f"{size}(x{len(hosts)})", "SLURM_LOCALID": str(local)}
        return found | step | tasks | {"SLURM_PROCID": str(host * size + local)}
    if starter == "torchrun":
        ranks = local, size, order[host], order[host] * size + local, total
        names = "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "RANK", "WORLD_SIZE"
        return found | step | dict(zip(names, map(str, ranks), strict=True))
    daemons = step | {"SLURM_STEP_NODELIST": ",".join(hosts[1:]), "SLURM_NODEID": str(host - 1)}
    ranks = mpirun(local, size, local * len(hosts) + host, total) | {"PMIX_NAMESPACE": "77"}
    return found | (daemons if host else {}) | ranks


@given(
    st.sampled_from(["srun", "mpirun", "torchrun"]),
    st.integers(2, 4).flatmap(lambda count: st.permutations(range(count))),
    st.integers(1, 3),
    st.booleans(),
)
def test_every_rank_of_a_job_computes_one_cluster(starter, order, size, names_hosts):
    hosts, configs = [f"node{8 + at}" for at in range(len(order))], []
    listed = ",".join(hosts[at] for at in reversed(order)) if names_hosts else None
    for host, name in enumerate(hosts):
        for local in range(size):
            environ = environment_of(starter, hosts, host, local, size, order)
            plan = plan_for(environ=environ, cluster=True, hosts=listed)
            configs.append(config := json.loads(plan.instances[0].env["TF_CONFIG"]))
            assert config["cluster"]["worker"][config["task"]["index"]].startswith(f"{name}:")
    assert all(each["cluster"] == configs[0]["cluster"] for each in configs)
    assert sorted(each["task"]["index"] for each in configs) == list(range(len(configs)))


def test_ranges_of_hosts():
    assert expand_hosts("a,r[1-2]n[09-10]") == ["a", "r1n09", "r1n10", "r2n09", "r2n10"]


def test_a_kubernetes_service_is_no_option():
    link = {"ZENTF_RUN_PORT": "tcp://10.0.0.11:8501"}
    done = run("zentf-run", "-c", "import os; print(os.environ['ZENTF_RUN_PORT'])", env=link)
    assert done.stdout == "tcp://10.0.0.11:8501\n"


@pytest.mark.parametrize(
    "files",
    [
        {"memory/memory.stat": f"cache 1\nhierarchical_memory_limit {1 << 29}"},
        {"memory.high": 1 << 29, "memory.max": "max"},
    ],
)
def test_memory_limits_that_are_not_the_groups_own_maximum(tmp_path, files):
    write_tree(tmp_path, sysfs(LAYOUT) | {f"sys/fs/cgroup/{name}": x for name, x in files.items()})
    assert "GLIBC_TUNABLES" not in plan_for(probe(tmp_path, {})).instances[0].env


def test_another_groups_mount_is_not_read(tmp_path):
    mounts = (f"1 1 0:1 /{name} /{name} rw - cgroup2 none rw" for name in ("theirs", "mine"))
    files = {"proc/self/mountinfo": "\n".join(mounts), "proc/self/cgroup": "0::/mine"}
    write_tree(tmp_path, sysfs(LAYOUT) | files | {"mine/cpu.max": "8 1", "theirs/cpu.max": "1 1"})
    assert probe(tmp_path, {}).threads == 8


@needs_two_cores
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_real_mpirun_with_its_own_binding():
    code = "import os; os.write(1, f'{sorted(os.sched_getaffinity(0))}\\n'.encode())"
    options = "--allow-run-as-root", "--oversubscribe", "-n", "2"
    shown = run(
        "mpirun", *options, BIN / "zentf-run", "--python", sys.executable, "-c", code
    ).stdout
    first, second = map(json.loads, shown.splitlines())
    assert set(first).isdisjoint(second)
    assert {*first, *second} <= os.sched_getaffinity(0)
