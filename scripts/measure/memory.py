"""Prints the resident memory, in MiB, after each fifth of a long run of eager training.

Usage: memory.py (steps | models) COUNT. `models` makes, trains and drops that many.
"""

import gc
import sys

import psutil
from zentf_launch.models.benchmarks.loading import load

STEPS_OF_A_MODEL = 12
kind, count = sys.argv[1], int(sys.argv[2])
run, sizes = load("tape_mlp", 8).run, []
for done in range(1, count + 1):
    if kind == "models":
        run = load("tape_mlp", 8).run
    for _ in range(STEPS_OF_A_MODEL if kind == "models" else 1):
        run()
    if done % (count // 5) == 0:
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss >> 20)
print("MiB:", *sizes)
