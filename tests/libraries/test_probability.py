"""An eager chain of TensorFlow Probability. `scripts/test_libraries` runs this."""

import importlib.util
import json
import sys

import numpy as np
import pytest
from support import run

if not importlib.util.find_spec("tensorflow_probability"):
    pytest.skip("it needs TensorFlow Probability", allow_module_level=True)

PROGRAM = """
import json, numpy as np, tensorflow as tf, tensorflow_probability as tfp

kinds, data = tfp.distributions, np.random.default_rng(0).normal(2, 1, (20, 1))
def log_density(mean):
    prior = kinds.Normal(np.float64(0), 5).log_prob(mean)
    return prior + tf.reduce_sum(kinds.Normal(mean, 1).log_prob(data), 0)
def through_a_bijector(x, kind=kinds.LogNormal(0.0, 1.0)):
    return kind.log_prob(x)

kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, 0.1, num_leapfrog_steps=3)
chain = tfp.mcmc.sample_chain(30, np.zeros(2), kernel=kernel, trace_fn=None, seed=(1, 2))
for x in [tf.ones(2)] * 30:
    y = through_a_bijector(x)
print(json.dumps([*chain.numpy().tolist(), y.numpy().tolist()]))
"""


def test_a_chain_draws_what_it_would_and_is_traced(tmp_path):
    (program := tmp_path / "chain.py").write_text(PROGRAM)
    wanted = json.loads(run(sys.executable, program, timeout=600).stdout)
    for flags in ([], ["-v"]):
        env = {"ZENTF_LAUNCH_PATIENCE": "0"}
        done = run("zentf-run", "--audit", "off", *flags, program, env=env)
        np.testing.assert_allclose(json.loads(done.stdout), wanted, atol=1e-6)
        assert "zentf-run: warning" not in done.stderr
    assert "HamiltonianMonteCarlo.one_step: its eager calls are traced" in done.stderr
    assert "it uses a bijector" in done.stderr
