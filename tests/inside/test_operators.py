"""Arithmetic and indexing of eager tensors give what TensorFlow's operators do, bit for bit."""

import itertools
import operator
import sys

import numpy as np
import pytest
import tensorflow as tf
from running_hook import hook_module
from tensorflow.python.framework import ops

OPERATORS = operator.add, operator.sub, operator.mul, operator.truediv
VALUES = [1.5, -0.0, 0.0, np.nan, np.inf, 1e-40]
NUMBERS = 0.1, -0.0, 0.0, 0, 1, 3, 2**24 + 1, 2**70, 10**400, 1e60, float("nan"), True, 1j
OTHERS = np.float64(0.1), np.ones(6, "f"), [0.1] * 6, "text", None


def outcome(function, *operands):
    try:
        result = function(*operands)
    except Exception as error:
        return type(error), str(error), type(error.__context__)
    return type(result), result.dtype, result.shape, np.asarray(result).tobytes()


def outcomes():
    tensors = [tf.constant(VALUES, dtype) for dtype in ("float32", "float64", "float16")]
    tensors += [tf.range(6), tf.ones(5), tf.ones((0, 1)), tf.constant(2.0)]
    tensors += [tf.Variable(3.0), tf.Variable(VALUES, dtype="float64")]
    partners = [*tensors, *NUMBERS, *OTHERS]
    cases = itertools.product(OPERATORS, tensors, partners)
    return [(outcome(each, x, y), outcome(each, y, x)) for each, x, y in cases]


@pytest.fixture
def shortcuts(monkeypatch):
    """The ops that the hook has run by itself."""
    module, taken = hook_module("compat.core").pywrap_tfe, []
    execute = module.TFE_Py_FastPathExecute

    def noted(context, op, *rest):
        result = execute(context, op, *rest)
        if sys._getframe(1).f_code.co_filename.endswith("shortcuts/operators.py"):
            taken.append(op)
        return result

    monkeypatch.setattr(module, "TFE_Py_FastPathExecute", noted)
    return taken


def test_values_types_and_errors(hook):
    found = outcomes()
    with hook.aside():
        assert found == outcomes()


def test_indexing(hook):
    ends = None, 0, 1, -1, 9, 2**31, -(2**40)
    slices = [slice(*each) for each in itertools.product(ends, ends, (None, -1, 2, 0))]
    parts = [0, -1, 3, 2**31 - 1, None, ..., slice(None), slice(1, None, -1)]
    odd = [(), [0, 1], True, 0.5, "a", np.int64(1), tf.constant(1), slice(0.5, 2), (None,) * 40]
    keys = [*slices, *parts, *odd, *(x for n in (2, 3) for x in itertools.product(parts, repeat=n))]
    tensors = tf.reshape(tf.range(24.0), (3, 2, 4)), tf.range(4), tf.constant(True), tf.ones((0, 2))

    def work():
        return [outcome(operator.getitem, x, key) for x in tensors for key in keys]

    found = work()
    with hook.aside():
        assert found == work()


def test_the_shortcut_is_taken_by_eager_floats_alone(shortcuts):
    x = tf.ones(2)
    (1 - x) * x / 2.0 + x[1]
    assert shortcuts == ["Sub", "Mul", "RealDiv", "StridedSlice", "AddV2"]
    tf.range(2) * 2
    graph = tf.function(lambda: x * 2.0).get_concrete_function().graph
    assert (len(shortcuts), graph.get_operation_by_name("mul").type) == (5, "Mul")


def test_gradients_of_both_modes_and_orders(hook):
    def work():
        x = tf.constant([0.5, 2.0])
        with tf.autodiff.ForwardAccumulator(x, tf.ones(2)) as forward, tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = (3 - x) * x / (x + 0.25) + 2 / x[::-1] * x[0]
            first = inner.gradient(y, x)
        return np.array([y, first, outer.gradient(first, x), forward.jvp(y)]).tolist()

    found = work()
    with hook.aside():
        assert found == work()


def test_numpys_way_of_indexing_is_left_to_tensorflow(shortcuts, monkeypatch):
    monkeypatch.setattr(ops, "_numpy_style_slicing", True)
    outcome(operator.getitem, tf.ones(2), 0)
    assert shortcuts == []


@pytest.mark.parametrize("mode", ["legacy", "all"])
def test_numpys_rules_of_promotion_are_left_to_tensorflow(shortcuts, mode):
    ops.set_dtype_conversion_mode(mode)
    try:
        outcome(operator.mul, tf.ones(2), 0.1)
    finally:
        ops.set_dtype_conversion_mode("off")
    assert shortcuts == []
