"""The seeds that a seeded program's eager random ops have been given.

TensorFlow keeps a kernel, with its stream, for each seed. A seed has 31 bits, so a long run meets
one twice, and the second op then draws on where the first stopped. A trace uses no such kernel. So
a call whose seed has come before runs eagerly, after the draw that a trace made is made again.
"""

import functools
import random
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...compat import core
from .host_values import Unsuited

# Makes an eager draw, given the keywords `seed` and `seed2`.
Draw = Callable[..., Any]


class OpSeeds:
    """Of one global seed. `position` counts its draws, and is rewound with its generator."""

    def __init__(self) -> None:
        self.position = 0
        self._first_positions: dict[int, int] = {}
        self._skipped: dict[int, Draw] = {}
        self._in_place_of: Draw | None = None

    def note(self, seed: int) -> None:
        self.position += 1
        is_new = seed not in self._first_positions
        is_repeat = self._first_positions.setdefault(seed, self.position) != self.position
        if self._in_place_of and is_repeat:
            raise Unsuited
        if self._in_place_of and is_new:
            self._skipped[seed] = self._in_place_of
        elif not self._in_place_of and (draw := self._skipped.pop(seed, None)) and is_repeat:
            first, second = tf.compat.v1.random.get_seed(seed)
            draw(seed=first, seed2=second)

    def take(self, in_place_of: Draw) -> tuple[int | None, int | None]:
        """The two seeds of an eager draw that a trace is about to make. Raises `Unsuited`."""
        try:
            self._in_place_of = in_place_of
            return tf.compat.v1.random.get_seed(None)  # type: ignore[no-any-return]
        finally:
            self._in_place_of = None


_by_generator: "weakref.WeakKeyDictionary[random.Random, OpSeeds]" = weakref.WeakKeyDictionary()


def op_seeds() -> OpSeeds:
    generator = core.seed_generator()
    return _by_generator.get(generator) or _by_generator.setdefault(generator, OpSeeds())


def noting(next_seed: Callable[[Any], int]) -> Callable[[Any], int]:
    @functools.wraps(next_seed)
    def noted(context: Any) -> int:
        op_seeds().note(seed := next_seed(context))
        return seed

    return noted
