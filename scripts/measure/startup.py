"""What a launch costs: by itself, on a 768-CPU machine, and with a table of 1,000 entries."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from zentf_launch.bench.statistics import of_ratios

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support import BIN, sysfs, topology, write_tree

ENTRY = """
[[entry]]
name = "job {0}"
match = {{ program = "/jobs/{0}.py", microarchitecture = "zen3", cpus = 2, tensorflow = "2.22.0" }}
set = {{ threads = 1, jit = "off" }}
"""


def seconds(command: list[object]) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def compare(title: str, base: list[object], other: list[object]) -> None:
    pairs = [(seconds(base), seconds(other)) for _ in range(31)][1:]
    ratio, added = (
        of_ratios([b / a for a, b in pairs]),
        of_ratios([1e3 * (b - a) for a, b in pairs]),
    )
    print(f"{title}: {ratio[0]:.1f} times ({ratio[1]:.1f}-{ratio[2]:.1f}),", end=" ")
    print(f"{added[0]:.0f} ms more ({added[1]:.0f}-{added[2]:.0f})")


with tempfile.TemporaryDirectory() as folder:
    launcher, program = BIN / "zentf-run", ["-c", "pass"]
    large = write_tree(Path(folder, "root"), sysfs(topology(2, 1, 12, 16, 2)))
    (table := Path(folder, "t.toml")).write_text(
        "format = 1\n" + "".join(map(ENTRY.format, range(1000)))
    )
    compare("zentf-run against python", [sys.executable, *program], [launcher, *program])
    compare("768 CPUs", [launcher, "--dry-run"], [launcher, "--dry-run", "--sysroot", large])
    compare("1,000 entries", [launcher, *program], [launcher, "--table", table, *program])
