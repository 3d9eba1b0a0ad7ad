import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import machine, plan_for, topology

from zentf_launch import LaunchError

TURIN = machine(layout=topology(sockets=2, groups=16, cores=8, smt=2))


def threads(plan):
    return [int(each.env["TF_NUM_INTRAOP_THREADS"]) for each in plan.instances]


def assert_well_placed(on, plan):
    count = len(plan.instances)
    assert all(each.cpus and set(each.cpus) <= set(on.budget.cpus) for each in plan.instances)
    assert min(threads(plan)) >= 1
    assert sum(threads(plan)) <= max(count, on.threads)
    if count == 1 or not plan.instances[0].pinned:
        return
    owners = {cpu: index for index, each in enumerate(plan.instances) for cpu in each.cpus}
    assert len(owners) == sum(len(each.cpus) for each in plan.instances) == len(on.budget.cpus)
    cores = on.topology.cores_within(on.budget.cpus)
    if count <= len(cores):
        assert all(len({owners[cpu] for cpu in core}) == 1 for core in cores)
    nodes = [set(cpus) for _, cpus in on.topology.nodes if set(cpus) & set(owners)]
    if count > len(nodes):
        assert all(
            sum(bool(node & set(each.cpus)) for node in nodes) <= 1 for each in plan.instances
        )


@st.composite
def machines(draw):
    layout = topology(
        *(draw(st.integers(1, most)) for most in (2, 3, 3, 4, 2)), first=draw(st.integers(0, 5))
    )
    allowed = draw(st.just(layout.online) | st.sets(st.sampled_from(layout.online), min_size=1))
    quota, slurm = draw(st.none() | st.floats(0.1, 40)), draw(st.none() | st.integers(1, 20))
    return machine(layout=layout, cpus=tuple(sorted(allowed)), quota=quota, scheduler_cpus=slurm)


@given(machines(), st.data())
def test_any_machine_and_limits(on, data):
    count = data.draw(st.integers(1, len(on.budget.cpus)))
    for options in ({}, {"instances": count}, {"mode": "latency"}, {"mode": "throughput"}):
        assert_well_placed(on, plan_for(on, **options))
    assert threads(plan_for(on)) == [on.threads]


@given(st.integers(2, 256))
def test_turin(count):
    plan = plan_for(TURIN, instances=count)
    assert_well_placed(TURIN, plan)
    assert all(each.memory_nodes == (each.cpus[0] // 128,) for each in plan.instances)
    for each in plan.instances:
        touched = [set(group) for group in TURIN.topology.l3_groups if set(group) & set(each.cpus)]
        assert set().union(*touched) == set(each.cpus) if count <= 32 else len(touched) == 1


def test_modes():
    assert (
        tuple(each.cpus for each in plan_for(TURIN, mode="latency").instances)
        == TURIN.topology.l3_groups
    )
    assert threads(plan_for(TURIN, mode="throughput")) == [4] * 64
    small = TURIN._replace(budget=TURIN.budget._replace(memory_bytes=1 << 30))
    assert threads(plan_for(small, mode="throughput")) == [128, 128]


def test_a_quota_alone_divides_threads_and_pins_nothing():
    plan = plan_for(machine(layout=TURIN.topology, quota=5.5), instances=2)
    assert (threads(plan), [each.pinned for each in plan.instances]) == ([3, 2], [False, False])


def test_cpus_nodes_and_smt():
    assert threads(plan_for(TURIN, smt=True)) == [512]
    assert threads(plan_for(TURIN, cpus=(0, 1, 256))) == [2]
    assert plan_for(TURIN, nodes=(1,)).instances[0].cpus == TURIN.topology.nodes[1][1]


@pytest.mark.parametrize("options", [{"instances": 5}, {"cpus": (9,)}, {"nodes": (1,)}])
def test_what_the_machine_lacks_is_an_error(options):
    with pytest.raises(LaunchError, match="allowed"):
        plan_for(**options)


MPI = {
    f"OMPI_COMM_WORLD_{name}": value
    for name, value in {"LOCAL_RANK": "1", "LOCAL_SIZE": "2", "RANK": "1", "SIZE": "2"}.items()
}
SLURM = {
    "SLURM_LOCALID": "1",
    "SLURM_PROCID": "4",
    "SLURM_NODEID": "1",
    "SLURM_STEP_TASKS_PER_NODE": "3,2(x2)",
    "SLURM_STEP_NODELIST": "n[08-09],big",
}
TORCH = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}


@pytest.mark.parametrize("environ", [MPI, SLURM, TORCH])
def test_a_rank_takes_its_share(environ):
    assert plan_for(environ=environ).instances[0].cpus == (2, 3)


def test_a_bound_rank_and_a_batch_script_keep_their_cpus():
    assert plan_for(machine(cpus=(0, 1), bound=True), environ=MPI).instances[0].cpus == (0, 1)
    assert threads(plan_for(environ={"SLURM_LOCALID": "0", "SLURM_TASKS_PER_NODE": "4"})) == [4]


def configs(**options):
    return [
        json.loads(each.env["TF_CONFIG"]) for each in plan_for(cluster=True, **options).instances
    ]


def test_cluster_from_hosts():
    found = configs(instances=2, hosts="a.example,b.example:7000", host_index=1, port=6000)
    assert found[0]["cluster"]["worker"] == [
        "a.example:6000",
        "a.example:6001",
        "b.example:7000",
        "b.example:7001",
    ]
    assert [each["task"]["index"] for each in found] == [2, 3]
    with pytest.raises(LaunchError, match="--host-index"):
        configs(hosts="a.example,b.example")


def test_cluster_from_slurm():
    (found,) = configs(environ=SLURM, port=1000)
    assert found["cluster"]["worker"] == [
        "n08:1000",
        "n08:1001",
        "n08:1002",
        "n09:1000",
        "n09:1001",
        "big:1000",
        "big:1001",
    ]
    assert found["task"]["index"] == 4
