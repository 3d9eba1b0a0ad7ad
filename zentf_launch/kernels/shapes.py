"""The sizes of a product: Python integers where they are known, else tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

DTYPES = {tf.float32: "f32", tf.bfloat16: "bf16", tf.float16: "f16"}


def dims(x: Any) -> list[Any]:
    static = x.shape.as_list()
    if None not in static:
        return list(static)
    dynamic = tf.unstack(tf.shape(x), len(static))
    return [dynamic[i] if size is None else size for i, size in enumerate(static)]


def volume(sizes: Sequence[Any]) -> Any:
    return None if any(size is None for size in sizes) else math.prod(sizes)


class Product(NamedTuple):
    """`a` times `b`. They are tensors, or specs where only the choice of variant is wanted."""

    a: Any
    b: Any
    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def ranked(self) -> bool:
        return bool((self.a.shape.rank or 0) >= 2 and (self.b.shape.rank or 0) >= 2)

    @property
    def batched(self) -> bool:
        return bool(self.a.shape.rank != 2 or self.b.shape.rank != 2)

    @property
    def may_broadcast(self) -> bool:
        if not self.ranked:
            return True
        left, right = self.a.shape.as_list()[:-2], self.b.shape.as_list()[:-2]
        return bool(left != right or None in left)

    @property
    def layout(self) -> str:
        return "nt"[self.transpose_a] + "nt"[self.transpose_b]

    def sizes(self, *, at_run_time: bool = False) -> dict[str, Any]:
        """Unless `at_run_time`, a size that is not static is None."""
        a, b = (dims(x) if at_run_time else x.shape.as_list() for x in (self.a, self.b))
        m, k = a[:-3:-1] if self.transpose_a else a[-2:]
        inner, n = b[:-3:-1] if self.transpose_b else b[-2:]
        k = k if isinstance(k, int) else inner

        def ratio(top: Any, bottom: Any) -> Any:
            if top is None or bottom is None:
                return None
            return top // (max(bottom, 1) if isinstance(bottom, int) else tf.maximum(bottom, 1))

        return {
            "m": m,
            "k": k,
            "n": n,
            "batch": volume(max(a, b, key=len)[:-2]),
            "n_over_m": ratio(n, m),
            "k_over_m": ratio(k, m),
            "m_over_n": ratio(m, n),
            "k_over_n": ratio(k, n),
        }
