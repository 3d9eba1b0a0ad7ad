"""The arithmetic that a graph is taken to do."""

import pytest
import tensorflow as tf
import tracing

from zentf_launch.runtime.graph import costs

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
def test_matmuls_are_counted(function, shapes, specs, multiplications):
    assert costs.matmul_flops(*traced(function, shapes, specs)) == 2 * multiplications


@pytest.mark.parametrize(
    ("seconds", "avx512", "saturation"), [(0.02, False, 0), (0.0015, False, 1), (0.003, True, 0)]
)
def test_saturation_goes_by_the_cores_vector_width(monkeypatch, seconds, avx512, saturation):
    monkeypatch.setattr(costs, "compute_threads", lambda: 2)
    graph, args = traced(tf.matmul, [(1000, 100), (100, 1000)])
    assert costs.saturation(graph, args, seconds, avx512=avx512) == saturation
