"""Times a script's `loop:` in a kernel that imports TensorFlow and then calls enable().

Usage: notebook.py PAIRS SCRIPT [ARGUMENTS]
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from jupyter_client.manager import KernelManager

from zentf_launch.bench.pairing import in_turn
from zentf_launch.bench.scripts import same_text
from zentf_launch.bench.statistics import compare

LAUNCHER, PROGRAM = str(Path(sys.executable).with_name("zentf-run")), sys.argv[2:]
CELL = f"import tensorflow, zentf_launch; zentf_launch.enable()\n%run {shlex.join(PROGRAM)}"


def started_by(command: str) -> str:
    return subprocess.check_output([command, *PROGRAM], text=True, timeout=600)


def in_kernel() -> str:
    said: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=os.path.join(folder, "kernel"))
        manager.start_kernel()
        try:
            client = manager.client()
            client.wait_for_ready(100)
            client.execute_interactive(
                CELL, timeout=300, output_hook=lambda m: said.append(m["content"].get("text", ""))
            )
        finally:
            manager.shutdown_kernel(now=True)
    return "".join(said)


(wanted,) = re.findall(r"answer: (.+)", started_by(sys.executable))
ways = {"zentf-run": lambda: started_by(LAUNCHER), "kernel": in_kernel}
seconds: dict[str, list[float]] = {name: [] for name in ways}
for pair in range(int(sys.argv[1])):
    for name in in_turn(list(ways), pair):
        ((took, found),) = re.findall(r"(?s)loop: (\S+).*answer: ([^\n]+)", ways[name]())
        if not same_text(wanted, found, 2e-3):
            sys.exit(f"WRONG in {name}: {found}, not {wanted}")
        seconds[name].append(float(took))
gain = compare(seconds["zentf-run"], seconds["kernel"])
print(f"{gain.ratio:.2f} ({gain.low:.2f}-{gain.high:.2f}) of zentf-run's speed, with plain answers")
