import io
import json
import socket
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import AVX2, AVX512, BF16, ZEN3, plan_for, run, sysfs, topology, write_tree

from zentf_launch import probe
from zentf_launch.machine.cpulist import parse_list
from zentf_launch.machine.portable import read_portable

CPU, NODE = "sys/devices/system/cpu", "sys/devices/system/node"
LAYOUT = topology(sockets=2, groups=2, cores=2, smt=2)
V2 = {
    "proc/self/cgroup": "0::/a/b",
    "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
}


def probed(tmp_path, files, **environ):
    return probe(write_tree(tmp_path, files), environ)


def as_masks(files):
    def mask(text):
        return ",".join(
            f"{sum(1 << cpu for cpu in parse_list(text)) >> shift & 0xFF:02x}" for shift in (8, 0)
        )

    renamed = {"siblings_list": "siblings", "cpu_list": "cpu_map", "cpulist": "cpumap"}
    for name, text in files.items():
        old = next((old for old in renamed if name.endswith(old)), None)
        yield (name.replace(old, renamed[old]), mask(text)) if old else (name, text)


TRAPS = {
    "repeated core ids": lambda files: files,
    "NUL-terminated files": lambda files: {name: f"{text}\n\0" for name, text in files.items()},
    "masks without lists": lambda files: dict(as_masks(files)),
    "no summary file": lambda files: {
        name: text for name, text in files.items() if not name.endswith("online")
    },
    "a node without CPUs": lambda files: (
        files | {f"{NODE}/node250/cpulist": "", f"{NODE}/node251/cpumap": "0"}
    ),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_topology_survives(tmp_path, trap):
    assert probed(tmp_path, TRAPS[trap](sysfs(LAYOUT))).topology == LAYOUT


def test_offline_cpu_zero_and_sparse_nodes(tmp_path):
    files = {name.replace("node1/", "node33/"): text for name, text in sysfs(LAYOUT).items()}
    found = probed(tmp_path, files | {f"{CPU}/online": "4-7,12"})
    assert found.topology.nodes == ((33, (4, 5, 6, 7, 12)),)
    assert (found.budget.cpus, found.threads) == ((4, 5, 6, 7, 12), 4)


@pytest.mark.parametrize(
    "files",
    [
        {"sys/devices/cpu_atom/cpus": "2-3"},
        {f"{CPU}/cpu{cpu}/cpu_capacity": size for cpu, size in enumerate((1024, 997, 718, 731))},
    ],
)
def test_efficiency_cores(tmp_path, files):
    assert probed(tmp_path, sysfs(topology()) | files).topology.efficiency_cpus == (2, 3)


@pytest.mark.parametrize(
    ("files", "quota", "threads"),
    [
        (
            V2
            | {
                "sys/fs/cgroup/a/cpu.max": "250000 100000",
                "sys/fs/cgroup/a/b/cpu.max": "600000 100000",
            },
            2.5,
            2,
        ),
        (V2 | {"sys/fs/cgroup/a/b/cpu.max": "20000 100000"}, 0.2, 1),
        (V2 | {"sys/fs/cgroup/a/b/cpu.max": "max 100000"}, None, 8),
        (V2 | {"sys/fs/cgroup/a/b/cpuset.cpus.effective": "2-3,10-11"}, None, 2),
        ({"proc/self/status": "Cpus_allowed_list:\t5,6,13"}, None, 2),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/docker/id",
                "proc/self/mountinfo": r"1 0 0:1 /docker/id /my\040cg rw - cgroup cgroup "
                "rw,cpu,cpuacct",
                "my cg/cpu.cfs_quota_us": 150000,
                "my cg/cpu.cfs_period_us": 50000,
            },
            3,
            3,
        ),
        (
            {
                "proc/self/cpuset": "/job",
                "proc/mounts": "x /dev/cpuset cgroup rw,cpuset,noprefix 0 0",
                "dev/cpuset/job/cpus": "1-3",
            },
            None,
            3,
        ),
    ],
)
def test_budget(tmp_path, files, quota, threads):
    found = probed(tmp_path, sysfs(LAYOUT) | files)
    assert (found.budget.quota, found.threads) == (quota, threads)


def test_slurm_and_memory_limits(tmp_path):
    files = (
        sysfs(LAYOUT) | V2 | {"sys/fs/cgroup/a/memory.max": 1000, "proc/meminfo": "MemTotal: 9 kB"}
    )
    found = probed(tmp_path, files, SLURM_CPUS_PER_TASK="3")
    assert (found.threads, found.largest_team, found.budget.memory_bytes) == (3, 2, 1000)


@pytest.mark.parametrize(
    ("flags", "cap", "isa", "bf16", "f16"),
    [
        (AVX2, "", "avx2", (False, False, False), (False, False, False)),
        (f"{AVX2} avx_vnni", "", "avx2_vnni", (None, False, False), (None, False, False)),
        (
            f"{AVX2} avx_vnni avx_vnni_int8 avx_ne_convert",
            "",
            "avx2_vnni_2",
            (True, False, False),
            (True, False, False),
        ),
        (AVX512, "nonsense", "avx512_core", (True, True, False), (False, False, False)),
        (BF16, "AVX2", "avx2", (False, False, True), (False, False, False)),
        (
            f"{BF16} avx512_fp16 amx_tile amx_int8 amx_bf16",
            "",
            "avx512_core_bf16",
            (True, True, True),
            (False, False, True),
        ),
        (
            f"{BF16} avx_vnni avx512_fp16 amx_tile amx_int8 amx_bf16",
            "",
            "avx512_core_amx",
            (True,) * 3,
            (True,) * 3,
        ),
    ],
)
def test_isa_and_data_types(tmp_path, flags, cap, isa, bf16, f16):
    found = probed(
        tmp_path,
        {"proc/cpuinfo": f"vendor_id : GenuineIntel\nflags : {flags}"},
        ONEDNN_MAX_CPU_ISA=cap,
    )
    assert (found.cpu.isa, found.dtypes["bf16"], found.dtypes["f16"]) == (isa, bf16, f16)


