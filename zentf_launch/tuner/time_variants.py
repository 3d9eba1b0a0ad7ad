"""Times every kernel variant on given products, for `zentf-tune --shapes`."""

import json
import statistics
import sys
import timeit
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from ..kernels.dispatch import Dispatcher
from ..kernels.shapes import DTYPES, Product
from ..kernels.variants import VARIANTS
from ..runtime import config
from ..runtime.graph.rewriting import dispatcher

_ROUNDS, _TURN_SECONDS = 7, 0.02
_CLEAR_GAIN = 1.1


def _winner(wanted: dict[str, Any], kernels: Dispatcher) -> str | None:
    dtype = next(dtype for dtype, name in DTYPES.items() if name == wanted["dtype"])
    a, b = (tf.cast(tf.random.normal(wanted[name]), dtype) for name in "ab")
    product = Product(a, b, *(letter == "t" for letter in wanted["layout"]))
    usual = kernels.choices(product)[0][0]
    functions = {
        name: tf.function(
            lambda a, b, name=name: kernels.run(name, product._replace(a=a, b=b)), autograph=False
        )
        for name, variant in VARIANTS.items()
        if variant.fits(product)
    }
    expected = tf.cast(functions[usual](a, b), tf.float32)
    allowed = (1e-4 if dtype == tf.float32 else 2e-2) * tf.reduce_max(tf.abs(expected))
    right = {
        name: f
        for name, f in functions.items()
        if tf.reduce_max(tf.abs(tf.cast(f(a, b), tf.float32) - expected)) <= allowed
    }

    def seconds(name: str, calls: int) -> float:
        return timeit.timeit(lambda: right[name](a, b), number=calls)

    calls = max(1, int(_TURN_SECONDS / seconds(usual, 1)))
    rounds = [{name: seconds(name, calls) for name in right} for _ in range(_ROUNDS)]
    gains = {name: sorted(each[usual] / each[name] for each in rounds) for name in right}
    best = max(gains, key=lambda name: statistics.median(gains[name]))
    return best if statistics.median(gains[best]) > _CLEAR_GAIN and gains[best][1] > 1 else None


def main() -> None:
    """Replaces the list of products in the named file with the list of their winners.

    The hook's own rewrites must be off. The second argument says what --kernels was.
    """
    kernels = dispatcher(replace(config(), kernels=sys.argv[2]), config().plugin_active)
    file = Path(sys.argv[1])
    file.write_text(
        json.dumps([_winner(wanted, kernels) for wanted in json.loads(file.read_text())])
    )
