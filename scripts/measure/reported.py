"""Sets the report's gains against paired timing, and times what keeping the report costs.

Usage: reported.py PAIRS (infer | train | own | cost)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zentf_launch.bench.scripts import same_text

LAUNCHER = str(Path(sys.executable).with_name("zentf-run"))
OWN_ROUNDS, SMALL_CALLS = 600, 2000


def own_call() -> Callable[[], Any]:
    import keras
    import numpy as np

    class Scorer(keras.Model):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tower = keras.Sequential([keras.layers.Dense(64, "relu") for _ in range(12)])

        def call(self, x: Any) -> Any:
            return self.tower(x) * 2

    keras.utils.set_random_seed(0)
    model, row = Scorer(), np.ones((1, 64), "float32")
    return lambda: [model(row) for _ in range(OWN_ROUNDS)]


def timed(name: str) -> None:
    """Prints the seconds in the calls that the report's first row is about, and their answer."""
    import keras
    import numpy as np
    from zentf_launch.models import infer, train

    if name == "own":
        loop, start = own_call(), time.perf_counter()
        results = loop()
        return print(time.perf_counter() - start, np.mean(results))
    method, seconds = {"infer": "predict", "train": "fit"}[name], list[float]()
    original, results = getattr(keras.Model, method), []

    def counted(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = original(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        results.append(result)
        return result

    setattr(keras.Model, method, counted)
    del sys.argv[1:]
    {"infer": infer.main, "train": train.main}[name]()
    answer = results[0].history["loss"] if name == "train" else [np.max(results, -1).mean()]
    print(sum(seconds), *answer)


def cost(pairs: int) -> None:
    """In one process that turns the measuring on and off, as two differ by more than it costs."""
    import tensorflow as tf

    site = sys.modules["_zentf_launch.runtime.reporting.usage"].Site
    weights, row = tf.Variable(tf.eye(64)), tf.ones((1, 64))
    function = tf.function(lambda x: tf.nn.relu(x @ weights))

    def seconds(measuring: bool) -> float:
        site.measuring, start = measuring, time.perf_counter()
        for _ in range(SMALL_CALLS):
            function(row)
        return time.perf_counter() - start

    rounds = [[seconds(each) for each in (True, False, False, True)] for _ in range(pairs + 10)]
    ratios = [(a + d) / (b + c) for a, b, c, d in rounds[10:]]
    total = sum(a + d for a, _, _, d in rounds[10:]) / sum(b + c for _, b, c, _ in rounds[10:])
    low, _, high = statistics.quantiles(ratios)
    call = statistics.median(b for _, b, _, _ in rounds) / SMALL_CALLS
    print(f"{call * 1e6:.0f} us a call; cost {total:.3f} (quartiles {low:.3f}-{high:.3f})")


def compare(pairs: int, name: str) -> None:
    def run(*launcher: str) -> tuple[float, str]:
        command = [*launcher, __file__, "child", name]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
        seconds, answer = done.stdout.splitlines()[-1].split(maxsplit=1)
        return float(seconds), answer

    kind = {"infer": "predict", "train": "fit", "own": "model"}[name]
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(pairs):
            (plain, wanted), (ours, found) = run(sys.executable), run(LAUNCHER)
            if not same_text(wanted, found, 0.01):
                sys.exit(f"WRONG: {found}, not {wanted}")
            run(LAUNCHER, "--report", path := os.path.join(folder, "report.json"))
            with open(path) as file:
                rows = [row for row in json.load(file)["calls"] if row["kind"] == kind]
            print(f"{name}: timed {plain / ours:.2f}, reported {rows[0]['speedup']}", flush=True)


if sys.argv[1] == "child":
    timed(sys.argv[2])
elif sys.argv[2] == "cost":
    cost(int(sys.argv[1]))
else:
    compare(int(sys.argv[1]), sys.argv[2])
