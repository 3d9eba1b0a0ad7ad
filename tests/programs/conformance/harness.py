"""Runs one function on an engine, with no verification to hide behind, and against TensorFlow."""

import contextlib

import numpy as np
import tensorflow as tf

from zentf_launch.runtime.assumptions.precision import FP32
from zentf_launch.runtime.engines.contract import Refusal, Terms
from zentf_launch.runtime.engines.inner_sizes import admitted_on_success
from zentf_launch.runtime.graph.traced import Traced
from zentf_launch.runtime.selection.verify import Snapshot

# OpenVINO takes only graphs that hold a product.
BALLAST = tf.ones((2, 2))


def outcome(snapshot, executable, written):
    try:
        with admitted_on_success():
            results, state = snapshot.run(executable, written)
    except tf.errors.OpError as error:
        return type(error)
    return None if results is None else [*results, *state]


def difference(found, wanted, tolerance):
    if isinstance(found, type) or isinstance(wanted, type):
        return None if found is wanted else f"{found!r:.70} for {wanted!r:.70}"
    for a, b in zip(found, wanted, strict=True):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{a.dtype} {a.shape} for {b.dtype} {b.shape}"
        if b.dtype.is_floating:
            relative = max(tolerance(b.dtype), 0.02 if b.dtype == tf.bfloat16 else 0)
            share = 1 if b.dtype == tf.bfloat16 else 0.01
            a, b = (tf.cast(each, tf.float64).numpy() for each in (a, b))
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            same = np.isclose(a, b, relative, relative * (scale * share + 1e-3), equal_nan=True)
        else:
            a, b = a.numpy(), b.numpy()
            same = a == b
        if not np.all(same):
            return f"{np.asarray(a)[~same].ravel()[:3]} for {np.asarray(b)[~same].ravel()[:3]}"
    return None


class Trial:
    """`variables` are among what the function captures."""

    def __init__(self, engine, function, inputs, specs=None, precision=FP32):
        def with_ballast(ballast, *inputs):
            results = [x for x in tf.nest.flatten(function(*inputs)) if tf.is_tensor(x)]
            return tf.identity_n([ballast @ ballast, *results])

        specs = [BALLAST, *(specs or inputs)]
        self.concrete = tf.function(with_ballast, autograph=False).get_concrete_function(*specs)
        self.traced = Traced.of_function(self.concrete._inference_function, bypass_plugin=True)
        self.engine, self.taken, self.executable = engine, [], None
        graph = self.traced.graph()
        offer = engine.offer(
            graph, Terms(precision, frozenset(graph.variables.keys() - graph.written))
        )
        if not isinstance(offer, Refusal):
            graph = graph.freezing(offer.frozen)
            names = engine.body(graph, precision) if hasattr(engine, "body") else graph.nodes
            constants = graph.find("Const")
            self.taken = [*(graph.nodes[name] for name in names), *constants]
            with contextlib.suppress(Refusal, tf.errors.OpError):
                self.executable = engine.build(graph.copy(), offer, self.snapshot(inputs).args())

    def snapshot(self, inputs):
        args = [BALLAST, *inputs, *self.concrete.captured_inputs]
        return Snapshot(args, self.traced.variables)

    def run(self, inputs, tolerance=lambda dtype: 1e-4 if dtype == tf.float32 else 1e-7):
        """Whether the engine answered, and how that differs from TensorFlow."""
        if self.executable is None:
            return False, None
        snapshot, written = self.snapshot(inputs), self.traced.written
        if (found := outcome(snapshot, self.executable, written)) is None:
            return False, None
        return True, difference(found, outcome(snapshot, self.traced.original, written), tolerance)
