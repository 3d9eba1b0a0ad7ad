"""Evaluates many batches in one call. Each is still a step of its own, in a loop of the graph."""

import weakref
from typing import Any

import tensorflow as tf

from ..compat import core
from ..events import log
from ..graph import effects
from .feed import Feed

# For the batches of one call, which are copied. Ctrl-C waits for a call, so few make one.
_MOST_BYTES, _MOST_BATCHES = 16e6, 64
# By Keras's step function, and then by the batch's type.
_loops: "weakref.WeakKeyDictionary[Any, dict[Any, Any]]" = weakref.WeakKeyDictionary()


def _loop_over(step: Any, feed: Feed) -> Any:
    """None if a second copy of the step would have a random stream of its own."""
    shapes = [tf.TensorSpec.from_tensor(each) for each in feed.tensors]
    trace = step.get_concrete_function(tf.nest.pack_sequence_as(feed.element_spec, shapes))
    if effects.kernel_state(effects.op_types([core.atomic_of(trace)])):
        return None

    def test_steps(*stacks: Any) -> None:
        def one(at: Any) -> list[Any]:
            batch = [tf.gather(each, at) for each in stacks]
            trace(tf.nest.pack_sequence_as(feed.element_spec, batch))
            return [at + 1]

        tf.while_loop(lambda at: at < tf.shape(stacks[0])[0], one, [0], parallel_iterations=1)

    specs = [tf.TensorSpec((None, *each.shape), each.dtype) for each in shapes]
    log.add("rewritten", "evaluate", "it takes many batches in one call")
    return tf.function(test_steps, autograph=False).get_concrete_function(*specs)


def loop_for(step: Any, feed: Feed) -> Any:
    known, kind = _loops.setdefault(step, {}), (feed.signature, len(feed.tensors[0]))
    if kind not in known:
        known[kind] = None
        known[kind] = _loop_over(step, feed)
    return known[kind]


def run_ahead(loop: Any, feed: Feed, batches: int) -> None:
    """Takes the feed's next batches, all of which are full."""
    size = sum(x.shape.num_elements() * x.dtype.size for x in feed.tensors)
    together = int(min(max(_MOST_BYTES // max(size, 1), 1), _MOST_BATCHES))
    for done in range(0, batches, together):
        loop(*feed.take_stacked(min(together, batches - done)))
