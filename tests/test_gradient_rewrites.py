"""The passes over a training step, against the graph as it was traced."""

import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_kernels import assert_close, noise
from test_rewrites import CONFIG, as_launched  # noqa: F401
from tracing import traced

from zentf_launch import probe
from zentf_launch.runtime.compat import core
from zentf_launch.runtime.graph import editable
from zentf_launch.runtime.graph.emit import Registered
from zentf_launch.runtime.graph.passes import grouped, onednn
from zentf_launch.runtime.graph.rewriting import Rewriter

pytestmark = pytest.mark.xdist_group("tensorflow")
IS_ONEDNN_REALLY_ON = core.is_onednn_enabled
needs_onednn = pytest.mark.skipif(
    not (CONFIG.avx2 and onednn.has_kernel("_MklNativeConv2D"))
    or "avx512_core" in probe().cpu.levels
    or not onednn.IS_TESTED,
    reason="the pass is for CPUs with AVX2 and no more, and for the releases that it names",
)


@pytest.fixture(autouse=True)
def as_under_eigen(monkeypatch):
    monkeypatch.setattr(core, "is_onednn_enabled", lambda: False)


def with_gradients(model):
    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = model(*inputs)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, *tape.gradient(loss, inputs)]

    return step


def rewritten(step, *specs):
    """The original, the rewritten function, and the ops that are left in it."""
    function, _ = traced(step, *specs)
    grouped.inline(graph := function.graph())
    Rewriter(CONFIG, with_plugin=False).rewrite(graph)
    return function.original, Registered(graph), graph.op_types()


def assert_same(original, ours, args):
    for found, wanted in zip(ours(args), original(args), strict=True):
        assert found.shape == wanted.shape
        if wanted.shape.num_elements():
            assert_close(found, wanted, 1e-4)


def spec(x, open_axes):
    return tf.TensorSpec([None if at in open_axes else n for at, n in enumerate(x.shape)], x.dtype)


@needs_onednn
@settings(max_examples=60)
@example(False, 2, (10, 8), (1, 1), 3, 2, "SAME")
@given(
    is_depthwise=st.booleans(),
    batch=st.sampled_from([1, 2, 5, None]),
    size=st.tuples(st.integers(5, 12), st.integers(5, 12)),
    window=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    channels=st.sampled_from([1, 3, 8, 20]),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID"]),
)
def test_convolutions_train_on_onednn(is_depthwise, batch, size, window, channels, stride, padding):
    convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
    step = with_gradients(lambda x, w: convolve(x, w, [1, stride, stride, 1], padding))
    x, w = (
        noise(batch or 5, *size, channels),
        noise(*window, channels, 1 if is_depthwise else 7) / 9,
    )
    original, ours, ops = rewritten(step, spec(x, [] if batch else [0]), w)
    name = "DepthwiseConv2dNative" if is_depthwise else "Conv2D"
    assert f"_MklNative{name}BackpropInput" in ops
    assert (f"_MklNative{name}BackpropFilter" in ops) == (min(window) >= stride)
    # One image alone would take oneDNN's slow path.
    assert (f"_MklNative{name}" in ops) == (batch not in (1, None))
    for rows in [batch] if batch else [5, 1]:
        assert_same(original, ours, [x[:rows], w])
    # For no rows at all, TensorFlow's own depthwise gradient is uninitialised memory.
    if not (batch or is_depthwise):
        assert_same(original, ours, [x[:0], w])


