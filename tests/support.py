"""Real processes, and invented machines."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from zentf_launch.machine import Machine
from zentf_launch.machine.cpu import Cpu
from zentf_launch.machine.cpulist import format_list
from zentf_launch.machine.description import Budget
from zentf_launch.machine.topology import Topology
from zentf_launch.planning.planner import make_plan
from zentf_launch.planning.program import Program
from zentf_launch.planning.request import Request
from zentf_launch.planning.stack import Plugin, Stack

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = Path(__file__).parent / "programs"
BIN = Path(sys.executable).parent

AVX2 = "sse2 pni ssse3 sse4_1 avx avx2 fma"
AVX512 = f"{AVX2} avx512f avx512dq avx512bw avx512vl"
BF16 = f"{AVX512} avx512_vnni avx512_bf16"
ZEN3 = Cpu("x86_64", "AuthenticAMD", "AMD EPYC", 25, 1, flags=frozenset(AVX2.split()))
ZEN4 = ZEN3._replace(model=17, flags=frozenset(BF16.split()))
INTEL = Cpu("x86_64", "GenuineIntel", "Xeon", 6, 143, flags=frozenset(BF16.split()))
NEWEST = Stack("/env/bin/python", "2.22.0", keras="3.16.0", numpy="2.4.0")
WITH_PLUGIN = Stack(
    "/env/bin/python",
    "2.21.0",
    keras="3.15.1",
    numpy="1.26.4",
    plugin=Plugin("2.21.0.0", built_for="2.21.0"),
)

AT_ONCE = {"ZENTF_LAUNCH_PATIENCE": "0"}

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def without_launch_variables(home):
    """Neither the developer's variables nor their tuned table reach a test."""
    ours = "TF_ OMP_ KMP_ ZENDNN ZENTF_RUN_ ZENTF_LAUNCH_ SLURM_ ONEDNN_ GLIBC_TUNABLES"
    prefixes = (*ours.split(), "VIRTUAL_ENV", "CONDA_PREFIX")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    for name in "XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_STATE_HOME XDG_CACHE_HOME KERAS_HOME".split():
        environ[name] = tempfile.mkdtemp(dir=home)
    # What one test's programs learned must not steer another's.
    return environ | {"ZENTF_RUN_CACHE": "off"}


def run(*command, env=None, status=0, timeout=300, **options):
    """One of our commands, or any other. Checks its status, and that it shows no traceback."""
    first = BIN / command[0] if str(command[0]).startswith("zentf-") else command[0]
    done = subprocess.run(
        [first, *map(str, command[1:])],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert status is None or done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    assert status is None or "Traceback" not in done.stderr, done.stderr[-4000:]
    return done


def under_both(tmp_path, program, *args, status=0):
    """The run under `python`, and the run under `zentf-run`, each in a folder of its own."""
    runs = []
    for name, command in (("plain", sys.executable), ("ours", "zentf-run")):
        (folder := tmp_path / name).mkdir()
        runs.append(run(command, PROGRAMS / program, *args, cwd=folder, env=AT_ONCE, status=status))
    assert runs[0].stdout == runs[1].stdout, runs[1].stderr[-3000:]
    return runs[1]


def permitted(*command):
    if run("sh", "-c", '"$@"', "sh", *command, status=None).returncode:
        pytest.skip(f"{' '.join(command)} is missing or not permitted here")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def topology(sockets=1, nodes=1, groups=1, cores=4, smt=1, first=0):
    """Counts are for each parent. Siblings are numbered as on EPYC, a whole machine apart."""
    total = sockets * nodes * groups * cores
    all_cores = [
        tuple(first + core + thread * total for thread in range(smt)) for core in range(total)
    ]

    def spans(size):
        return tuple(
            tuple(sorted(cpu for core in all_cores[at : at + size] for cpu in core))
            for at in range(0, total, size)
        )

    numbered = tuple(enumerate(spans(groups * cores), first))
    return Topology(
        spans(total)[0], tuple(all_cores), spans(nodes * groups * cores), numbered, spans(cores)
    )


def machine(cpu=ZEN3, layout=None, **budget):
    layout = layout or topology()
    return Machine(cpu, layout, Budget(**{"cpus": layout.online} | budget))


def plan_for(on=None, stack=NEWEST, environ=None, table=(), **request):
    program = Program(("python", "/work/train.py"), stack.python, ("/work/train.py",))
    return make_plan(on or machine(), stack, program, Request(**request), environ or {}, table)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def sysfs(layout):
    """The files that describe a topology."""
    system = "sys/devices/system"
    files = {
        "proc/cpuinfo": "processor: 0\nvendor_id: AuthenticAMD\ncpu family: 25\nmodel: "
        f"1\nmodel name: AMD EPYC\nflags: {AVX2}",
        f"{system}/cpu/online": format_list(layout.online),
    }
    lists = {
        "topology/thread_siblings_list": layout.cores,
        "topology/core_siblings_list": layout.sockets,
        "cache/index3/shared_cpu_list": layout.l3_groups,
    }
    for name, groups in lists.items():
        for group in groups:
            files |= dict.fromkeys(
                (f"{system}/cpu/cpu{cpu}/{name}" for cpu in group), format_list(group)
            )
    for cpu in layout.online:
        files |= {
            f"{system}/cpu/cpu{cpu}/{name}": text
            for name, text in {
                "cache/index3/level": 3,
                "cache/index3/size": "32768K",
                "topology/core_id": 0,
            }.items()
        }
    return files | {
        f"{system}/node/node{node}/cpulist": format_list(cpus) for node, cpus in layout.nodes
    }
