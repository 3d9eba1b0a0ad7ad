"""When a function is compiled, on given times rather than measured ones."""

import pytest
import tensorflow as tf

from zentf_launch.runtime import payoff
from zentf_launch.runtime.ladder import Ladder, Step

pytestmark = pytest.mark.xdist_group("tensorflow")


def traced(function, shapes, specs=None):
    specs = [tf.TensorSpec(shape) for shape in specs or shapes]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    return concrete._inference_function, [tf.zeros(shape) for shape in shapes]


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
        (tf.add, [(2, 3), (2, 3)], None, 0),
    ],
)
def test_products_are_counted(function, shapes, specs, multiplications):
    assert payoff.product_flops(*traced(function, shapes, specs)) == 2 * multiplications


def test_only_a_function_filled_with_products_waits_longer(monkeypatch):
    monkeypatch.setattr(payoff, "_threads", lambda: 2)

    def deep(x):
        for _ in range(100):
            x = tf.tanh(x @ x)
        return x

    function, args = traced(deep, [(100, 100)])
    cost = payoff.compile_seconds(function)
    assert payoff.seconds_before_compiling(function, args, call_seconds=0.02) == cost
    assert payoff.seconds_before_compiling(function, args, call_seconds=0.002) > 5 * cost


def test_a_postponed_step_is_taken_later_and_an_audit_holds_up_no_benchmark():
    built, asked = [], []

    def postpone(function, args, call_seconds):
        asked.append(call_seconds)
        return 10

    steps = [Step(2, built.append, postpone), Step(100, built.append, is_audit=True)]
    ladder, before = Ladder("f", "program", steps), Ladder.provisional_calls
    for call in range(1, 21):
        ladder.record(ladder.next(), 1, call, ())
    assert (asked, built, Ladder.provisional_calls - before) == ([1], [10], 10)