@needs_onednn
@settings(max_examples=30)
@given(
    size=st.sampled_from([6, 7, 12]),
    window=st.integers(2, 3),
    stride=st.integers(1, 3),
    padding=st.sampled_from(["SAME", "VALID"]),
    channels=st.sampled_from([1, 5, 16]),
)
def test_the_first_of_equal_maxima_gets_the_gradient(size, window, stride, padding, channels):
    step = with_gradients(lambda x: tf.nn.max_pool2d(x, window, stride, padding))
    x = tf.round(noise(3, size, size, channels))
    original, ours, ops = rewritten(step, x)
    fits = padding == "VALID" or (window == stride and not size % window)
    assert ("_MklNativeMaxPoolGrad" in ops) == fits
    assert_same(original, ours, [x])
    assert_same(*rewritten(step, spec(x, [0]))[:2], [x[:0]])
    with_nans = [tf.where(noise(*x.shape) > 1, float("nan"), x)]
    for found, wanted in zip(ours(with_nans), original(with_nans), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@needs_onednn
@pytest.mark.parametrize(
    "model",
    [
        lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", dilations=2),
        lambda x, w: tf.nn.conv2d(x, w, 1, [(0, 0), (1, 2), (1, 2), (0, 0)]),
        lambda x, w: tf.nn.conv2d(x, w[:, :, :2], 1, "SAME"),
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
    ],
)
def test_unusual_convolutions_stay_as_they_are(model):
    ops = rewritten(with_gradients(model), noise(2, 8, 8, 4), noise(3, 3, 4, 4))[2]
    assert not any("Mkl" in op for op in ops)


def normalised(x, gain, axes):
    mean = tf.reduce_mean(x, axes, keepdims=True)
    variance = tf.reduce_mean(tf.square(x), axes, keepdims=True) - tf.square(mean)
    return (x - mean) * tf.math.rsqrt(variance + 0.5) * gain


@pytest.mark.parametrize("open_axes", [[], [0], [0, 1, 2]])
@pytest.mark.parametrize("axes", [[0, 1], [2], [0, 1, 2]])
def test_the_gradient_of_a_mean_is_not_written_out(axes, open_axes):
    x, gain = noise(4, 6, 8), noise(8)
    step = with_gradients(lambda x, gain: normalised(x, gain, axes) + tf.square(x))
    function, _ = traced(step, spec(x, open_axes), gain)
    graph, rewriter = function.graph(), Rewriter(CONFIG, with_plugin=False)
    before = len(graph.find("Tile", "BroadcastTo"))
    rewriter.rewrite(graph)
    assert "AddN before its broadcast" in rewriter.done
    assert open_axes or len(graph.find("Tile", "BroadcastTo")) <= 1 < before
    for rows in (4, 1, 0) if open_axes else (4,):
        if rows or 0 not in axes:
            assert_same(function.original, Registered(graph), [x[:rows], gain])


@pytest.mark.parametrize("open_axes", [[], [0]])
def test_a_gradient_that_is_only_a_sum_of_broadcasts(open_axes):
    step = with_gradients(
        lambda x: sum(tf.reduce_mean(tf.reduce_mean(x, at) ** 2) for at in range(3))
    )
    x = noise(4, 6, 8)
    assert_same(*rewritten(step, spec(x, open_axes))[:2], [x])


def test_an_open_size_of_one_still_broadcasts():
    def step(x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            loss = tf.reduce_sum(tf.reduce_mean(x * y, 0) ** 2)
        return tape.gradient(loss, [x, y])

    specs = [tf.TensorSpec([None, 3])] * 2
    original, ours, _ = rewritten(step, *specs)
    for a, b in ((4, 4), (4, 1), (1, 4)):
        assert_same(original, ours, [noise(a, 3), noise(b, 3)])
    with pytest.raises(tf.errors.InvalidArgumentError):
        ours([noise(4, 3), tf.constant(np.ones((2, 3), "float32"))])


@settings(max_examples=25)
@example(0, (5, 5), (3, 3), (4, 1, 1), (1, 1), "SAME")
@example(0, (5, 5), (3, 3), (2, 3, 2), (1, 1), "SAME")
@example(2, (1, 9), (1, 3), (70, 1, 2), (1, 2), "VALID")
@given(
    batch=st.integers(1, 3),
    size=st.tuples(st.integers(4, 9), st.integers(4, 9)),
    window=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    channels=st.tuples(st.integers(2, 4), st.sampled_from([1, 3]), st.integers(1, 3)),
    strides=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    padding=st.sampled_from(["SAME", "VALID"]),
)
def test_a_grouped_convolution_and_its_gradients_leave_xla(
    monkeypatch, batch, size, window, channels, strides, padding
):
    monkeypatch.setattr(core, "is_onednn_enabled", IS_ONEDNN_REALLY_ON)
    groups, inputs, outputs = channels
    args = [noise(batch, *size, groups * inputs), noise(*window, inputs, groups * outputs)]
    # Keras compiles each one so.
    convolve = tf.function(lambda x, w: tf.nn.conv2d(x, w, strides, padding), jit_compile=True)
    original, ours, ops = rewritten(with_gradients(convolve), spec(args[0], [0]), spec(args[1], []))
    assert "PartitionedCall" not in ops
    assert_same(original, ours, args)


@pytest.mark.parametrize(("groups", "after"), [(1, tf.identity), (2, tf.tanh)])
def test_whatever_else_the_program_compiles_stays_compiled(groups, after):
    args = [noise(2, 5, 5, 2 * groups), noise(3, 3, 2, 4)]
    model = tf.function(lambda x, w: after(tf.nn.conv2d(x, w, 1, "SAME")), jit_compile=True)
    ops = rewritten(lambda x, w: model(x, w), *(spec(x, []) for x in args))[2]
    assert "PartitionedCall" in ops


PRODUCTS = {
    "_MklMatMul": (tf.matmul, (40, 24), (24, 17)),
    "_MklBatchMatMulV2": (partial(tf.matmul, transpose_b=True), (9, 3, 40, 17), (9, 3, 33, 17)),
    "_MklEinsum": (partial(tf.einsum, "aecd,abcd->acbe"), (9, 40, 3, 17), (9, 33, 3, 17)),
}


@needs_onednn
@pytest.mark.parametrize("op", PRODUCTS)
@pytest.mark.parametrize("batch", [0, 1, 7])
def test_attention_and_transposed_gradients_go_to_onednn(op, batch):
    product, a, b = PRODUCTS[op]
    args = [noise(batch, *a[1:]) / 4, noise(*b) if len(b) == 2 else noise(batch, *b[1:])]
    specs = spec(args[0], [0]), spec(args[1], [0] * (len(b) > 2))
    original, ours, ops = rewritten(with_gradients(product), *specs)
    assert op in ops
    assert_same(original, ours, args)
    with pytest.raises(tf.errors.InvalidArgumentError):
        ours([noise(2, *a[1:]), noise(3, *b[1:])])


@needs_onednn
@pytest.mark.parametrize("op", ["_MklBatchMatMulV2", "_MklEinsum"])
def test_inference_gives_onednn_no_open_size_as_it_keeps_memory_for_each(op):
    product, *shapes = PRODUCTS[op]
    args = [noise(*shape) for shape in shapes]
    original, ours, ops = rewritten(product, *(spec(x, []) for x in args))
    assert op in ops
    assert_same(original, ours, args)
    assert op not in rewritten(product, *(spec(x, [0]) for x in args))[2]


def test_a_new_node_never_takes_the_name_of_a_traced_one(monkeypatch):
    monkeypatch.setattr(editable, "_serial", itertools.count())
    graph = traced(with_gradients(lambda x: x * x[0]), tf.TensorSpec([None, None]))[0].graph()
    near, before = graph.nodes["gradient_tape/mul/Mul"], set(graph.nodes)
    near.name = "gradient_tape/mul"
    assert f"{near.name}/Shape_1" in before
    assert before.isdisjoint(graph.add(near, "Shape", near.inputs[:1])[0] for _ in range(3))
