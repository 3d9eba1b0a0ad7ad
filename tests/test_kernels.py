"""Every variant against float64, in this process."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from zentf_launch import kernels
from zentf_launch.kernels.dispatch import Dispatcher, built_in_rules
from zentf_launch.kernels.einsum import contraction
from zentf_launch.kernels.shapes import Product
from zentf_launch.kernels.variants import plain

pytestmark = pytest.mark.xdist_group("tensorflow")
TOLERANCES = {tf.float32: 1e-5, tf.float16: 1e-2, tf.bfloat16: 6e-2}
BATCHES = [
    ((), ()),
    ((), ()),
    ((3,), ()),
    ((), (2,)),
    ((2, 3), (1,)),
    ((2, 1), (1, 3)),
    ((2,), (2,)),
    ((0,), ()),
    ((1,), ()),
]


def noise(*shape, dtype=tf.float32):
    return tf.cast(np.random.default_rng(shape).standard_normal(shape), dtype)


def assert_close(found, wanted, tolerance=1e-5):
    wanted = np.asarray(wanted)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(
        tf.cast(found, tf.float64), wanted, atol=tolerance * np.abs(wanted).max(initial=1)
    )


def with_derivatives(multiply, a, b):
    with tf.GradientTape() as outer:
        outer.watch([a, b])
        with tf.GradientTape() as inner:
            inner.watch([a, b])
            product = multiply(a, b)
            loss = tf.reduce_sum(product * product)
        first = inner.gradient(loss, [a, b])
        second = sum(tf.reduce_sum(each * each) for each in first)
    return [product, *first, *outer.gradient(second, [a, b])]


@pytest.mark.parametrize("variant", [None, *kernels.VARIANTS])
@settings(max_examples=12)
@given(
    sizes=st.tuples(*[st.sampled_from([2, 4, 1, 3, 0])] * 3),
    batches=st.sampled_from(BATCHES),
    flags=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from(list(TOLERANCES)),
    dynamic=st.booleans(),
)
def test_products_and_two_derivatives(variant, sizes, batches, flags, dtype, dynamic):
    (m, k, n), (ta, tb) = sizes, flags
    a = noise(*batches[0], *((k, m) if ta else (m, k)), dtype=dtype) / 2
    b = noise(*batches[1], *((n, k) if tb else (k, n)), dtype=dtype) / 4
    wanted = with_derivatives(
        lambda a, b: tf.matmul(a, b, ta, tb), tf.cast(a, tf.float64), tf.cast(b, tf.float64)
    )
    specs = [tf.TensorSpec([None] * x.shape.rank if dynamic else x.shape, dtype) for x in (a, b)]

    def ours(a, b):
        return with_derivatives(lambda a, b: kernels.matmul(a, b, ta, tb, variant=variant), a, b)

    for found, reference in zip(
        tf.function(ours, input_signature=specs, autograph=False)(a, b), wanted, strict=True
    ):
        assert found.dtype == dtype
        assert_close(found, reference, TOLERANCES[dtype])


@pytest.mark.parametrize("variant", kernels.VARIANTS)
def test_nan_and_inf_spread_as_they_do_in_tensorflow(variant):
    a, b = np.ones((4, 4), np.float32), np.ones((4, 4), np.float32)
    a[0, 0], a[1, 1], b[1, 2] = np.nan, np.inf, 0
    np.testing.assert_array_equal(kernels.matmul(a, b, variant=variant), tf.matmul(a, b))


def test_other_inputs_pass_through():
    assert kernels.matmul([[1, 2]], [[3], [4]]).numpy() == 11
    assert kernels.matmul(np.array([[1j]]), np.array([[1j]]), adjoint_b=True).numpy() == 1
    ragged = tf.ragged.constant([[[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]]], ragged_rank=1)
    assert kernels.matmul(ragged, tf.ones((2, 2, 1))).to_list() == [[[3]], [[7], [11]]]
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        kernels.batch_matmul(noise(2, 3, 4), noise(5, 6))


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh", "sigmoid"])
def test_dense(activation):
    x, kernel, bias = noise(2, 3, 40), tf.Variable(noise(40, 50)), noise(50)
    with tf.GradientTape(persistent=True) as tape:
        found, wanted = (
            kernels.dense(x, kernel, bias, activation),
            getattr(tf.nn, activation)(x @ kernel + bias),
        )
    assert_close(found, wanted)
    assert_close(tape.gradient(found, kernel), tape.gradient(wanted, kernel))


@pytest.mark.parametrize(
    ("a", "b", "dtype", "route"),
    [
        ((4, 4096), (4096, 4096), tf.float32, "swap"),
        ((4096, 512), (512, 512), tf.float32, "plain"),
        ((None, 512), (512, 512), tf.float32, "swap/plain"),
        ((4, 512), (512, 512), tf.bfloat16, "widen"),
    ],
)
def test_the_built_in_rules(a, b, dtype, route):
    product = Product(tf.TensorSpec(a, dtype), tf.TensorSpec(b, dtype), transpose_b=True)
    assert Dispatcher("eigen", built_in_rules()).route(product) == route
    assert Dispatcher("onednn", built_in_rules()).route(product) == "plain"


@pytest.mark.parametrize("rows", [1, 4, 300])
def test_a_dynamic_size_is_dispatched_at_run_time(rows):
    weights = noise(256, 128)
    function = tf.function(
        lambda x: kernels.matmul(x, weights, transpose_b=True),
        input_signature=[tf.TensorSpec((None, 128))],
    )
    assert_close(function(noise(rows, 128)), noise(rows, 128).numpy() @ weights.numpy().T)


@given(st.permutations("abcd"), st.permutations("cde"), st.permutations("abe"))
def test_an_einsum_is_recognised_rightly_or_not_at_all(left, right, output):
    sizes = dict(zip("abcde", (2, 3, 4, 5, 6), strict=True))
    for equation in (
        f"{''.join(left)},{''.join(right)}->{''.join(output)}",
        "abcd,cde->abe",
        "cdab,ecd->eab",
        "...cd,ecd->...e",
    ):
        a, b = (
            noise(*map(sizes.get, axes))
            for axes in equation.replace("...", "ab").partition("->")[0].split(",")
        )
        if found := contraction(equation, a, b):
            assert_close(found.compute(a, b, plain), np.einsum(equation, a, b))
    assert found
