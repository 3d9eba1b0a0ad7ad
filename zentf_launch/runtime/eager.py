"""Eager products and convolutions. Traced ones are left to the graph rewrite, which saves nothing."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_linalg_ops, gen_math_ops, gen_nn_ops

from ..kernels.shapes import DTYPES, Product
from .options import note, options
from .passes import products
from .passes.mixed_precision import rounded
from .rewriting import dispatcher

_EAGER = tf.__internal__.EagerTensor
# An eager op costs about what this many elements take to pack, and a variant adds ops.
_FEWEST_ELEMENTS = 1 << 16
_DENSE = (_EAGER, tf.Variable)


def _rerouting(original: Callable[..., Any], flags: tuple[str, str]) -> Callable[..., Any]:
    # zentf's eager rewrite covers MatMul alone.
    kernels = dispatcher(options.plugin_active and flags[0] == "transpose_a")._replace(eager=True)

    @functools.lru_cache(maxsize=1024)
    def route(a: Any, b: Any, dtype: Any, ta: bool, tb: bool) -> str:
        product = Product(tf.TensorSpec(a, dtype), tf.TensorSpec(b, dtype), ta, tb)
        if dtype not in DTYPES or (product.batched and flags[0] == "transpose_a"):
            return "plain"
        products.record(kernels, product)
        name = kernels.choices(product)[0][0]
        if name != "plain":
            note("eager ops", f"rerouted {a} x {b} by {name}")
        return name

    def product(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and type(args[0]) is _EAGER:
            a, b = args
            if isinstance(b, tf.Variable) and tf.executing_eagerly():
                args = a, b = a, tf.convert_to_tensor(b)
            large = (
                type(b) is _EAGER and max(a._num_elements(), b._num_elements()) >= _FEWEST_ELEMENTS
            )
            if large and a.dtype == b.dtype and tf.executing_eagerly():
                ta, tb = bool(kwargs.get(flags[0])), bool(kwargs.get(flags[1]))
                if (name := route(a._shape_tuple(), b._shape_tuple(), a.dtype, ta, tb)) != "plain":
                    try:
                        return kernels.run(name, Product(a, b, ta, tb))
                    except (tf.errors.OpError, ValueError):
                        pass  # The original raises the error in its own words.
        return original(*args, **kwargs)

    return functools.wraps(original)(product)


def _rounding(original: Callable[..., Any]) -> Callable[..., Any]:
    def narrowed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(narrowed, value)) if type(value) in (list, tuple) else value
        return rounded(value) if isinstance(value, _DENSE) and value.dtype == tf.float32 else value

    @functools.wraps(original)
    def in_bf16(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            return original(*args, **kwargs)
        return narrowed(
            original(*narrowed(args), **{name: narrowed(value) for name, value in kwargs.items()})
        )

    return in_bf16


def install() -> None:
    patched: dict[tuple[Any, str], Callable[..., Any]] = {}
    for name, flags in (
        ("mat_mul", ("transpose_a", "transpose_b")),
        ("batch_mat_mul_v2", ("adj_x", "adj_y")),
    ):
        original = getattr(gen_math_ops, name)
        patched[gen_math_ops, name] = (
            original if options.kernels == "off" else _rerouting(original, flags)
        )
    if options.amp == "casts":
        patched[gen_linalg_ops, "einsum"] = gen_linalg_ops.einsum
        patched |= {
            (gen_nn_ops, name): getattr(gen_nn_ops, name)
            for name in ("conv2d", "conv3d", "depthwise_conv2d_native")
        }
        patched = {place: _rounding(function) for place, function in patched.items()}
    for (module, name), function in patched.items():
        setattr(module, name, function)
