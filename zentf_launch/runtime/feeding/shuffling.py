"""The order in which Keras 3 would take the rows of each epoch."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import data, keras_parts

# Fewer rows may fall into the same order twice by chance.
_FEWEST_ROWS = 16


class _Permutations:
    """One for each epoch, from Keras's own pipeline, as each release shuffles in its own way."""

    def __init__(self, rows: int, seed: int | None) -> None:
        adapter = keras_parts.ArrayDataAdapter(np.arange(rows), batch_size=rows, shuffle=True)
        self._dataset = data.untuned(adapter.get_tf_dataset())
        self._rows = rows
        self._is_seeded = seed is not None
        self._drawn: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        # Starting an iterator takes longer than a small fit. If two draws were equal, this release
        # repeats one order; if they differed with no seed set, any random order will do.
        if len(self._drawn) == 2 and self._rows >= _FEWEST_ROWS:
            if np.array_equal(*self._drawn):
                return iter(self._drawn[:1])
            if not self._is_seeded:
                return iter([np.random.default_rng().permutation(self._rows)])
        order = tf.nest.flatten(next(iter(self._dataset)))[0].numpy()
        self._drawn = [*self._drawn[-1:], order]
        return iter([order])


permutations = functools.lru_cache(maxsize=4)(_Permutations)
