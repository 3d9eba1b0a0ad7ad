"""Threads call one function of about a millisecond.

Arguments: THREADS (mlp | dlrm | own_transformer)
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from zentf_launch.models.benchmarks.loading import load
from zentf_launch.models.benchmarks.workload import by_expert

WARM_UP_SECONDS, CALLS = 5, 3000
threads, run = int(sys.argv[1]), by_expert(load(sys.argv[2], 1)).run


def until(end: float) -> None:
    while time.perf_counter() < end:
        run()


def share(calls: int) -> float:
    return float(np.mean([np.abs(run()[0]).mean() for _ in range(calls)]))


run()
with ThreadPoolExecutor(threads) as pool:
    list(pool.map(until, [time.perf_counter() + WARM_UP_SECONDS] * threads))
    start = time.perf_counter()
    answers = list(pool.map(share, [CALLS // threads] * threads))
print(f"loop: {time.perf_counter() - start:.3f} s")
print("answer:", *(f"{each:.6e}" for each in answers))
