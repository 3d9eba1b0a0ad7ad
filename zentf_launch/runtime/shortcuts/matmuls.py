"""Eager matmuls and convolutions. Traced ones are left alone here: they might be saved."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...kernels.shapes import DTYPES, Product
from ...shared.patching import Patch
from ..assumptions.exclusions import exclusions
from ..compat import core
from ..config import Config
from ..events import log
from ..graph.passes import matmuls
from ..graph.passes.mixed_precision import rounded
from ..graph.rewriting import dispatcher
from ..process.interrupts import raise_if_interrupt
from ..state import here, runtime

_EAGER = core.EagerTensor
# An eager op costs about what this many elements take to pack, and a variant adds ops.
_FEWEST_ELEMENTS = 1 << 18
_DENSE = (_EAGER, tf.Variable)
_REROUTED = {"mat_mul": ("transpose_a", "transpose_b"), "batch_mat_mul_v2": ("adj_x", "adj_y")}
_IN_BF16 = {
    core.gen_math_ops: ("mat_mul", "batch_mat_mul_v2"),
    core.gen_linalg_ops: ("einsum",),
    core.gen_nn_ops: ("conv2d", "conv3d", "depthwise_conv2d_native"),
}


def _are_large(a: Any, b: Any) -> bool:
    """And eager, and of one type. Every eager matmul pays for this test."""
    if type(a) is not _EAGER or not (type(b) is _EAGER or isinstance(b, tf.Variable)):
        return False
    size = core.size_of(b) if type(b) is _EAGER else b.shape.num_elements() or 0
    is_large = max(core.size_of(a), size) >= _FEWEST_ELEMENTS
    return is_large and a.dtype == b.dtype and bool(tf.executing_eagerly())


def _is_plain() -> bool:
    return here.plain or (exclusions.any and exclusions.covers())


def _rerouting(
    original: Callable[..., Any], flags: tuple[str, str], config: Config
) -> Callable[..., Any]:
    # zentf's eager rewrite covers MatMul alone.
    kernels = dispatcher(config, config.plugin_active and flags[0] == "transpose_a")._replace(
        eager=True
    )

    @functools.lru_cache(maxsize=1024)
    def route(a: Any, b: Any, dtype: Any, ta: bool, tb: bool) -> str:
        product = Product(tf.TensorSpec(a, dtype), tf.TensorSpec(b, dtype), ta, tb)
        if dtype not in DTYPES or (product.batched and flags[0] == "transpose_a"):
            return "plain"
        matmuls.record(kernels, product)
        name = kernels.choices(product)[0][0]
        if name != "plain":
            log.add("rewritten", "eager ops", f"rerouted {a} x {b} by {name}")
        return name

    def product(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and _are_large(*args) and not (_is_plain() or runtime.forked):
            a, b = args = args[0], tf.convert_to_tensor(args[1])
            ta, tb = bool(kwargs.get(flags[0])), bool(kwargs.get(flags[1]))
            if (name := route(core.shape_of(a), core.shape_of(b), a.dtype, ta, tb)) != "plain":
                try:
                    return kernels.run(name, Product(a, b, ta, tb))
                except (tf.errors.OpError, ValueError) as error:
                    # Any other error, the original raises in its own words.
                    raise_if_interrupt(error)
        return original(*args, **kwargs)

    return functools.wraps(original)(product)


def _rounding(original: Callable[..., Any]) -> Callable[..., Any]:
    def narrowed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(narrowed, value)) if type(value) in (list, tuple) else value
        return rounded(value) if isinstance(value, _DENSE) and value.dtype == tf.float32 else value

    @functools.wraps(original)
    def in_bf16(*args: Any, **kwargs: Any) -> Any:
        if _is_plain() or not tf.executing_eagerly():
            return original(*args, **kwargs)
        log.has_lowered = True
        return narrowed(
            original(*narrowed(args), **{name: narrowed(value) for name, value in kwargs.items()})
        )

    return in_bf16


def patches(config: Config) -> list[Patch]:
    found = []
    for name, flags in _REROUTED.items() if config.kernels != "off" else ():
        wrap = functools.partial(_rerouting, flags=flags, config=config)
        found.append(Patch(core.gen_math_ops, name, wrap))
    for module, names in _IN_BF16.items() if config.amp == "force" else ():
        found += [Patch(module, name, _rounding) for name in names]
    return found
