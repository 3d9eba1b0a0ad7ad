"""Keeps an eager op away from zentf's kernel where that kernel is known to fail."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core
from ..config import Config
from ..engines.zentf import faults

_EAGER = core.EagerTensor
_DENSE = (_EAGER, tf.Variable)
# For each of TensorFlow's functions: its op, and the operands whose shapes decide.
_PLUGIN_FAULTS = {
    (core.gen_math_ops, "mat_mul"): ("MatMul", ("a", "b")),
    (core.gen_nn_ops, "conv2d"): ("Conv2D", ("input", "filter")),
    (core.gen_nn_ops, "depthwise_conv2d_native"): ("DepthwiseConv2dNative", ("input", "filter")),
    (core.gen_nn_ops, "max_pool"): ("MaxPool", ("input",)),
    (core.gen_nn_ops, "avg_pool"): ("AvgPool", ("value",)),
    (core.gen_nn_ops, "softmax"): ("Softmax", ("logits",)),
}


def _shape(value: Any) -> Any:
    return value.shape if isinstance(value, _DENSE) else tf.TensorShape(np.shape(value))


def _bypassing_plugin(
    original: Callable[..., Any], op: str, operands: tuple[str, ...]
) -> Callable[..., Any]:
    """An eager op cannot refuse zentf's kernel, but a traced one can."""
    signature = inspect.signature(original)
    traced = tf.function(original, autograph=False)

    @functools.wraps(original)
    def bypassing(*args: Any, **kwargs: Any) -> Any:
        usual_product = (
            op == "MatMul"
            and len(args) == 2
            and all(type(x) is _EAGER and core.size_of(x) for x in args)
        )
        if usual_product or not tf.executing_eagerly():
            return original(*args, **kwargs)
        given = dict(zip(signature.parameters, args, strict=False)) | kwargs
        shapes = [_shape(given.get(name)) for name in operands]
        well_formed = op in ("MatMul", "Softmax") or all(len(shape) == 4 for shape in shapes)
        if not (well_formed and faults.fault(op, shapes, given.get)):
            return original(*args, **kwargs)
        return traced(**given | {name: tf.convert_to_tensor(given[name]) for name in operands})

    return bypassing


def patches(config: Config) -> list[Patch]:
    return [
        Patch(module, name, functools.partial(_bypassing_plugin, op=op, operands=operands))
        for (module, name), (op, operands) in _PLUGIN_FAULTS.items()
    ]
