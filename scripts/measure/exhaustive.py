"""Checks zentf-tune against a search of every combination that it chooses among.

Usage: exhaustive.py SUITE_MODEL BATCH [PARAMETER,...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from zentf_launch import Request, api
from zentf_launch.bench.cases import Case
from zentf_launch.bench.contenders import Contender
from zentf_launch.bench.pairing import Method, measure_models
from zentf_launch.bench.statistics import compare
from zentf_launch.cli.arguments import make_testbed
from zentf_launch.launching.family import Family
from zentf_launch.tuner.entries import Tunable
from zentf_launch.tuner.objectives import ModelObjective
from zentf_launch.tuner.search import Settings, Trial, describe
from zentf_launch.tuner.space import dimensions, narrowed

BIN = Path(sys.executable).parent
FINALISTS, FINALS = 4, 3


def tune(case: Case, search: str) -> float:
    """The seconds that the real command takes."""
    start, options = time.monotonic(), ["--batch", str(case.batch), "--search", search]
    subprocess.run([BIN / "zentf-tune", *options, case.model], check=True)
    return time.monotonic() - start


def try_all(target: Tunable, search: str, folder: str) -> list[Trial]:
    """The best first."""
    grid: list[Settings] = [{}]
    space = dimensions(target.testbed, target.contender({}).plan, instances=False)
    for dimension in narrowed(space, search):
        grid = [settings | change for settings in grid for change in ({}, *dimension(settings))]
    with Family() as family:
        python = target.testbed.stack.python
        objective = ModelObjective(family, target.case, target.contender, python, folder)
        trials = [objective.trial(settings, best=0) for settings in grid]
    return sorted(trials, key=lambda trial: -(trial.gain or 0))


def race(target: Tunable, contenders: list[Contender]) -> dict[str, list[float]]:
    """Each one's time in every round, over several sets of fresh processes."""
    rounds: dict[str, list[float]] = {each.name: [] for each in contenders}
    python = target.testbed.stack.python
    for _ in range(FINALS):
        (results,) = measure_models([target.case], contenders, python, Method(), lambda step: None)
        for result in results:
            if result.status != "ok":
                sys.exit(f"{result.contender.name}: {result.status}: {result.detail}")
            rounds[result.contender.name] += result.rounds
    return rounds


def main(case: Case, search: str, folder: str) -> None:
    os.environ.update(XDG_CONFIG_HOME=folder, XDG_STATE_HOME=folder)
    target, tuner_seconds = Tunable(make_testbed(Request(), True), case), tune(case, search)
    next_launch = subprocess.check_output([BIN / "zentf-run", "--json", *case.command])
    print("the next launch uses:", json.loads(next_launch)["table"], flush=True)

    start = time.monotonic()
    trials = try_all(target, search, folder)
    grid_seconds = time.monotonic() - start
    for trial in trials:
        print(f"{trial.gain or 0:.2f} {trial.status} {describe(trial.settings)}")
    print(
        f"{len(trials)} combinations in {grid_seconds:.0f} s; the tuner took "
        f"{tuner_seconds:.0f} s, or {tuner_seconds / grid_seconds:.0%}",
        flush=True,
    )

    # The best of many noisy trials flatters itself, so the leaders are measured afresh.
    leaders = [target.contender(trial.settings) for trial in trials[:FINALISTS] if trial.settings]
    tuned = Contender("tuned", api.plan(case.command))
    rounds = race(target, [target.contender({}), tuned, *leaders])
    for name, times in rounds.items():
        gain, share = compare(rounds["default"], times), compare(times, rounds["tuned"])
        print(
            f"{name}: {gain.ratio:.2f} ({gain.low:.2f}-{gain.high:.2f}) times the default; "
            f"tuned has {share.ratio:.2f} ({share.low:.2f}-{share.high:.2f}) of its speed"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Case(sys.argv[1], int(sys.argv[2])), ",".join(sys.argv[3:]), scratch)
