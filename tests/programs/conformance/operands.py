"""The values that each op is tried on. A guard declines a whole call, so each kind stands alone."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

NAN, INF = float("nan"), float("inf")
FLOATS = {
    "positive": [0.3, 0.9, 1.7, 2.5, 0.05, 6.5, 1.0],
    "multiples and ties": [41.0, 82.0, 164.0, 41.0, -41.0, 0.5, 1.5, 2.5, -0.5, 6.0, 6.0],
    "zeros": [0.0, -0.0, 1.0, -1.0, 0.0],
    "far from zero": [30.0, -30.0, 100.0, -100.0, 1e4, -1e4, 1e-5],
    "nan": [1.0, NAN, -2.0, 0.5, 3.0],
    "infinite": [INF, 1.0, -INF, 0.0, -2.0],
    "all minus infinity": [-INF],
    "beyond 24 bits": [2.0**24 + 2, -(2.0**25), 123456792.0, 3.0, 300.0],
    "huge": [1e30, -1e30, 3e38, 2.0**33, 1e-30],
}
INTEGERS = {
    "positive": [3, 1, 7, 2, 5, 41, 9],
    "multiples and ties": [41, 82, -41, 164, 41, -7, 7, 3, 3],
    "zeros": [0, 1, -2, 0, 5],
    "within 22 bits": [4000001, -3999999, 3, 1000, 2000003],
    "beyond 24 bits": [123456789, 2**24 + 1, 1000, -(2**25) - 1, 200],
    "at 32 bits": [2**31 - 1, -(2**31) + 1, 2, 200, 200],
    "beyond 32 bits": [2**40 + 1, 2**32 + 5, 5, -(2**33), 3],
}
KINDS = ["ordinary", *dict.fromkeys([*FLOATS, *INTEGERS]), "negative index", "index too large"]


class Value(NamedTuple):
    """An operand in the dtype under test, unless it has its own."""

    shape: tuple
    dtype: str | None = None
    # For an index, the size of what it indexes.
    limit: int | None = None

    def array(self, dtype, kind, seed):
        dtype, rng = tf.as_dtype(self.dtype or dtype), np.random.default_rng(seed)
        if self.limit:
            values = rng.integers(self.limit, size=self.shape)
            if values.size and kind in ("negative index", "index too large"):
                values.flat[0] = -1 if kind == "negative index" else self.limit
        elif dtype.is_bool:
            values = rng.random(self.shape) < {"zeros": 0, "positive": 1}.get(kind, 0.5)
        elif pool := (FLOATS if dtype.is_floating else INTEGERS).get(kind):
            values = rng.permutation(np.resize(pool, int(np.prod(self.shape)))).reshape(self.shape)
        elif dtype.is_floating:
            values = rng.standard_normal(self.shape)
        else:
            values = rng.integers(1, 9, self.shape) * rng.choice([1, -1], self.shape)
        return np.asarray(values).astype(dtype.as_numpy_dtype)


def V(*shape):
    return Value(shape)


def index(limit, *shape, dtype="int32"):
    return Value(shape, dtype, limit)


def flags(*shape):
    return Value(shape, "bool")
