"""Functions that read their own batch are cut for an engine's sake, and may be joined again."""

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

pytestmark = pytest.mark.flags("--engine", "tensorflow")
ROWS = np.random.default_rng(0).normal(size=(60, 4, 8)).astype("float32")


def training(noise=lambda: 0.0, after_step=lambda at: None):
    tf.random.set_seed(0)
    weights = [tf.Variable(np.eye(8, dtype="float32") * 0.9) for _ in range(8)]

    @tf.function
    def step(iterator):
        with tf.GradientTape() as tape:
            x = next(iterator) + noise()
            for each in weights:
                x = tf.tanh(x @ each)
            loss = tf.reduce_mean(x**2)
        for each, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            each.assign_sub(0.01 * gradient)
        return loss

    iterator, losses = iter(tf.data.Dataset.from_tensor_slices(ROWS)), []
    for at in range(len(ROWS)):
        losses.append(float(step(iterator)))
        after_step(at)
    with pytest.raises(tf.errors.OutOfRangeError, match="End of sequence"):
        step(iterator)
    return [*losses, *np.ravel(weights)]


@pytest.fixture
def no_build_pays(monkeypatch):
    policy = hook_module("selection.policy")
    monkeypatch.setattr(policy, "next_action", lambda *_: policy.Wait(1e9))
    monkeypatch.setattr(policy, "LONGEST_PAUSE", 1e9)
    monkeypatch.setattr(hook_module("reporting.usage").Site, "measuring", False)


def test_a_step_that_no_engine_takes_runs_in_one_piece_again(hook, no_build_pays):
    found = training()
    assert hook.said("in one piece again") == 1 and hook.answered.total() < 20
    with hook.aside():
        np.testing.assert_allclose(found, training(), atol=1e-6)


def test_a_step_with_a_random_stream_stays_in_its_parts(hook, no_build_pays):
    def noise():
        return tf.random.normal([8])

    found = training(noise)
    assert not hook.said("in one piece again") and hook.answered.total() == len(ROWS)
    with hook.aside():
        np.testing.assert_allclose(found, training(noise), atol=1e-6)


def test_an_engine_can_still_take_a_step_that_was_joined(hook, challengers_win, monkeypatch):
    policy, controller = hook_module("selection.policy"), hook_module("selection.controller")
    usual, seen, count = policy.next_action, [], controller.Controller.count_call_elsewhere

    def counted(self):
        count(self)
        seen.append(self)
        if len(seen) == 5:
            self._due = 0

    def next_action(*given):
        return usual(*given) if len(seen) >= 5 else policy.Wait(1e9)

    monkeypatch.setattr(controller.Controller, "count_call_elsewhere", counted)
    monkeypatch.setattr(policy, "next_action", next_action)
    monkeypatch.setattr(hook_module("reporting.usage").Site, "measuring", False)
    found = training(after_step=lambda at: wait_for_builds())
    assert hook.said("in one piece again") and hook.answered["xla"] > 10
    with hook.aside():
        np.testing.assert_allclose(found, training(), atol=1e-5)


def test_each_iterator_leads_to_the_trace_for_its_own_elements(hook, monkeypatch):
    signatures, short_calls = hook_module("shortcuts.signatures"), []
    call = signatures.call_trace
    monkeypatch.setattr(signatures, "call_trace", lambda *x: short_calls.append(1) or call(*x))

    def results():
        read = tf.function(lambda a, b: (next(a) * 2, next(b)))
        datasets = tf.data.Dataset.range(99), tf.data.Dataset.from_tensor_slices(ROWS)
        a, b, c = iter(datasets[0]), iter(datasets[1]), iter(datasets[0].skip(50))
        pairs = [(a, b), (b, a), (c, b), (a, c)] * 4
        return [[x.numpy().tolist() for x in read(*pair)] for pair in pairs]

    found = results()
    assert len(short_calls) >= 8
    with hook.aside():
        assert found == results()
