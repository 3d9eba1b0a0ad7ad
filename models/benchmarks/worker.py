"""Times one workload on command. Commands and replies are lines of JSON."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .loading import load
from .peer import with_openvino
from .workload import ModelError, by_expert

_TRAINING_STEPS = 3
# The longest wait for the hook, in multiples of the usual warm-up.
_PATIENCE = 30


def samples(run: Callable[[], Any], seconds: float, at_least: int = 1) -> list[float]:
    found: list[float] = []
    end = time.perf_counter() + seconds
    while len(found) < at_least or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        found.append(time.perf_counter() - start)
    return found


def _settling_calls() -> int:
    runtime = sys.modules.get("_zentf_launch.runtime")
    return int(runtime.settling_calls()) if runtime else 0


def _calls() -> dict[tuple[str, str, str], int]:
    """How often the hook has seen each function, with the engine that now runs it."""
    runtime = sys.modules.get("_zentf_launch.runtime")
    rows = runtime.report().calls if runtime else ()
    return {(row.name, row.where, row.engine): row.count for row in rows}


def _save(path: str, stages: dict[str, list[Any]]) -> None:
    arrays: dict[str, Any] = {
        f"{stage}_{index}": value.astype(np.float64)
        for stage, values in stages.items()
        for index, value in enumerate(values)
        if value.dtype.kind not in "OSU"
    }
    np.savez(path, **arrays)


class Session:
    def load(
        self,
        openvino: bool,
        bf16: bool = False,
        nncf: str | None = None,
        expert: bool = False,
        **case: Any,
    ) -> dict[str, Any]:
        self.source = by_expert(load(**case)) if expert else load(**case)
        self.prepare = (
            partial(with_openvino, bf16=bf16, nncf=nncf) if openvino else lambda same: same
        )
        self.workload = self.prepare(self.source)
        self.initial = [np.array(variable.numpy()) for variable in self.source.state]
        self.first = [value.copy() for value in self.workload.run()]
        return {"items": self.workload.items}

    def warm(self, seconds: float) -> dict[str, Any]:
        """Also waits until the hook has made its compilations and held its races."""
        spent = sum(samples(self.workload.run, seconds, 2))
        limit, seen = time.perf_counter() + _PATIENCE * max(seconds, spent), 0
        while seen != (seen := _settling_calls()) and time.perf_counter() < limit:
            self.workload.run()
        return {}

    def time(self, seconds: float) -> dict[str, Any]:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before, found = _calls(), samples(self.workload.run, seconds)
        engines = (row[2] for row, count in _calls().items() if count != before.get(row))
        return {
            "samples": found,
            "engine": next(engines, None),
            "peak_bytes": peak * (1 if sys.platform == "darwin" else 1024),
        }

    def time_numpy(self, seconds: float) -> dict[str, Any]:
        return {"samples": samples(self.workload.in_numpy or self.workload.run, seconds, 3)}

    def answers(self, path: str) -> dict[str, Any]:
        """The first result, a warm one, and one after the weights have changed."""
        source = self.source
        for variable, value in zip(source.state, self.initial, strict=True):
            variable.assign(value)
        stages = {"first": self.first, "warm": [value.copy() for value in self.workload.run()]}
        if source.state:
            stages["updated"] = [self.workload.run() for _ in range(_TRAINING_STEPS)][-1]
        elif source.weights:
            for weight in source.weights:
                # In place: a cache keyed by address would notice a new buffer.
                weight.assign_sub(np.asarray(weight.numpy() / 8, weight.numpy().dtype))
            stages["updated"] = self.prepare(source).run()
        _save(path, stages)
        return {}

    def compare(self, ours: str, theirs: str) -> dict[str, Any]:
        """How far `theirs` is from `ours`, relative to the largest value of each output."""
        errors, extra = [0.0], {}
        with np.load(ours) as wanted, np.load(theirs) as found:
            for name in wanted:
                a, b = wanted[name], found.get(name)
                finite = np.isfinite(a)
                if b is None or a.shape != b.shape or not np.array_equal(finite, np.isfinite(b)):
                    return {"error": None}
                scale = np.abs(a[finite]).max(initial=1e-30)
                errors.append(float(np.abs(a[finite] - b[finite]).max(initial=0) / scale))
                if name == "warm_0" and a.ndim == 2 and a.size:
                    extra = {
                        "top1_agreement": float((a.argmax(1) == b.argmax(1)).mean()),
                        "largest_shift": float(np.abs(a - b).max()),
                    }
        return {"error": max(errors), **extra}


def serve(replies: Any) -> None:
    session = Session()
    for line in sys.stdin:
        command, arguments = json.loads(line)
        try:
            reply = getattr(session, command)(**arguments)
        except ModelError as error:
            reply = {"bad_model": str(error)}
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)
