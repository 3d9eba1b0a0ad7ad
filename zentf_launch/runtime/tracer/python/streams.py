"""The random streams that a step may draw from. A trace draws the same numbers, in the same order.

NumPy's and Python's draws are made in Python before the graph runs. TensorFlow's become stateless
ops, whose seeds are those that the eager ops would have been given.
"""

import contextlib
import functools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...compat import core
from ...engines.contract import Refusal
from ..libraries.contract import words
from ..libraries.tensorflow import EAGER_STREAM
from .host_values import Hosts, Unsuited
from .op_seeds import Draw, op_seeds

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
        seed = core.context.global_seed()
        return seed, seed is not None and (core.seed_generator().getstate(), op_seeds().position)
    if type(generator) is np.random.Generator:
        return generator.bit_generator.state
    return generator.getstate() if type(generator) is random.Random else generator.get_state(False)


def _set_state(generator: Any, state: Any) -> None:
    if generator is EAGER_STREAM:
        core.set_global_seed(state[0])
        if state[1]:
            core.seed_generator().setstate(state[1][0])
            op_seeds().position = state[1][1]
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


class _Lent(int):
    """A global seed that is not the program's."""


@contextlib.contextmanager
def seeded(generators: Sequence[Any]) -> Iterator[None]:
    """Lends TensorFlow a random seed if it has none, as its draws could not be compared."""
    has_seed = core.context.global_seed() is not None
    if EAGER_STREAM not in generators or has_seed or core.is_deterministic():
        yield
        return
    core.set_global_seed(lent := _Lent(_unseeded.getrandbits(31)))
    try:
        yield
    finally:
        if core.context.global_seed() is lent:
            core.set_global_seed(None)


def _is_seeded() -> bool:
    return type(core.context.global_seed()) not in (_Lent, type(None))


def _next_seeds(eager_draw: Draw | None) -> Any:
    """A key, and then a counter. `eager_draw` is None if its size is not known."""
    with contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope():
        if eager_draw is None and _is_seeded():
            raise Unsuited
        first, second = op_seeds().take(eager_draw or dict)
    if first is None:
        first, second = _unseeded.getrandbits(63), _unseeded.getrandbits(63)
    return np.array([first, 0, second], np.int64)


def _of_the_same_size(draw: Draw, given: dict[str, Any]) -> Draw | None:
    """An eager draw that moves its kernel's stream on as far as one with these arguments would."""
    shape = tf.convert_to_tensor(given["shape"])
    if not (sizes := core.shape_from(shape)).is_fully_defined():
        return None
    draw = functools.partial(draw, np.array(sizes.as_list(), shape.dtype.name))
    if "dtype" in given:
        return functools.partial(draw, given["dtype"])
    return functools.partial(draw, *np.array([0, 1], given["minval"].dtype.name))


def stateless_draw(hosts: Hosts, twin: str, draw: Draw, given: dict[str, Any]) -> Any:
    """In place of the random op `draw` with these arguments."""
    kept = {name: value for name, value in given.items() if name not in ("seed", "seed2")}
    if (eager_draw := _of_the_same_size(draw, kept)) is None and _is_seeded():
        raise Refusal("it draws a changing number of seeded values")
    taken = hosts.apply(functools.partial(_next_seeds, eager_draw), (), is_draw=True)
    seeds = tf.bitcast(hosts.as_tensor(taken, None), tf.uint64)
    return getattr(tf.raw_ops, twin)(**kept, key=seeds[:1], counter=seeds[1:], alg=_PHILOX)
