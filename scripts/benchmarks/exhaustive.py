"""Tries every combination that zentf-tune chooses among, to see what its search misses.

Usage: exhaustive.py SUITE_MODEL BATCH
"""

import sys
import tempfile
import time

from zentf_launch import Request
from zentf_launch.bench.cases import Case
from zentf_launch.cli.arguments import field_for
from zentf_launch.launching.family import Family
from zentf_launch.tuner.entries import Target
from zentf_launch.tuner.objectives import ModelObjective
from zentf_launch.tuner.search import Settings, describe
from zentf_launch.tuner.space import dimensions

start, case = time.monotonic(), Case(sys.argv[1], int(sys.argv[2]))
target = Target(field_for(Request(), True), case)
grid: list[Settings] = [{}]
for dimension in dimensions(target.field, target.contender({}).plan, instances=False).values():
    grid = [settings | change for settings in grid for change in ({}, *dimension(settings))]
with Family() as family, tempfile.TemporaryDirectory() as folder:
    objective = ModelObjective(family, case, target.contender, target.field.stack.python, folder)
    trials = [objective.trial(settings, best=0) for settings in grid]
for trial in sorted(trials, key=lambda trial: -(trial.gain or 0)):
    print(f"{trial.gain or 0:.2f} {trial.status} {describe(trial.settings)}")
print(f"{len(grid)} combinations in {time.monotonic() - start:.0f} s")
