"""The graph passes and XLA's limits, on functions traced in this process."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from test_kernels import assert_close, noise
from tracing import built, traced

from zentf_launch import probe
from zentf_launch.runtime.config import Config
from zentf_launch.runtime.engines.contract import Terms
from zentf_launch.runtime.engines.tensorflow import TensorFlow
from zentf_launch.runtime.engines.xla import Xla
from zentf_launch.runtime.graph.emit import Registered
from zentf_launch.runtime.graph.passes import mixed_precision
from zentf_launch.runtime.selection.verify import Snapshot

pytestmark = pytest.mark.xdist_group("tensorflow")
CONFIG = Config(avx2="avx2" in probe().cpu.levels)


@pytest.fixture(autouse=True)
def as_launched(monkeypatch):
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
    graph = function.graph()
    engine = TensorFlow(replace(CONFIG, frozen_weights=frozen))
    program = built(engine, graph, args, freezable=graph.variables)
    assert not any(node.name.endswith("batchnorm/mul_1") for node in graph.nodes.values())
    assert (len(graph.args) > len(args)) == frozen
    for found, wanted in zip(program(args), model(x), strict=True):
        assert_close(found, wanted, 1e-4)


@pytest.mark.parametrize(
    ("function", "how", "reason"),
    [
        (lambda x, n: x + tf.random.stateless_normal([4], [1, n]), {}, "random stream"),
        (lambda x, n: tf.unique(x)[0], {}, "XLA lacks Unique"),
        (lambda x, n: tf.range(n), {}, "compile again and again"),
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
        (lambda x, n: tf.floor(tf.math.log(x)), {}, "the last bit of Log"),
        (
            lambda x, n: tf.while_loop(lambda i: i < n, lambda i: [i + 7 // i], [n]),
            {},
            "skip the checks of FloorDiv",
        ),
        (lambda x, n: x * 2, {"jit_compile": False}, "jit_compile=False"),
    ],
)
def test_what_xla_would_change_is_not_compiled(function, how, reason):
    function, _ = traced(function, noise(4), tf.constant(1), **how)
    assert reason in str(Xla(CONFIG).offer(function.graph(), Terms()))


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

    function, args = traced(step, tf.constant(1))
    program = built(Xla(CONFIG), function.graph(), Snapshot(args, function.variables).args())
    assert total.numpy() == 0
    program(args)
    after_one = total.numpy()
    assert after_one == pytest.approx(np.sum(checked(table, 1)))
    assert program([tf.constant(7), *args[1:]]) is None
    assert total.numpy() == after_one


def test_amp_lowers_products_and_what_lies_between_but_no_id():
    first, second = tf.Variable(noise(16, 16)), tf.Variable(noise(17, 4))

    def score(table):
        ids, features = tf.split(table, [1, 16], axis=1)
        mixed = tf.concat([ids, tf.nn.relu(tf.nn.bias_add(features @ first, first[0]))], 1)
        hidden = tf.nn.relu(tf.nn.bias_add(features @ first, first[1]))
        return tf.cast(ids, tf.int32), mixed[:, 0], mixed @ second, hidden @ first

    table = tf.concat([tf.fill((8, 1), 4001.0), noise(8, 16)], 1)
    function, args = traced(score, table)
    graph = function.graph()
    assert not {"split", "concat"} & mixed_precision.lowerable(graph)
    mixed_precision.lower_to_bf16(graph, list(graph.nodes.values()), between=True)
    graph.prune()
    lowered = [n.op for n in graph.nodes.values() if n.attr("T").type == tf.bfloat16]
    assert (lowered.count("MatMul"), lowered.count("Relu")) == (4, 1)
    found, wanted = Registered(graph)(args), score(table)
    assert np.all(found[0] == 4001) and np.all(found[1] == 4001)
    for ours, theirs in zip(found[2:], wanted[2:], strict=True):
        assert 1e-4 < np.abs(ours - theirs).max() / np.abs(theirs).max() < 3e-2
