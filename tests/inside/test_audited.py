"""With a guard taken out on purpose, an audit notices, warns once and recovers."""

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module
from test_recorded import X, hot, layer_of, whole_traces

import zentf_launch

pytestmark = pytest.mark.flags("--audit", "auto")


@pytest.fixture
def without_guards(monkeypatch):
    monkeypatch.setattr(hook_module("tracer.python.guards").Guards, "holds", lambda *_: True)


def row_of(name, monkeypatch):
    monkeypatch.setattr(hook_module("reporting.findings"), "_HOT_SECONDS", 0)
    return next(each for each in zentf_launch.report().calls if each.name == name)


def test_a_stale_trace_is_dropped_and_no_call_is_applied_twice(
    keras, hook, without_guards, capsys, monkeypatch
):
    def call(self, x):
        self.count.assign_add(1)
        return x * self.scale

    hook_module("reporting.usage").sites.clear()
    layer = layer_of(keras, call, scale=1.0, count=tf.Variable(0))
    hot(layer), hot(layer)
    assert whole_traces(hook) and row_of("own", monkeypatch).audits["largest_error"] == 0
    layer.scale = 2.0
    are_right = [np.allclose(layer(X), 2 * X) for _ in range(100)]
    assert not are_right[0] and are_right == sorted(are_right) and all(are_right[20:])
    assert layer.count.numpy() == 110
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith(f"zentf-run: warning: own at {__file__}:")
    assert "its trace failed an audit, as its answer is off by 5.0e-01" in warning
    row = row_of("own", monkeypatch)
    assert row.audits["calls"] >= 2 and row.audits["largest_error"] == pytest.approx(0.5)


def test_an_audited_step_under_a_tape_gives_the_same_gradients(keras, hook, monkeypatch):
    hook_module("reporting.usage").sites.clear()
    layer = keras.layers.Dense(2, name="taped")
    for _ in range(70):
        with tf.GradientTape() as tape:
            y = layer(X)
        np.testing.assert_allclose(tape.gradient(y, layer.kernel)[:, 0], X[0])
    assert hook.answered["trace"] > 50 and row_of("taped", monkeypatch).audits["calls"] >= 3


def test_predict_in_chunks_is_audited_at_each_call(keras, hook, capsys, monkeypatch):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    x, chunks = (
        np.random.default_rng(0).normal(size=(2500, 3)),
        hook_module("shortcuts.keras.chunks"),
    )
    wanted = model.predict(x, verbose=0)
    assert hook.said("rows at once")
    monkeypatch.setattr(chunks, "call_trace", lambda *x, call=chunks.call_trace: call(*x)[0] + 1)
    for _ in range(2):
        np.testing.assert_allclose(model.predict(x, verbose=0), wanted, atol=1e-5)
    assert capsys.readouterr().err.count("`predict` in large batches failed an audit") == 1
