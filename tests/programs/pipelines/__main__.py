"""Runs seeded tf.data pipelines with the runtime on and with no patch on, and prints differences.

It compares four passes, errors included. One of them goes through an iterator of the program's, so
that a dataset and its twin must share their shuffles' draws.
"""

import argparse
import collections
import itertools
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

os.environ |= {"ZENTF_LAUNCH_PATIENCE": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}
import numpy as np
import tensorflow as tf
from writing import pipeline_for

import zentf_launch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument("--programs", type=int, default=10**9, help="stop after this many")
parser.add_argument("--seed", type=int, default=0, help="of the first pipeline")
parser.add_argument("--refusals", action="store_true", help="count their reasons too")
options = parser.parse_args()
tf.get_logger().setLevel("ERROR")
warnings.simplefilter("ignore")


def one_pass(dataset, *, in_a_loop):
    found = []
    try:
        if in_a_loop:
            for batch in dataset:
                found.append(batch)
        else:
            found.extend(iter(dataset))
    except (tf.errors.OpError, UnicodeDecodeError) as error:
        found.append(type(error).__name__)
    return found


def passes_of(seed, folder, credit):
    """What the program sees. `credit` stands for the passes that a `fit` would promise."""
    try:
        dataset, kinds = pipeline_for(seed, folder)
    except (TypeError, ValueError, tf.errors.InvalidArgumentError):
        return None
    credit(dataset)
    passes = [one_pass(dataset, in_a_loop=at != seed % 4) for at in range(4)]
    has_failed = any(type(x) is str for each in passes for x in each)
    # How far TensorFlow itself reads ahead is a race where a pass ends early. That decides how many
    # seeds a repeated shuffle draws, and whether a cache is completed without its bad row.
    is_cut_short = has_failed or {"take", "endless", "zip"} & set(kinds)
    if (is_cut_short and {"repeat", "endless"} & set(kinds)) or (has_failed and "cache" in kinds):
        passes = passes[:1]
    return dataset.element_spec, int(dataset.cardinality()), passes


def difference(found, wanted):
    if found[:2] != wanted[:2]:
        return f"{found[:2]} for {wanted[:2]}"
    for epoch, sides in enumerate(zip(found[2], wanted[2], strict=False)):
        for at, pair in enumerate(itertools.zip_longest(*sides)):
            if not is_same(*pair):
                return f"pass {epoch}, batch {at}: {pair[0]!r:.300} for {pair[1]!r:.300}"
    return None


def is_same(ours, theirs):
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, dict):
        return list(ours) == list(theirs) and is_same((*ours.values(),), (*theirs.values(),))
    if isinstance(ours, tuple):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if type(ours) is str:
        return ours == theirs
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if ours.dtype.is_floating:
        return np.allclose(ours, theirs, rtol=1e-4, atol=2e-3, equal_nan=True)
    return np.array_equal(ours, theirs)


def on_the_runtime(seed, folder, counts):
    zentf_launch.enable(quiet=2, cache="off", audit="off", trace_models="off")
    module = lambda name: sys.modules[f"_zentf_launch.runtime.{name}"]  # noqa: E731
    (log := module("events").log).__init__()
    log.quiet = True
    module("selection.policy")._LARGEST_TABLE = 500 if seed % 5 == 0 else 1e9
    module("datasets.rows")._MOST_ROWS_OF_A_BLOCK = 5 + seed % 20

    def credit(dataset):
        for _ in range(seed // 4 % 3):
            module("datasets.demand").note_pass(list(module("compat.data").stages_of(dataset)))

    try:
        found = passes_of(seed, folder, credit)
    finally:
        zentf_launch.disable()
    twins = [x.text.partition(";")[0].removeprefix("its twin ") for x in log if x.kind == "kept"]
    counts.update({"twin": bool(twins), **dict.fromkeys(", ".join(twins).split(", "), 1)})
    is_clean = not any(type(x) is str for each in found[2] for x in each)
    counts.update(x.text for x in log if x.kind == "refused" and is_clean and options.refusals)
    return found, next((str(each) for each in log if each.kind == "failed"), None)


counts, end = collections.Counter(faults=0), time.monotonic() + options.seconds
for seed in range(options.seed, options.seed + options.programs):
    if time.monotonic() > end:
        break
    with tempfile.TemporaryDirectory() as name:
        if wanted := passes_of(seed, Path(name), id):
            found, failure = on_the_runtime(seed, Path(name), counts)
            counts.update(programs=1, errors=any(type(x) is str for x in wanted[2][0]))
            if fault := failure or difference(found, wanted):
                counts["faults"] += 1
                print(
                    f"fault: seed {seed}: {pipeline_for(seed, Path(name))[1]} {fault}", flush=True
                )
del counts[""]
print(json.dumps(counts))
sys.exit(bool(counts["faults"]))
