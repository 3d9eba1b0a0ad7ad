"""Finds the products that a program computes, and the fastest variant for each."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from ..bench.cases import Case
from ..bench.contenders import Contender
from ..bench.pairing import Method, Participant
from ..bench.scripts import run_once
from ..bench.workers import Failure
from ..errors import LaunchError
from ..launching.family import Family
from ..planning import hook

_MOST_SHAPES = 24
_FILTERS = ("m", "k", "n", "batch", "dtype", "layout")


def _with(
    contender: Contender, env: dict[str, str], argv: tuple[str, ...] | None = None
) -> Contender:
    first = contender.plan.instances[0]
    instance = first._replace(env=first.env | env, argv=argv or first.argv)
    return contender._replace(plan=contender.plan._replace(instances=(instance,)))


def _products(log: Path) -> list[dict[str, Any]]:
    """The logged matmuls that have static sizes, the most work first."""
    found = (json.loads(line) for line in log.read_text().splitlines())
    static = {tuple(p[name] for name in _FILTERS): p for p in found if None not in p["a"] + p["b"]}
    return sorted(static.values(), key=lambda p: -max(p["m"], 8) * p["k"] * p["n"] * p["batch"])[
        :_MOST_SHAPES
    ]


def tune_shapes(
    family: Family, case: Case, default: Contender, python: str, folder: str, timeout: float
) -> tuple[int, list[Any]]:
    """How many products were timed, and a rule for each where the built-in choice loses."""
    log = Path(folder, "shapes.jsonl")
    log.touch()
    recording = _with(default, {"ZENTF_LAUNCH_SHAPES": str(log)})
    try:
        if case.script:
            run_once(family, recording.plan, timeout)
        else:
            with closing(
                Participant(family, recording, python, Method(warm_seconds=0))
            ) as participant:
                participant.prepare(case)
        products = _products(log)
        log.write_text(json.dumps(products))
        code = "import tensorflow, _zentf_launch.tuner.time_variants as timer; timer.main()"
        planned = json.loads(default.plan.instances[0].env[hook.VARIABLE])
        idle = {hook.VARIABLE: json.dumps(planned | hook.IDLE | {"rules": planned["rules"]})}
        timer = _with(default, idle, (python, "-c", code, str(log), planned["kernels"]))
        if products:
            run_once(family, timer.plan, timeout)
    except Failure as failure:
        raise LaunchError(
            f"--shapes could not run ({failure}); raise --budget or drop --shapes"
        ) from None
    winners = zip(products, json.loads(log.read_text()), strict=True)
    return len(products), [
        [{name: p[name] for name in _FILTERS}, variant] for p, variant in winners if variant
    ]
