"""Calls a function and a model until each has settled, and prints what the runtime did.

A race is decided by the clock, so its outcome is fixed here: OpenVINO alone loses.
"""

import argparse
import dataclasses
import importlib
import json
import time

import keras
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--edited", action="store_true")
parser.add_argument("--cpu")
options = parser.parse_args()
package = importlib.import_module("_zentf_launch.runtime")
controller, function, policy, state, usage = (
    importlib.import_module(f"{package.__name__}.{name}")
    for name in (
        "selection.controller",
        "targets.function",
        "selection.policy",
        "state",
        "reporting.usage",
    )
)
runtime, found = state.runtime, {"built": [], "races": 0, "eager_calls": 0}
runtime.config = dataclasses.replace(
    runtime.config, cpu=options.cpu or runtime.config.cpu, patience=0.05
)
# The report's plain calls would count as eager ones, and a busy machine may keep a sibling long.
usage.Site.measuring, policy.LONGEST_WAIT_FOR_A_SIBLING = False, 1000
judge, build = controller.Controller._judge, function.FunctionTarget.build


def fixed(self, trial, race, wins):
    found["races"] += (
        trial.build.recipe.engine in ("openvino", "xla") and self._target.name == "step"
    )
    race._ratios[:] = [0.5 if (wins := trial.build.recipe.engine != "openvino") else 2] * 2
    judge(self, trial, race, wins)


def noted(self, offer, *rest):
    found["built"] += [offer.engine] * (self.name == "step")
    return build(self, offer, *rest)


def traced_and_noted(self, *arguments):
    traced.add(self.name)
    return trace(self, *arguments)


eager = importlib.import_module(f"{package.__name__}.tracer.target").EagerTarget
traced, trace, eager.build = set(), eager.build, traced_and_noted
controller.Controller._judge, function.FunctionTarget.build = fixed, noted
weights = tf.Variable(np.random.default_rng(options.seed).standard_normal((9, 9), "float32"))
x = np.full((2, 9), 0.4321, "float32")


@tf.function(autograph=False)
def step(x):
    return tf.tanh(x @ weights) + x if options.edited else tf.tanh(x @ weights + x)


product, log = x @ weights.numpy(), importlib.import_module(f"{package.__name__}.events").log
wanted, deadline = (
    np.tanh(product) + x if options.edited else np.tanh(product + x),
    time.time() + 200,
)
while not any(str(each).startswith("step: xla kept") for each in log):
    assert np.allclose(step(x), wanted, atol=1e-5) and time.time() < deadline
for _ in range(500):
    assert np.allclose(step(x), wanted, atol=1e-5)

model = keras.Sequential([keras.Input((9,)), *(keras.layers.Dense(9) for _ in range(9))], name="m")
runtime.config = dataclasses.replace(runtime.config, patience=1)
for _ in range(300):
    model(x)
    found["eager_calls"] += "m" not in traced
found["cached"] = any(
    each.cached for site in usage.sites.values() if site.name == "step" for each in site.standings
)
print(json.dumps(found))
