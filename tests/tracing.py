"""Functions traced in the test's own process, as the runtime sees them."""

import tensorflow as tf

from zentf_launch.runtime.assumptions.precision import FP32
from zentf_launch.runtime.engines.contract import Terms
from zentf_launch.runtime.graph.traced import Traced

# The runtime holds functions weakly.
_alive = []


def traced(function, *inputs, **how):
    """The function that TensorFlow executes, and its arguments."""
    concrete = tf.function(function, autograph=False, **how).get_concrete_function(*inputs)
    _alive.append(concrete)
    function = Traced.of_function(concrete._inference_function, bypass_plugin=False)
    return function, [*inputs, *concrete.captured_inputs]


def built(engine, graph, args, precision=FP32, freezable=()):
    """Straight on the engine, with no verification. Raises `Refusal`."""
    offer = engine.offer(graph, Terms(precision, frozenset(freezable)))
    if isinstance(offer, Exception):
        raise offer
    graph.frozen = set(offer.frozen)
    return engine.build(graph, offer, args)
