"""Mixed load on one model: up to eight threads, several sizes, bad requests and new weights.

Each answer is compared with NumPy's for that request. Usage: zentf-run soak.py SECONDS
"""

import collections
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import tensorflow as tf

import zentf_launch

WORDS, WIDTH, PHASE_SECONDS, RELOADS = 200, 768, 5, 4
seconds, rng = float(sys.argv[1]), np.random.default_rng(0)
kernels = [rng.standard_normal((WIDTH, WIDTH), "float32") / 28 for _ in range(3)]
tables = [rng.standard_normal((WORDS, WIDTH), "float32") for _ in range(RELOADS + 1)]
table, layers = tf.Variable(tables[0]), list(map(tf.Variable, kernels))
# The versions of the table that are complete, and that may have been started.
loaded = loading = 0
counts, lock = collections.Counter(), threading.Lock()


def network(x, weights, tanh):
    for each in weights:
        x = tanh(x @ each)
    return x


@tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 1])])
def model(ids, signs):
    return network(tf.gather(table, ids) * signs, layers, tf.tanh)


answers = [network(each, kernels, np.tanh) for each in tables]


def request(own: np.random.Generator) -> str:
    rows, kind = own.choice([1, 1, 1, 1, 2, 5]), own.choice(["good"] * 48 + ["bad id", "NaN"])
    ids, signs = own.integers(WORDS, size=rows, dtype="int32"), own.choice([-1.0, 1.0], (rows, 1))
    ids[0], signs[0] = WORDS if kind == "bad id" else ids[0], np.nan if kind == "NaN" else signs[0]
    oldest = loaded
    try:
        found = model(tf.constant(ids), tf.constant(signs, tf.float32)).numpy()
    except tf.errors.InvalidArgumentError:
        return kind if kind == "bad id" else "WRONG"
    possible = () if kind == "bad id" else answers[oldest : loading + 1]
    is_right = any(np.allclose(found, x[ids] * signs, atol=1e-4, equal_nan=True) for x in possible)
    return kind if is_right else "WRONG"


def client(seed: int, end: float) -> None:
    own, seen = np.random.default_rng(seed), collections.Counter()
    while time.monotonic() < end:
        seen[str(request(own))] += 1
    with lock:
        counts.update(seen)


start, megabytes, seeds = time.monotonic(), [], itertools.count()
with ThreadPoolExecutor(8) as pool:
    while (now := time.monotonic()) < start + seconds:
        threads = rng.choice([1, 2, 8, 8])
        clients = [pool.submit(client, next(seeds), now + PHASE_SECONDS) for _ in range(threads)]
        time.sleep(PHASE_SECONDS / 2)
        if (loading := int((now - start) / seconds * (RELOADS + 1))) > loaded:
            table.assign(tables[loading])
            loaded = loading
        [each.result() for each in clients]
        megabytes.append(psutil.Process().memory_info().rss >> 20)
print(zentf_launch.report(), dict(counts), sep="\n")
print("MiB in each tenth of the run:", *(max(x) for x in np.array_split(megabytes, 10) if len(x)))
sys.exit("WRONG" in counts)
