"""When a function is compiled, on given times rather than measured ones."""

import pytest
import tensorflow as tf
import tracing

from zentf_launch.runtime.config import Config
from zentf_launch.runtime.engines.xla import Xla
from zentf_launch.runtime.selection import payoff

pytestmark = pytest.mark.xdist_group("tensorflow")


def traced(function, shapes, specs=None):
    function, _ = tracing.traced(function, *(tf.TensorSpec(shape) for shape in specs or shapes))
    return function.graph(), [tf.zeros(shape) for shape in shapes]


@pytest.mark.parametrize(
    ("function", "shapes", "specs", "multiplications"),
    [
        (tf.matmul, [(2, 3), (3, 5)], None, 30),
        (lambda a, b: tf.matmul(a, b, transpose_a=True), [(3, 2), (3, 5)], None, 30),
        (lambda a, b: tf.matmul(a, b, adjoint_a=True), [(7, 3, 2), (3, 5)], None, 210),
        (lambda a, b: tf.einsum("abcd,cde->abe", a, b), [(2, 3, 4, 5), (4, 5, 6)], None, 720),
        (lambda a, b: tf.einsum("...c,ce->...e", a, b), [(2, 3, 4), (4, 6)], None, 144),
        (tf.matmul, [(7, 2, 3), (3, 5)], [(None, None, 3), (3, 5)], 210),
        (tf.function(tf.matmul), [(2, 3), (3, 5)], None, 30),
        (tf.matmul, [(2, 3), (3, 5)], [None, None], 0),
        (lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), [(2, 6, 6, 3), (3, 3, 3, 5)], None, 2430),
        (tf.add, [(2, 3), (2, 3)], None, 0),
    ],
)
def test_products_are_counted(function, shapes, specs, multiplications):
    assert payoff.product_flops(*traced(function, shapes, specs)) == 2 * multiplications


def test_only_a_function_filled_with_products_waits_longer(monkeypatch):
    monkeypatch.setattr(payoff, "compute_threads", lambda: 2)

    def deep(x):
        for _ in range(100):
            x = tf.tanh(x @ x)
        return x

    (graph, args), xla = traced(deep, [(100, 100)]), Xla(Config(), "fp32")
    cost = xla.build_seconds(graph)
    assert payoff.seconds_before_building(xla, graph, args, call_seconds=0.02) == cost
    assert payoff.seconds_before_building(xla, graph, args, call_seconds=0.002) > 5 * cost
