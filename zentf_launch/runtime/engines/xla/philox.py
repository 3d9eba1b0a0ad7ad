"""TensorFlow's stateless uniform numbers, bit for bit, inside XLA. Keras 3 draws dropout from them.

Both use Philox, but XLA derives its key in another way, and takes other bits for the mantissa.
"""

from typing import Any

import tensorflow as tf

from ...compat import core
from ...graph.editable import Graph, Node

# TensorFlow's numbers for Philox, and for the choice that on a CPU is Philox.
_PHILOX, _AUTO = 1, 3
# With this key TensorFlow scrambles a seed.
_SCRAMBLING_KEY = 0x02461E293EC8F720
_MANTISSA, _ONE = 0x7FFFFF, 0x3F800000


def _bits(key: Any, counter: Any, shape: Any) -> Any:
    state = tf.concat([key, counter], 0)
    return core.xla_random_bits(_PHILOX, state, shape, tf.uint32)[1]


def _scrambled(seed: Any) -> Any:
    key = tf.constant([_SCRAMBLING_KEY], tf.uint64)
    return tf.bitcast(_bits(key, tf.cast(seed, tf.uint64), [2, 2]), tf.uint64)


def _key(scrambled: Any) -> Any:
    return scrambled[:1]


def _counter(scrambled: Any) -> Any:
    return tf.concat([tf.zeros([1], tf.uint64), scrambled[1:]], 0)


def _uniform(shape: Any, key: Any, counter: Any) -> Any:
    # Flat, or XLA would lay the bits out in its own order.
    bits = _bits(key, counter[:2], [tf.reduce_prod(shape)])
    return tf.reshape(tf.bitcast(bits & _MANTISSA | _ONE, tf.float32) - 1, shape)


def is_reproduced(graph: Graph, node: Node) -> bool:
    if node.op == "StatelessRandomUniformV2":
        return graph.value(node.inputs[3]) in (_PHILOX, _AUTO)
    return node.op == "StatelessRandomGetKeyCounter"


def reproduce(graph: Graph, node: Node) -> None:
    if node.op == "StatelessRandomUniformV2":
        result = graph.expand(node, _uniform, _uniform, node.inputs[:3])
        graph.become(node, "Identity", [result], T=tf.float32)
        return
    scrambled = graph.expand(node, _scrambled, _scrambled, node.inputs)
    parts = [graph.expand(node, part, part, [scrambled]) for part in (_key, _counter)]
    types = tf.compat.v1.AttrValue(list={"type": [tf.uint64.as_datatype_enum] * 2})
    graph.become(node, "IdentityN", parts, T=types)