@pytest.mark.parametrize(
    ("family", "model", "brand", "name", "codename"),
    [
        (23, 1, "Ryzen", "zen", "Summit Ridge"),
        (23, 0x31, "EPYC", "zen2", "Rome"),
        (25, 0x21, "", "zen3", "Vermeer"),
        (25, 0x11, "EPYC", "zen4", "Genoa"),
        (26, 2, "EPYC", "zen5", "Turin"),
        (26, 0x50, "", "zen6", None),
    ],
)
def test_zen_generations(family, model, brand, name, codename):
    cpu = ZEN3._replace(family=family, model=model, brand=brand)
    assert (cpu.microarchitecture, cpu.codename) == (name, codename)


_FILES = (
    sysfs(topology(nodes=2, cores=1, smt=2))
    | V2
    | {"sys/fs/cgroup/a/cpu.max": "", "proc/meminfo": "", "proc/self/status": ""}
)
_GARBAGE = (
    st.none()
    | st.binary(max_size=12)
    | st.sampled_from([b"", b"-1", b"0-99999999999", b"7,9", b"0 0", "²".encode(), b"9" * 5000])
)


@given(damage=st.dictionaries(st.sampled_from(sorted(_FILES)), _GARBAGE))
def test_garbled_files_still_give_a_plan(tmp_path_factory, damage):
    root = write_tree(tmp_path_factory.mktemp("root"), _FILES)
    for name, data in damage.items():
        (root / name).unlink()
        (root / name).mkdir() if data is None else (root / name).write_bytes(data)
    found = probe(root, {})
    assert 1 <= found.as_json()["budget"]["threads"] <= len(found.budget.cpus)
    assert all(
        set(each.cpus) <= set(found.budget.cpus)
        for each in plan_for(found, mode="latency").instances
    )


def test_an_empty_root_warns(tmp_path):
    shown = json.loads(run("zentf-info", "--json", "--sysroot", tmp_path).stdout)
    assert shown["cpu"]["vendor"] is None
    assert len(shown["warnings"]) == 2


def test_a_capture_reads_back_and_names_nobody(tmp_path):
    private = {
        "proc/self/cgroup": "0::/secret-host",
        "sys/fs/cgroup/secret-host/cpu.max": "300000 100000",
        f"{CPU}/cpu0/topology/ppin": "secret",
    }
    files = sysfs(LAYOUT) | private
    files["proc/cpuinfo"] += "\nSerial: secret"
    for source in (["--sysroot", write_tree(tmp_path / "root", files)], []):
        before = json.loads(
            run("zentf-info", "--json", "--capture", tmp_path / "c.tgz", *source).stdout
        )
        assert (
            json.loads(run("zentf-info", "--json", "--sysroot", tmp_path / "c.tgz").stdout)
            == before
        )
        with tarfile.open(tmp_path / "c.tgz") as archive:
            text = " ".join(
                f"{each.name} {each.uname} {archive.extractfile(each).read()}" for each in archive
            )
        assert "secret" not in text
        assert socket.gethostname() not in text.split()


def test_a_broken_capture_is_named(tmp_path):
    packed = io.BytesIO()
    tarfile.open(fileobj=packed, mode="w:gz").close()
    (tmp_path / "cut.tgz").write_bytes(packed.getvalue()[:20])
    assert (
        "cut.tgz is not a readable capture"
        in run("zentf-info", "--sysroot", tmp_path / "cut.tgz", status=2).stderr
    )


def test_the_drawing_shows_markup_as_text(tmp_path):
    files = sysfs(LAYOUT)
    files["proc/cpuinfo"] = files["proc/cpuinfo"].replace("AMD EPYC", "[/red]EPYC")
    shown = run("zentf-info", "--sysroot", write_tree(tmp_path, files)).stdout
    assert all(part in shown for part in ("[/red]EPYC", "socket 1", "node 1", "L3 group 3", "bf16"))


@pytest.mark.parametrize(("order", "asks"), [("9", False), ("-1", True), ("0", True), ("x", True)])
def test_huge_pages_are_not_asked_for_where_free_ones_go_to_the_host(tmp_path, order, asks):
    files = sysfs(LAYOUT) | {"sys/module/page_reporting/parameters/page_reporting_order": order}
    env = plan_for(probed(tmp_path, files)).instances[0].env
    assert ("hugetlb=1" in env["GLIBC_TUNABLES"]) == asks
    assert json.loads(env["ZENTF_LAUNCH_RUNTIME"])["starts_on_small_pages"] != asks


def test_other_systems_get_a_plain_plan():
    found = read_portable()._replace(system="darwin")
    assert set(found.budget.cpus) == set(probe().budget.cpus)
    assert "GLIBC_TUNABLES" not in plan_for(found).instances[0].env
