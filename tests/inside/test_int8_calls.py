"""`--int8`. These run with OpenVINO forced, and int8 wins each race whatever the clock says."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module, wait_for_builds

import zentf_launch

pytestmark = [
    pytest.mark.flags("--int8", "--audit", "auto", "--engine", "openvino", "--jit", "off"),
    pytest.mark.usefixtures("challengers_win"),
]
TOLERANCE, MOST_CALLS = 0.1, 3000
rng = np.random.default_rng(0)


def noise(*shape):
    return rng.standard_normal(shape, "float32")


def images(scale=1):
    while True:
        yield scale * noise(1, 12, 12, 8)


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def row(monkeypatch):
    """Gives the report's row for whatever this test ran in int8, however briefly."""
    hook_module("reporting.usage").sites.clear()
    monkeypatch.setattr(hook_module("reporting.findings"), "_HOT_SECONDS", 0)
    return lambda: next(each for each in zentf_launch.report().calls if each.precision == "int8")


class Network:
    """Its eager call is the oracle, as no engine runs single ops."""

    def __init__(self, layers=3, between=lambda at, x: x):
        self.kernels = [tf.Variable(noise(3, 3, 8, 8) / 6, trainable=False) for _ in range(layers)]
        self.between, self.function = between, tf.function(self.eager)

    def eager(self, x):
        for at, kernel in enumerate(self.kernels):
            x = tf.nn.relu(tf.nn.conv2d(self.between(at, x), kernel, 1, "SAME"))
        return x

    def error(self, x):
        return error(self.function(x), self.eager(x))

    def is_exact(self, x):
        return self.error(x) < 1e-5


def until(is_done, call, inputs):
    for x in itertools.islice(inputs, MOST_CALLS):
        call(x)
        wait_for_builds()
        if is_done():
            return
    pytest.fail(f"it did not happen: {list(map(str, hook_module('events').log))}")


def in_int8(hook, network, inputs):
    """Runs until a new build has been kept, and returns the errors of the calls after that."""
    before = hook.in_int8
    until(lambda: hook.in_int8 > before + 30, network.function, inputs)
    errors = np.array([network.error(x) for x in itertools.islice(inputs, 20)])
    assert np.median(errors) > 1e-4
    return errors


def test_blank_warm_ups_set_no_range(hook):
    network = Network()
    for value in (0, 1) * 400:
        assert network.function(np.full((1, 12, 12, 8), value, "f")).shape == (1, 12, 12, 8)
        wait_for_builds()
    assert (hook.in_int8, hook.said("its inputs were blank")) == (0, 1)
    assert in_int8(hook, network, images(5)).max() < TOLERANCE


@pytest.mark.parametrize("scale", [20, 1 / 20])
def test_inputs_out_of_range_get_fp32_and_then_a_new_calibration(hook, scale):
    network = Network()
    in_int8(hook, network, images())
    assert all(network.is_exact(x) for x in itertools.islice(images(scale), 3))
    assert in_int8(hook, network, images()).max() < TOLERANCE
    assert not hook.said("dropped for now")
    assert in_int8(hook, network, images(scale)).max() < TOLERANCE
    assert hook.said("its inputs have left the range")


def test_a_nan_goes_to_tensorflow_and_is_never_calibrated_on(hook):
    network, bad = Network(), noise(1, 12, 12, 8)
    network.function = tf.function(lambda x: network.eager(x) + x)
    bad[0, 3, 3, 0] = np.nan
    mixed = (bad if at % 10 == 0 else x for at, x in enumerate(images()))
    until(lambda: hook.in_int8 > 30, network.function, mixed)
    found, x = network.function(bad), noise(1, 12, 12, 8)
    assert error(network.function(x), network.eager(x) + x) < TOLERANCE
    with hook.aside():
        np.testing.assert_allclose(found, network.function(bad), atol=1e-5)


def test_large_channels_do_not_hide_the_error_of_small_ones(hook):
    """The first features have one large channel, which costs the others most of their bits."""
    uneven = np.float32([300, 1, 1, 1, 1, 1, 1, 1])
    network = Network(between=lambda at, x: x * uneven if at == 1 else x)
    network.kernels[1].assign(network.kernels[1] / uneven[:, None])
    boxes_and_scores = tf.function(lambda x: tf.concat([1000 + x, network.eager(x)], -1))
    until(lambda: hook.in_int8 > 30 or hook.said("tolerance"), boxes_and_scores, images())
    errors = [
        error(boxes_and_scores(x)[..., 8:], network.eager(x))
        for x in itertools.islice(images(), 20)
    ]
    assert max(errors) < TOLERANCE


def test_new_weights_drop_the_build(hook):
    network = Network()
    in_int8(hook, network, images())
    network.kernels[0].assign(30 * noise(3, 3, 8, 8))
    assert network.is_exact(next(images()))
    assert in_int8(hook, network, images()).max() < TOLERANCE


