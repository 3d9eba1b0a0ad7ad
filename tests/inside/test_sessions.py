"""A v1 Session's inference on OpenVINO."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module

pytestmark = pytest.mark.flags("--engine", "openvino", "--jit", "off")

v1 = tf.compat.v1
PICTURES = np.random.default_rng(0).standard_normal((5, 8, 8, 3), np.float32)


class Net:
    def __init__(self, use_resource):
        rng = np.random.default_rng(1)
        self.kernel, self.weights = (
            v1.Variable(rng.standard_normal(shape, np.float32), use_resource=use_resource)
            for shape in ((3, 3, 3, 4), (4, 6))
        )
        self.x = v1.placeholder(tf.float32, (None, 8, 8, 3))
        self.scale = v1.placeholder_with_default(1.0, ())
        self.hidden = tf.reduce_mean(
            tf.nn.relu(tf.nn.conv2d(self.x, self.kernel, 1, "SAME")), [1, 2]
        )
        self.y = self.hidden @ self.weights * self.scale
        self.top = tf.reduce_max(self.y)
        self.write = v1.assign_add(self.weights, tf.ones((4, 6)))
        self.session = v1.Session()
        self.session.run(v1.global_variables_initializer())

    def __call__(self, rows=5):
        return self.session.run({"y": self.y, "top": self.top}, {self.x: PICTURES[:rows]})


@pytest.fixture(params=[True, False], ids=["resources", "references"])
def net(request):
    with tf.Graph().as_default():
        yield Net(request.param)


def agree(hook, run):
    found = run()
    with hook.aside():
        wanted = run()
    tf.nest.assert_same_structure(found, wanted)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def heat(hook, run):
    before = hook.answered["openvino"]
    for _ in range(4):
        run()
    assert hook.answered["openvino"] > before


def test_inference_reaches_the_engine_at_every_size(hook, net):
    operations = len(net.session.graph.get_operations())
    heat(hook, net)
    for rows in (5, 1, 1, 3, 3):
        agree(hook, lambda rows=rows: net(rows))
    if hook_module("compat.core").is_onednn_enabled():
        # Its convolution gives an empty batch the wrong shape, so plain TensorFlow fails too.
        with pytest.raises(tf.errors.InvalidArgumentError, match="size-incompatible"):
            net(0)
    else:
        agree(hook, lambda: net(0))
    assert len(net.session.graph.get_operations()) == operations


def test_any_tensor_can_be_fed(hook, net):
    def run():
        return net.session.run(net.y, {net.hidden: PICTURES[:, 0, :4, 0], net.scale: 3})

    heat(hook, run)
    agree(hook, run)


def by_callable_options(net, folder):
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    net.session._make_callable_from_options(CallableOptions(target=[net.write.op.name]))()


def by_partial_run(net, folder):
    net.session.partial_run(net.session.partial_run_setup([net.write]), net.write)


def by_a_hot_fetch(net, folder):
    for _ in range(3):
        net.session.run(net.write)


def by_an_op_that_is_fed_and_awaited(net, folder):
    fed = tf.identity(net.write)
    with tf.control_dependencies([fed.op]):
        after = fed @ tf.ones((6, 2))
    net.session.run(after, {fed: np.ones((4, 6))})


def by_checkpoint(net, folder):
    with v1.Session() as other:
        other.run(v1.global_variables_initializer())
        other.run(net.write)
        path = v1.train.Saver().save(other, str(folder / "weights"))
    v1.train.Saver().restore(net.session, path)


WRITERS = [
    lambda net, folder: net.session.run(net.write.op),
    lambda net, folder: net.session.make_callable(net.write)(),
    lambda net, folder: net.write.eval(session=net.session),
    by_callable_options,
    by_partial_run,
    by_a_hot_fetch,
    by_an_op_that_is_fed_and_awaited,
    by_checkpoint,
]


@pytest.mark.parametrize("write", WRITERS)
def test_every_way_to_write_a_weight_is_seen(hook, net, write, tmp_path):
    heat(hook, net)
    before = net()["y"]
    write(net, tmp_path)
    assert not np.allclose(net()["y"], before)
    agree(hook, net)


def test_errors_are_the_sessions_own(hook, net):
    at = v1.placeholder(tf.int32, (1,))
    picked = tf.gather(net.y, at)
    heat(hook, lambda: net.session.run(picked, {net.x: PICTURES, at: [1]}))
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        net.session.run(picked, {net.x: PICTURES, at: [9]})
    assert caught.value.op is picked.op
    net.session.close()
    with pytest.raises(RuntimeError, match="closed Session"):
        net.session.run(picked, {net.x: PICTURES, at: [1]})


def test_a_run_that_draws_numbers_stays_in_the_session(hook, net):
    noisy = net.y + tf.random.uniform((6,))
    assert len({net.session.run(noisy, {net.x: PICTURES}).sum() for _ in range(5)}) == 5
    assert not hook.answered


@pytest.mark.parametrize("has_v1_shapes", [False, True])
def test_a_frozen_graph_from_tensorflow_1(hook, has_v1_shapes):
    with tf.Graph().as_default():
        net, ones = Net(False), tf.ones(4)
        convolved = tf.nn.conv2d(net.x, net.kernel, 2, "SAME")
        statistics = {"scale": ones, "offset": ones, "mean": ones, "variance": ones * 2}
        y = tf.raw_ops.FusedBatchNorm(x=convolved, is_training=False, **statistics)[0]
        tf.nn.conv2d(tf.nn.relu(y), tf.ones((1, 1, 4, 2)), 1, "SAME", name="result")
        definition = net.session.graph.as_graph_def()
        frozen = v1.graph_util.convert_variables_to_constants(net.session, definition, ["result"])
    (v1.disable_v2_tensorshape if has_v1_shapes else v1.enable_v2_tensorshape)()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(frozen, name="")
            for rows in (5, 1):
                run = partial(session.run, "result:0", {net.x.name: PICTURES[:rows]})
                heat(hook, run)
                agree(hook, run)
    finally:
        v1.enable_v2_tensorshape()
    assert not hook.said("not on openvino")


def test_a_session_is_freed(hook):
    with tf.Graph().as_default():
        heat(hook, net := Net(True))
    session = weakref.ref(net.session)
    gc.disable()
    try:
        del net
        assert session() is None
    finally:
        gc.enable()
