"""Times a script that prints `loop: SECONDS` and `answer: TEXT` in several ways, in turns."""

import argparse
import os
import re
import statistics
import sys

from zentf_launch import Request
from zentf_launch.bench.contenders import WARM
from zentf_launch.bench.pairing import in_turn
from zentf_launch.bench.scripts import run_once, same_text
from zentf_launch.bench.statistics import compare
from zentf_launch.cli.arguments import testbed_for
from zentf_launch.launching.family import Family

LOOP, ANSWER = re.compile(r"loop: (\S+)"), re.compile(r"answer: (.+)")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tolerance", type=float, default=2e-3, help="of each number in the answer")
parser.add_argument("--contenders", default="plain,launcher", help="the first is the baseline")
parser.add_argument("pairs", type=int)
parser.add_argument("program", nargs=argparse.REMAINDER, help="as python takes it")
args = parser.parse_args()

testbed = testbed_for(Request(python=os.environ.get("ZENTF_RUN_PYTHON"), no_table=True), True)
baseline, *others = names = args.contenders.split(",")
contenders = [testbed.contender(name, args.program) for name in names]
seconds: dict[str, list[float]] = {name: [] for name in names}
differing = []
with Family() as family:
    for each in contenders:
        if each.name == WARM:
            run_once(family, each.plan, 300)
    for pair in range(args.pairs):
        runs = {each.name: run_once(family, each.plan, 300) for each in in_turn(contenders, pair)}
        for name, run in runs.items():
            seconds[name].append(float(run.captured(LOOP)[0]))
        wanted, *answers = (runs[name].captured(ANSWER)[0] for name in names)
        wrong = (found for found in answers if not same_text(wanted, found, args.tolerance))
        differing += [f"{found}, not {wanted}" for found in wrong]
print(*(f"{name}: {runs[name].stdout[0]}" for name in names), sep="", end="")
if differing:
    sys.exit(f"WRONG in {len(differing)} run(s): {differing[0]}")
print(f"{baseline}: a median of {statistics.median(seconds[baseline]):.1f} s")
for name in others:
    gain = compare(seconds[baseline], seconds[name])
    print(
        f"{name}: speed-up {gain.ratio:.2f} ({gain.low:.2f}-{gain.high:.2f}), with the same answers"
    )
