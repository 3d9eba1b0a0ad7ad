"""What the hook costs a program that it cannot speed up, to within about a percent.

Whole runs differ by more than that, so two living processes take short turns.
Usage: in_turns.py ROUNDS
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from zentf_launch.bench.scripts import same_text

LAUNCHER = str(Path(sys.executable).with_name("zentf-run"))
CALLS = 5


def take_turns() -> None:
    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(64, "tanh") for _ in range(8)]
    model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Lambda(lambda x: x * 2)])
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(CALLS):
            result = model(np.ones((1, 64), "float32"))
        print(time.perf_counter() - start, np.abs(result).mean(), flush=True)


def seconds(process: "subprocess.Popen[str]", answers: set[str]) -> float:
    assert process.stdin
    assert process.stdout
    print(file=process.stdin, flush=True)
    took, answer = process.stdout.readline().split()
    answers.add(answer)
    return float(took)


def compare(rounds: int) -> None:
    def start(*command: str) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        return subprocess.Popen([*command, __file__], stdin=pipe, stdout=pipe, text=True)

    answers = set[str]()
    with start(sys.executable) as plain, start(LAUNCHER, "-q") as ours:
        turns = plain, ours, ours, plain
        times = [[seconds(each, answers) for each in turns] for _ in range(rounds + 1)][1:]
    if not all(same_text(min(answers), each, 2e-3) for each in answers):
        sys.exit(f"WRONG: the answers differ: {answers}")
    low, median, high = statistics.quantiles((a + d) / (b + c) for a, b, c, d in times)
    total = sum(a + d for a, _, _, d in times) / sum(b + c for _, b, c, _ in times)
    print(f"speed-up {total:.3f} in all; median {median:.3f}, quartiles {low:.3f}-{high:.3f}")


if sys.argv[1:]:
    compare(int(sys.argv[1]))
else:
    take_turns()
