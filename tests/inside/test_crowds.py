"""Callers that overlap. These run with OpenVINO forced, and each challenger wins its race."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

pytestmark = [
    pytest.mark.flags("--engine", "openvino", "--jit", "off"),
    pytest.mark.usefixtures("challengers_win"),
]
STREAMS, MERGED = "streams kept", "calls in a batch kept"
rng = np.random.default_rng(0)
TABLE, KERNEL = (rng.standard_normal((size, 700), "float32") / 20 for size in (50, 700))


class Service:
    """A lookup and three wide layers, for one row of ids."""

    def __init__(self, ending=lambda x: x):
        self.table, self.kernel, self._ending = tf.Variable(TABLE), tf.Variable(KERNEL), ending
        self.function = tf.function(self._compute)

    def _compute(self, ids):
        x = tf.reduce_sum(tf.gather(self.table, ids), 1)
        for _ in range(3):
            x = tf.tanh(x @ self.kernel)
        return self._ending(x)

    def ask(self, number):
        """Every seventh request is bad, and must get its own error."""
        ids = tf.constant([[number % 50, number // 50 % 50, 3 if number % 7 else 50]])
        if number % 7 == 0:
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"50 is not in"):
                self.function(ids)
        else:
            np.testing.assert_allclose(self.function(ids), self._compute(ids), atol=2e-5)

    def load(self, threads, until):
        numbers, end = itertools.count(1), time.monotonic() + 120

        def client(_):
            while not until():
                assert time.monotonic() < end, list(map(str, hook_module("events").log))
                self.ask(next(numbers))

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(client, range(threads)))
        wait_for_builds()


@pytest.fixture
def batches(monkeypatch):
    """The number of calls in each batch that was run."""
    merged, found = hook_module("targets.merging").Merged, []

    def together(self, calls, run=merged.together):
        found.append(len(calls))
        return run(self, calls)

    monkeypatch.setattr(merged, "together", together)
    return found


def test_two_callers_get_streams_and_a_lone_one_passes_them_by(hook):
    service = Service()
    for number in range(1, 60):
        service.ask(number)
    assert not hook.said("streams")
    service.load(2, lambda: hook.said(STREAMS) and hook.for_crowds > 50)
    for number in range(1, 7):
        service.ask(number)
    shared, by_openvino = hook.for_crowds, []
    # The crowd may have left the lone build resting after bad requests, or a call to be sampled.
    for _ in range(100):
        before = hook.answered["openvino"]
        service.ask(1)
        by_openvino.append(hook.answered["openvino"] - before)
    assert (hook.for_crowds, by_openvino[-6:]) == (shared, [1] * 6)


def test_waiting_calls_run_as_one_batch_and_keep_their_own_errors(hook, batches):
    service = Service()
    service.load(8, lambda: hook.said(MERGED))
    batches.clear()
    service.load(8, lambda: sum(size > 1 for size in batches) > 30)
    service.kernel.assign(-KERNEL)
    batches.clear()
    service.load(8, lambda: len(batches) > 40)


def test_a_bad_request_as_the_sample_only_puts_the_merged_build_off(hook, monkeypatch):
    function, bad = hook_module("targets.function"), [tf.constant([[1, 2, 50]])]

    def merged(engine, graph, offer, args, reference, build=function.merged):
        return build(engine, graph, offer, [bad.pop(), *args[1:]] if bad else args, reference)

    monkeypatch.setattr(function, "merged", merged)
    Service().load(8, lambda: hook.said(MERGED))
    assert bad == []


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x - tf.reduce_mean(x, 0),
        lambda x: tf.nn.softmax(x, 0) + x,
        lambda x: tf.reshape(x, [700]),
        lambda x: x / tf.cast(tf.raw_ops.Shape(input=x)[0], "float32"),
    ],
)
def test_rows_that_affect_each_other_are_never_merged(hook, batches, ending):
    Service(ending).load(4, lambda: hook.said("its rows may affect each other"))
    assert batches == []
