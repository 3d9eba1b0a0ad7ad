"""Runs a script that prints `loop: SECONDS` under python and under zentf-run, in turn.

Usage: pairs.py PAIRS SCRIPT [ARGS...]
"""

import os
import re
import statistics
import sys

from zentf_launch import Request
from zentf_launch.bench.pairing import in_turn
from zentf_launch.bench.scripts import run_once
from zentf_launch.cli.arguments import field_for
from zentf_launch.launching.family import Family

field, ratios = field_for(Request(python=os.environ.get("ZENTF_RUN_PYTHON")), True), []
contenders = [field.contender(name, sys.argv[2:]) for name in ("plain", "launcher")]
with Family() as family:
    for pair in range(int(sys.argv[1])):
        runs = {each.name: run_once(family, each.plan, 300) for each in in_turn(contenders, pair)}
        loop = {
            name: float(run.captured(re.compile(r"loop: (\S+)"))[0]) for name, run in runs.items()
        }
        ratios.append(loop["plain"] / loop["launcher"])
print(*(f"{name}: {run.stdout[0]}" for name, run in sorted(runs.items())), sep="", end="")
print(f"speed-up {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})")
