"""Runs a script that prints `loop: SECONDS` and `answer: TEXT` under python and zentf-run."""

import argparse
import os
import re
import sys

from zentf_launch import Request
from zentf_launch.bench.pairing import in_turn
from zentf_launch.bench.scripts import run_once, same_text
from zentf_launch.bench.statistics import compare
from zentf_launch.cli.arguments import field_for
from zentf_launch.launching.family import Family

LOOP, ANSWER = re.compile(r"loop: (\S+)"), re.compile(r"answer: (.+)")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tolerance", type=float, default=2e-3, help="of each number in the answer")
parser.add_argument("pairs", type=int)
parser.add_argument("program", nargs=argparse.REMAINDER, help="as python takes it")
args = parser.parse_args()

field = field_for(Request(python=os.environ.get("ZENTF_RUN_PYTHON"), no_table=True), True)
contenders = [field.contender(name, args.program) for name in ("plain", "launcher")]
seconds: dict[str, list[float]] = {each.name: [] for each in contenders}
differing = []
with Family() as family:
    for pair in range(args.pairs):
        runs = {each.name: run_once(family, each.plan, 300) for each in in_turn(contenders, pair)}
        for name, run in runs.items():
            seconds[name].append(float(run.captured(LOOP)[0]))
        wanted, found = (runs[name].captured(ANSWER)[0] for name in seconds)
        differing += [] if same_text(wanted, found, args.tolerance) else [f"{found}, not {wanted}"]
print(*(f"{name}: {run.stdout[0]}" for name, run in sorted(runs.items())), sep="", end="")
if differing:
    sys.exit(f"WRONG in {len(differing)} pair(s): {differing[0]}")
gain = compare(seconds["plain"], seconds["launcher"])
print(f"speed-up {gain.ratio:.2f} ({gain.low:.2f}-{gain.high:.2f}), with the same answers")
