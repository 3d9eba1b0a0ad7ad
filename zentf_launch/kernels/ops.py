"""The kernels as a library, for programs that want them without the launcher."""

import json
import os
from functools import cache
from typing import Any, TypeVar, cast

import tensorflow as tf

from . import variants
from .dispatch import Dispatcher, built_in_rules
from .shapes import DTYPES, Product

_Function = TypeVar("_Function")
VARIANTS = tuple(variants.VARIANTS)
_ACTIVATIONS = {
    None: tf.identity,
    "relu": tf.nn.relu,
    "gelu": tf.nn.gelu,
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
}


def _not_converted(function: _Function) -> _Function:
    """AutoGraph would otherwise rewrite this package when a user's tf.function calls it."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


@cache
def _dispatcher() -> Dispatcher:
    from tensorflow.python.util import _pywrap_util_port

    launched = json.loads(os.environ.get("ZENTF_LAUNCH_RUNTIME", "{}"))
    engine = "onednn" if _pywrap_util_port.IsMklEnabled() else "eigen"
    switch = os.environ.get("TF_ENABLE_ZENDNN_OPTS")
    if launched.get("plugin_wanted") if switch is None else switch.lower() in ("1", "true"):
        engine = "zentf"
    return Dispatcher(engine, [*launched.get("rules", []), *built_in_rules()])


def _forward(
    a: Any, b: Any, transpose_a: bool, transpose_b: bool, variant: str | None, direction: str
) -> Any:
    dispatcher = _dispatcher()._replace(direction=direction)
    p = Product(a, b, transpose_a, transpose_b)
    if variant and p.ranked and variants.VARIANTS[variant].fits(p):
        return dispatcher.run(variant, p)
    return dispatcher.product(p)


_traced = tf.function(_forward, autograph=False, reduce_retracing=True)


def _unbroadcast(gradient: Any, operand: Any) -> Any:
    if operand.shape.is_fully_defined() and gradient.shape == operand.shape:
        return gradient
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(operand), s1=tf.shape(gradient))[0]
    return tf.reshape(tf.reduce_sum(gradient, axes), tf.shape(operand))


def _product(a: Any, b: Any, ta: bool, tb: bool, variant: str | None, direction: str) -> Any:
    """The gradient is two more products, each dispatched on its own shape."""

    def with_gradient(a: Any, b: Any) -> Any:
        def gradient(g: Any) -> tuple[Any, Any]:
            g = tf.convert_to_tensor(g)
            for_a = (b, g, tb, True) if ta else (g, b, False, not tb)
            for_b = (g, a, True, ta) if tb else (a, g, not ta, False)
            da, db = (_product(*each, variant, "training") for each in (for_a, for_b))
            return _unbroadcast(da, a), _unbroadcast(db, b)

        forward = _traced if tf.executing_eagerly() else _forward
        return forward(
            tf.stop_gradient(a), tf.stop_gradient(b), ta, tb, variant, direction
        ), gradient

    return tf.custom_gradient(with_gradient)(a, b)


@_not_converted
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    *,
    variant: str | None = None,
    **others: Any,
) -> Any:
    """`tf.matmul`. `variant` forces one of `VARIANTS` wherever that fits the operands."""
    if variant not in (None, *VARIANTS):
        raise ValueError(f"variant is {variant!r}; give one of {', '.join(VARIANTS)}")
    ours = not (
        others.keys() - {"name"} or (transpose_a and adjoint_a) or (transpose_b and adjoint_b)
    )
    if ours and not any(isinstance(x, tf.SparseTensor | tf.RaggedTensor) for x in (a, b)):
        a = tf.convert_to_tensor(a)
        b = tf.convert_to_tensor(b, dtype_hint=a.dtype)
        vectors = {a.shape.rank, b.shape.rank} & {0, 1}
        if a.dtype in DTYPES and a.dtype == b.dtype and not vectors:
            with tf.name_scope(others.get("name") or "matmul"):
                ta, tb = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
                return _product(a, b, ta, tb, variant, "inference")
    return tf.matmul(a, b, transpose_a, transpose_b, adjoint_a, adjoint_b, **others)


@_not_converted
def batch_matmul(
    a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, **others: Any
) -> Any:
    """Products over the last two axes; the leading ones broadcast."""
    return matmul(a, b, transpose_a, transpose_b, **others)


@_not_converted
def dense(
    x: Any, kernel: Any, bias: Any = None, activation: str | None = None, **others: Any
) -> Any:
    """`activation(x @ kernel + bias)`. TensorFlow fuses the three in a graph, where it can."""
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; give relu, gelu, tanh, sigmoid or None")
    y = matmul(x, kernel, **others)
    if bias is not None:
        bias = tf.convert_to_tensor(bias, dtype_hint=y.dtype)
        fusable = isinstance(y, tf.Tensor) and y.shape.rank and bias.shape == y.shape[-1:]
        y = tf.nn.bias_add(y, bias) if fusable else y + bias
    return _ACTIVATIONS[activation](y) if activation else y