def test_a_sensitive_layer_stays_in_fp32(hook, row):
    outlier = np.zeros((12, 12, 8), "f")
    outlier[0, 0, 0] = 3000

    def between(at, x):
        """One layer's input has a value that dwarfs the others, and that is masked afterwards."""
        return x + outlier if at == 2 else x * (np.arange(12) > 1)[:, None] if at == 3 else x

    network = Network(6, between)
    assert in_int8(hook, network, images()).max() < TOLERANCE
    assert (row().int8["layers"], len(row().int8["in_fp32"])) == (6, 1)
    assert 0 < row().int8["error"] < TOLERANCE
    assert "1 of 6 layers stayed in fp32 (Conv2D_2)" in row().reason


def test_a_model_that_cannot_meet_the_tolerance_stays_in_fp32(hook):
    network = Network(between=lambda at, x: tf.sin(20 * x) if at else x)
    until(lambda: hook.said("cannot keep to --int8-tolerance 0.1"), network.function, images())
    assert max(network.error(x) for x in itertools.islice(images(), 30)) < 0.01
    assert hook.in_int8 == 0


def test_a_drift_within_the_range_is_found_by_a_comparison(hook):
    network = Network()
    in_int8(hook, network, images())
    # Each value is within the range, but together they drive the next layer far beyond its own.
    aligned = np.sign(network.kernels[0].numpy()[..., 0])
    loud = np.tile(3 * aligned, (4, 4, 1))[None]
    until(lambda: hook.said("compared with fp32"), network.function, itertools.repeat(loud))
    assert network.is_exact(loud)


@pytest.fixture
def weights_alone(monkeypatch):
    int8 = hook_module("engines.openvino.int8")
    estimate, refusal = int8.estimate, hook_module("engines.contract").Refusal("left out")
    monkeypatch.setattr(
        int8,
        "estimate",
        lambda *args: estimate(*args) if args[2].precision.name == "int8 weights" else refusal,
    )


def test_a_few_rows_through_wide_layers_take_integer_weights(hook, row, weights_alone):
    network = Network()
    first, heads = tf.Variable(noise(600, 512) / 20), tf.Variable(noise(512, 4, 8) / 20)
    network.eager = lambda x: tf.einsum("ab,bcd->acd", tf.tanh(x @ first), heads)
    network.function = tf.function(network.eager)
    assert in_int8(hook, network, (noise(1, 600) for _ in itertools.count())).max() < 0.03
    assert (row().int8["layers"], row().int8["in_fp32"]) == (2, [])


def test_a_tied_table_takes_integers_but_for_its_huge_channels(hook, row, weights_alone):
    network, values, huge = Network(), noise(600, 512), np.zeros(512, "f")
    # As in GPT-2, those channels say little about the label, so only their errors would show.
    values[:, [3, 77]], huge[[3, 77]] = 0.5, 400
    table = tf.Variable(values)
    network.eager = lambda x: tf.matmul(tf.tanh(x) + huge, [table], transpose_b=True)
    network.function = tf.function(network.eager)
    in_int8(hook, network, (noise(1, 3, 512) for _ in itertools.count()))
    assert (row().int8["layers"], row().int8["in_fp32"]) == (1, [])
    x = noise(1, 3, 512)
    assert 1e-4 < error(network.function(x) - 400, network.eager(x) - 400) < 0.02


def test_gradients_and_training_stay_as_they_are(hook):
    network, head = Network(), tf.Variable(noise(8))
    in_int8(hook, network, images())

    def gradient(x, features):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((features(x) * head) ** 2)
        return tape.gradient(loss, head)

    before = hook.in_int8
    ways = [
        lambda x: gradient(x, network.function),
        tf.function(lambda x: gradient(x, network.eager)),
    ]
    for x, way in itertools.product(itertools.islice(images(), 150), ways):
        assert error(way(x), gradient(x, network.eager)) < 1e-5
        wait_for_builds()
    assert hook.in_int8 == before


@pytest.mark.parametrize("way", ["call", "predict"])
def test_keras_models(keras, hook, row, way):
    layers = keras.layers
    keras.utils.set_random_seed(0)
    body = (
        layers.Conv2D(128, 3, activation="relu"),
        layers.DepthwiseConv2D(3),
        layers.Conv2D(512, 3),
    )
    head = layers.BatchNormalization(), layers.GlobalMaxPooling2D(), layers.Dense(10, "softmax")
    model = keras.Sequential([keras.Input((12, 12, 8)), *body, *head])
    call = model if way == "call" else lambda x: model.predict(x, verbose=0)
    until(lambda: hook.in_int8 > 30, call, images())
    given = list(itertools.islice(images(), 20))
    found = np.concatenate(list(map(call, given)))
    with hook.aside():
        assert 1e-4 < error(found, model(np.concatenate(given))) < TOLERANCE
    assert row().int8["top_label_agreement"] > 0.5
