"""The random streams that a step may draw from. A trace draws the same numbers, in the same order.

NumPy's and Python's draws are made in Python before the graph runs. TensorFlow's become stateless
ops, whose seeds are those that the eager ops would have been given.
"""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...compat import core
from ..libraries.contract import words
from ..libraries.tensorflow import EAGER_STREAM
from .host_values import Hosts

GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)
# These methods give numbers or arrays, and change nothing but their generator.
DRAWS = words(
    """random rand randn randint randrange integers uniform normal gauss standard_normal beta
    binomial exponential poisson random_sample"""
)
# Each op draws from Philox as its stateless twin does, given the seeds as a key and a counter.
STATELESS = {
    "random_uniform": "StatelessRandomUniformV2",
    "random_uniform_int": "StatelessRandomUniformIntV2",
    "random_standard_normal": "StatelessRandomNormalV2",
    "truncated_normal": "StatelessTruncatedNormalV2",
}
_PHILOX = 1
_unseeded = random.SystemRandom()


def state_of(generator: Any) -> Any:
    if generator is EAGER_STREAM:
        return core.seed_state()
    if type(generator) is np.random.Generator:
        return generator.bit_generator.state
    return generator.getstate() if type(generator) is random.Random else generator.get_state(False)


def _set_state(generator: Any, state: Any) -> None:
    if generator is EAGER_STREAM:
        core.set_seed_state(state)
    elif type(generator) is np.random.Generator:
        generator.bit_generator.state = state
    else:
        (generator.setstate if type(generator) is random.Random else generator.set_state)(state)


def rewind(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        _set_state(generator, state)


@contextlib.contextmanager
def rewound(generators: Sequence[Any], states: Sequence[Any]) -> Iterator[None]:
    now = list(map(state_of, generators))
    try:
        rewind(generators, states)
        yield
    finally:
        rewind(generators, now)


@contextlib.contextmanager
def seeded(generators: Sequence[Any]) -> Iterator[None]:
    """Lends TensorFlow a random seed if it has none, as its draws could not be compared."""
    if (
        EAGER_STREAM not in generators
        or core.seed_state()[0] is not None
        or core.is_deterministic()
    ):
        yield
        return
    lent = _unseeded.getrandbits(31)
    core.set_seed_state((lent, random.Random(lent).getstate()))
    try:
        yield
    finally:
        if core.seed_state()[0] is lent:
            core.set_seed_state((None, None))


def _next_seeds() -> Any:
    """A key, and then a counter."""
    with contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope():
        first, second = tf.compat.v1.random.get_seed(None)
    if first is None:
        first, second = _unseeded.getrandbits(63), _unseeded.getrandbits(63)
    return np.array([first, 0, second], np.int64)


def stateless_arguments(hosts: Hosts, given: dict[str, Any]) -> dict[str, Any]:
    """For the twin of a random op that has these arguments."""
    seeds = tf.bitcast(hosts.as_tensor(hosts.apply(_next_seeds, (), is_draw=True), None), tf.uint64)
    kept = {name: value for name, value in given.items() if name not in ("seed", "seed2")}
    return kept | {"key": seeds[:1], "counter": seeds[1:], "alg": _PHILOX}
