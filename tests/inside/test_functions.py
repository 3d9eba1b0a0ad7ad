"""What the hook does for any tf.function."""

import numpy as np
import pytest
import tensorflow as tf

pytestmark = pytest.mark.flags("--jit", "on", "--engine", "tensorflow")


def test_dropout_compiles_with_the_same_masks(keras, hook):
    def steps():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        hidden = [each for _ in range(3) for each in (layers.Dense(9), layers.Dropout(0.5))]
        model = keras.Sequential([keras.Input((4,)), *hidden])
        model.compile("adam", "mse")
        model.fit(np.ones((16, 4)), np.ones((16, 9)), batch_size=4, verbose=0)
        return model.get_weights()

    found = steps()
    assert hook.said("xla kept")
    with hook.aside():
        for ours, wanted in zip(found, steps(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_a_failed_guard_leaves_the_variables_as_tensorflow_would(hook):
    total = tf.Variable(0.0)
    step = tf.function(lambda at: total.assign_add(tf.gather([1.0, 2.0], at) * 2 + 1))
    step(tf.constant(0))
    with pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant(5))
    assert [float(step(tf.constant(1))), hook.said("xla kept")] == [8, 1]


def test_a_loaded_model_does_not_turn_xla_off(keras, hook, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh")])
    model.compile("sgd", "mse")
    model.save(tmp_path / "m.keras")
    keras.models.load_model(tmp_path / "m.keras").predict(np.ones((2, 4)), verbose=0)
    assert hook.said("xla kept")


def test_old_signatures_do_not_crowd_out_new_ones(hook, monkeypatch):
    function = tf.function(lambda x: -x, input_signature=[tf.TensorSpec([None])])
    for size in [*range(1, 300), 300, 300]:
        function(tf.ones(size))
    monkeypatch.setattr(type(function), "_call", None)
    assert function(tf.ones(300)).shape == [300]


@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (1,) * 9])
def test_arrays_arrive_as_aligned_copies(hook, dtype, shape):
    function, array = tf.function(tf.identity), np.ones(shape, dtype).T
    found = [function(array) for _ in range(4)][-1]
    array[...] = 0
    assert (found.dtype, found.shape) == (dtype, array.shape)
    assert np.all(tf.cast(found, tf.float64) * 2 == 2)


def test_a_result_that_is_an_argument_is_a_new_tensor_to_a_tape(hook):
    """A forward function returns its inputs too, for its gradient."""
    scale, x = tf.Variable(2.0), tf.ones((2, 3))
    function = tf.function(lambda x: x * (scale + 0))
    for _ in range(4):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        np.testing.assert_allclose(tape.gradient(y, x), 2)
    assert hook.answered["xla"]
