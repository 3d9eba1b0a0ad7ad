"""What the hook costs a program that it cannot speed up, to within about a percent.

Whole runs differ by more than that, so two living processes take short turns.
Usage: in_turns.py ROUNDS
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

LAUNCHER = str(Path(sys.executable).with_name("zentf-run"))
CALLS = 5


def take_turns() -> None:
    import keras
    import numpy as np

    layers = [keras.layers.Dense(64, "tanh") for _ in range(8)]
    model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Lambda(lambda x: x * 2)])
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(CALLS):
            model(np.ones((1, 64), "float32"))
        print(time.perf_counter() - start, flush=True)


def seconds(process: "subprocess.Popen[str]") -> float:
    assert process.stdin
    assert process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(rounds: int) -> None:
    def start(*command: str) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, __file__], stdin=pipe, stdout=pipe, text=True)

    with start(sys.executable) as plain, start(LAUNCHER, "-q") as ours:
        times = [list(map(seconds, (plain, ours, ours, plain))) for _ in range(rounds + 1)][1:]
    low, median, high = statistics.quantiles((a + d) / (b + c) for a, b, c, d in times)
    total = sum(a + d for a, _, _, d in times) / sum(b + c for _, b, c, _ in times)
    print(f"speed-up {total:.3f} in all; median {median:.3f}, quartiles {low:.3f}-{high:.3f}")


if sys.argv[1:]:
    compare(int(sys.argv[1]))
else:
    take_turns()
