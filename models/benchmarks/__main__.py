"""Runs one benchmark model as an ordinary program and prints its median latency."""

import argparse
import statistics
import sys

from .loading import load
from .worker import samples
from .workload import ModelError

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name from zentf-bench --list, or a model file")
parser.add_argument("--batch", type=int)
parser.add_argument("--seconds", type=float, default=10)
args = parser.parse_args()
try:
    workload = load(args.model, args.batch)
except ModelError as error:
    sys.exit(str(error))
workload.run()
times = samples(workload.run, args.seconds)
print(f"{len(times)} runs in {sum(times):.2f} s, p50 {statistics.median(times) * 1e3:.3f} ms")
