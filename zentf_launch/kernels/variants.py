"""Ways to compute one product. Each gives the same answer, to rounding, in standard ops."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import tensorflow as tf

from .shapes import Product, dims, volume

# A variant that reduces its product to a simpler one hands that back to the dispatcher.
Inner = Callable[[Product], Any]


def plain(p: Product) -> Any:
    if p.batched:
        return tf.raw_ops.BatchMatMulV2(x=p.a, y=p.b, adj_x=p.transpose_a, adj_y=p.transpose_b)
    return tf.raw_ops.MatMul(a=p.a, b=p.b, transpose_a=p.transpose_a, transpose_b=p.transpose_b)


def _swap(p: Product, inner: Inner) -> Any:
    """(B'A')'. Eigen packs a transposed operand slowly, so let that be the small one."""
    swapped = plain(Product(p.b, p.a, not p.transpose_b, not p.transpose_a))
    return tf.linalg.matrix_transpose(swapped)


def _can_fold(p: Product) -> bool:
    shared = all(size == 1 for size in p.b.shape[:-2]) and p.a.shape.rank >= p.b.shape.rank
    return bool(p.batched and shared and (not p.transpose_a or volume(p.a.shape[:-2]) == 1))


def _fold(p: Product, inner: Inner) -> Any:
    """A batch that shares one right operand is one product with more rows."""
    a, b = dims(p.a), dims(p.b)
    flat = p._replace(a=tf.reshape(p.a, [volume(a[:-1]), a[-1]]), b=tf.reshape(p.b, b[-2:]))
    m, n = a[-1] if p.transpose_a else a[-2], b[-2] if p.transpose_b else b[-1]
    return tf.reshape(inner(flat), [*a[:-2], m, n])


def _can_split(p: Product) -> bool:
    rows = p.b.shape[0]
    return not p.batched and p.a.dtype == tf.float32 and bool(rows) and rows % 2 == 0


def _split(p: Product, inner: Inner) -> Any:
    """Halves of the right operand's rows, which need no copy, as ops that can run at once."""
    halves = tf.split(p.b, 2)
    if p.transpose_b:
        return tf.concat([plain(p._replace(b=half)) for half in halves], 1)
    parts = tf.split(p.a, 2, axis=0 if p.transpose_a else 1)
    return tf.add_n([plain(p._replace(a=a, b=b)) for a, b in zip(parts, halves, strict=True)])


def _widen(p: Product, inner: Inner) -> Any:
    """Sums in fp32, as bf16 hardware does, where the CPU would emulate every 16-bit operation."""
    wide = p._replace(a=tf.cast(p.a, tf.float32), b=tf.cast(p.b, tf.float32))
    return tf.cast(inner(wide), p.a.dtype)


@cache
def _compiled(transpose_a: bool, transpose_b: bool) -> Any:
    def product(a: Any, b: Any) -> Any:
        return plain(Product(a, b, transpose_a, transpose_b))

    return tf.function(product, jit_compile=True, autograph=False)


def _is_static(p: Product) -> bool:
    """XLA compiles again for every new shape."""
    return bool(p.a.shape.is_fully_defined() and p.b.shape.is_fully_defined())


def past_plugin(p: Product) -> Any:
    """TensorFlow's usual kernel, under a name that zentf does not rewrite."""
    return tf.raw_ops.BatchMatMulV3(
        x=p.a, y=p.b, Tout=p.a.dtype, adj_x=p.transpose_a, adj_y=p.transpose_b
    )


class Variant(NamedTuple):
    """One way to compute a matmul, and the matmuls that it can take."""

    compute: Callable[[Product, Inner], Any]
    fits: Callable[[Product], bool] = lambda p: True


VARIANTS = {
    "plain": Variant(lambda p, inner: plain(p)),
    "swap": Variant(_swap),
    "fold": Variant(_fold, _can_fold),
    "split": Variant(_split, _can_split),
    "widen": Variant(_widen, lambda p: bool(p.a.dtype != tf.float32)),
    "xla": Variant(lambda p, inner: _compiled(p.transpose_a, p.transpose_b)(p.a, p.b), _is_static),
}
