"""Published dumps of real machines. They are not ours to ship: ZENTF_TEST_MACHINES names them."""

import json
import os
from pathlib import Path

import pytest
from support import plan_for, write_tree
from test_placement import assert_well_placed

from zentf_launch import probe

FOLDER = Path(os.environ.get("ZENTF_TEST_MACHINES", "/nonexistent"))
FOLDER = FOLDER.parent if FOLDER.name == "machines" else FOLDER
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="ZENTF_TEST_MACHINES is not set")
BF16 = {
    "skylakex": False,
    "cascadelake": False,
    "icelake": False,
    "sapphirerapids": True,
    "zen4": True,
    "zen5": True,
    "graviton3": True,
    "neoverse": True,
}


def expected(kind):
    file = FOLDER / kind / "expected.json"
    return [
        pytest.param(*each, id=each[0])
        for each in (json.loads(file.read_text()) if file.exists() else {"none": {}}).items()
    ]


@pytest.mark.parametrize(("name", "wanted"), expected("machines"))
def test_dump(name, wanted):
    machine = probe(FOLDER / "machines" / f"{name}.tar.gz", {})
    found = machine.as_json()["topology"]
    found |= {"numa_nodes_with_cpus": found["numa_nodes"], "arch": machine.cpu.arch}
    assert {key: found[key] for key in wanted if key in found} == {
        key: wanted[key] for key in wanted if key in found
    }
    for options in (
        *({"instances": n} for n in range(1, machine.threads + 1)),
        {"mode": "latency"},
        {"mode": "throughput"},
    ):
        assert_well_placed(machine, plan_for(machine, **options))


@pytest.mark.parametrize(("name", "wanted"), expected("cpuinfo"))
def test_cpuinfo(tmp_path, name, wanted):
    cpu = probe(
        write_tree(tmp_path, {"proc/cpuinfo": (FOLDER / "cpuinfo" / f"{name}.txt").read_text()}), {}
    ).cpu
    assert (cpu.vendor, cpu.microarchitecture) == (wanted["vendor"], wanted["microarchitecture"])
    kind = name.split("-")[0]
    if kind in BF16:
        assert cpu.dtypes["bf16"] == (True, True, BF16[kind])
    else:
        assert cpu.dtypes["bf16"].inference is (
            None if kind.startswith("power") else "avx_ne_convert" in cpu.flags
        )
    has_f16 = kind in ("sapphirerapids", "graviton2", "graviton3", "neoverse")
    assert (cpu.dtypes["f16"].training, cpu.dtypes["f8_e4m3"].inference) == (
        has_f16,
        kind == "sapphirerapids",
    )
