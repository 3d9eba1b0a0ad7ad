"""The graph passes and the XLA guard, on functions traced in this process."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from test_kernels import assert_close, noise

from zentf_launch import probe
from zentf_launch.runtime import effects, jit
from zentf_launch.runtime.contest import Contest
from zentf_launch.runtime.options import options
from zentf_launch.runtime.programs import CheckFailed, Compiled, rewritten
from zentf_launch.runtime.rewriting import Rewriter

pytestmark = pytest.mark.xdist_group("tensorflow")


def traced(function, *inputs, **how):
    """The function that TensorFlow executes, and its arguments."""
    concrete = tf.function(function, autograph=False, **how).get_concrete_function(*inputs)
    return concrete._inference_function, [*inputs, *concrete.captured_inputs]


@pytest.fixture(autouse=True)
def as_launched(monkeypatch):
    monkeypatch.setattr(options, "avx2", "avx2" in probe().cpu.levels)
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "2")


@settings(max_examples=40)
@given(
    kind=st.sampled_from(["conv", "depthwise", "multiplier"]),
    size=st.sampled_from([4, 7, 16]),
    stride=st.integers(1, 2),
    pads=st.sampled_from([(0, 0), (1, 1), (0, 1)]),
    norm=st.sampled_from(["arithmetic", "fused", "nested"]),
    activation=st.sampled_from([tf.nn.relu, tf.nn.relu6, tf.tanh]),
    shared=st.booleans(),
    frozen=st.booleans(),
)
def test_folded_convolutions_give_the_same_answers(
    kind, size, stride, pads, norm, activation, shared, frozen
):
    kernel = tf.Variable(noise(3, 3, 4, {"conv": 8, "depthwise": 1, "multiplier": 2}[kind]))
    channels = 4 if kind == "depthwise" else 8
    mean, gain, shift, bias = (tf.Variable(row) for row in noise(4, channels))

    def normalise(y):
        if norm == "fused":
            return tf.compat.v1.nn.fused_batch_norm(
                y, gain, shift, mean, mean * mean + 0.1, is_training=False
            )[0]
        return tf.nn.batch_normalization(y, mean, mean * mean + 0.1, shift, gain, 1e-3)

    def model(x):
        convolve = tf.nn.conv2d if kind == "conv" else tf.nn.depthwise_conv2d
        y = (
            convolve(
                tf.pad(x, [(0, 0), pads, pads, (0, 0)]), kernel, [1, stride, stride, 1], "VALID"
            )
            + bias
        )
        z = (tf.function(normalise, autograph=False) if norm == "nested" else normalise)(y)
        return [activation(z), z] if shared else [activation(z)]

    x = noise(2, size, size, 4)
    function, args = traced(model, x)
    variables = dict(enumerate(args[1:], 1)) if frozen else None
    program, edits = rewritten(
        function, Rewriter(with_plugin=False, pure=True, frozen=frozen), "", variables
    )
    assert "Conv2" in edits
    assert bool(program.extra_args) == frozen
    for found, wanted in zip(program(args), model(x), strict=True):
        assert_close(found, wanted, 1e-4)


def compiled(function, *inputs, **how):
    function, args = traced(function, *inputs, **how)
    return Compiled(function, effects.op_types(function)), args


@pytest.mark.parametrize(
    ("function", "how", "reason"),
    [
        (lambda x, n: x + tf.random.stateless_normal([4], [1, n]), {}, "random stream"),
        (lambda x, n: tf.unique(x)[0], {}, "XLA lacks Unique"),
        (lambda x, n: x[:n], {}, "compile again and again"),
        (
            lambda x, n: tf.nn.conv2d(x[None, None, None], tf.ones((1, 1, 4, 1)), 1, "SAME"),
            {},
            "convolutions",
        ),
        (
            lambda x, n: tf.while_loop(lambda i: i < 3, lambda i: [i + tf.gather([1, 2], n)], [0]),
            {},
            "skip the checks",
        ),
        (lambda x, n: x * 2, {"jit_compile": False}, "jit_compile=False"),
    ],
)
def test_what_xla_would_change_is_not_compiled(function, how, reason):
    with pytest.raises(jit.Refusal, match=reason):
        compiled(function, noise(4), tf.constant(1), **how)


@pytest.mark.parametrize(
    "checked",
    [
        lambda table, i: tf.gather(table, i),
        lambda table, i: tf.gather(table * 2, i),
        lambda table, i: table[i],
        lambda table, i: tf.nn.sparse_softmax_cross_entropy_with_logits([i], table[None]),
        lambda table, i: [tf.debugging.assert_less(i, 3), table[0]][1],
        lambda table, i: tf.reduce_max(tf.sqrt(tf.cast([3 - i] * 2, tf.float32))),
    ],
)
def test_a_compiled_step_that_meets_bad_input_changes_nothing(checked):
    table, total = tf.Variable([1.0, 2.0, 3.0]), tf.Variable(0.0)

    def step(i):
        return total.assign_add(tf.reduce_sum(checked(table, i)))

    program, args = compiled(step, tf.constant(1))
    program.rehearsal(args)()
    assert total.numpy() == 0
    program(args)
    after_one = total.numpy()
    assert after_one == pytest.approx(np.sum(checked(table, 1)))
    with pytest.raises(CheckFailed):
        program([tf.constant(7), *args[1:]])
    assert total.numpy() == after_one


@pytest.mark.parametrize(
    ("seconds", "winner"), [(0.5, "new"), (0.9, "new"), (1.0, "old"), (3.0, "old")]
)
def test_a_contest_ignores_a_slow_first_call(seconds, winner):
    contest, first = Contest("old", "new"), 50
    while not contest.winner():
        runner = contest.next()
        contest.record(runner, 1.0 if runner == "old" else seconds + first)
        first = 0
    assert contest.winner() == winner
