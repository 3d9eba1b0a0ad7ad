"""Keras 3: fit, evaluate and predict on arrays skip the tf.data pipeline of each call."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ... import compat
from ...config import Config
from ...selection.entry import cpu_only
from ...usage import Site, here
from .feed import Batches, Feed
from .loops import is_fitting, is_in_memory, is_usual, running
from .observation import is_library_alone

# Fewer rows may fall into the same order twice by chance.
_FEWEST_ROWS = 16


class _Permutations:
    """One for each epoch, from Keras's own pipeline, as each release shuffles in its own way."""

    def __init__(self, rows: int, seed: int | None) -> None:
        adapter = compat.ArrayDataAdapter(np.arange(rows), batch_size=rows, shuffle=True)
        self._dataset, self._rows, self._is_seeded = (
            adapter.get_tf_dataset(),
            rows,
            seed is not None,
        )
        self._drawn: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        # Starting an iterator takes longer than a small fit. Two draws show what the rest would be.
        if len(self._drawn) == 2 and self._rows >= _FEWEST_ROWS:
            if np.array_equal(*self._drawn):
                return iter(self._drawn[:1])
            if not self._is_seeded:
                return iter([np.random.default_rng().permutation(self._rows)])
        order = tf.nest.flatten(next(iter(self._dataset)))[0].numpy()
        self._drawn = [*self._drawn[-1:], order]
        return iter([order])


_permutations = functools.lru_cache(maxsize=4)(_Permutations)


def _batches(adapter: Any, shuffle: bool, size: int) -> Batches:
    arrays = compat.convert_to_sliceable(compat.inputs_of(adapter), target_backend="tensorflow")
    batches = Batches(compat.lists_to_tuples(arrays), size)
    if shuffle:
        batches.orders = _permutations(batches.rows, compat.context.global_seed())
    return batches


def _feeding(original: Callable[..., None], keras: Any) -> Callable[..., None]:
    distribution = keras.distribution.distribution

    @functools.wraps(original)
    def initialise(self: Any, distribute_strategy: Any = None, *args: Any, **given: Any) -> None:
        data = given.get("x"), given.get("y"), given.get("sample_weight")
        size, shuffle = given.get("batch_size"), given.get("shuffle", False)
        in_single_steps = given.get("steps_per_execution") == 1 and not given.get("steps_per_epoch")
        if in_single_steps and type(shuffle) is bool and not (args or distribution()):
            # Whatever is wrong with the data, Keras's own path says so in its own words.
            with contextlib.suppress(Exception):
                if is_usual() and is_in_memory(data, size):
                    super(compat.TFEpochIterator, self).__init__(**given)
                    if not self.steps_per_epoch:
                        batches = _batches(self.data_adapter, shuffle, size or 32)
                        return compat.set_dataset(self, batches, distribute_strategy)
        return original(self, distribute_strategy, *args, **given)

    return initialise


def _trace_for_any_size(spec: Any) -> None:
    """Keras would trace the step for full batches, and again for the last. One serves both."""
    model, step = running()
    # Gradients are up to 1.5 times slower with a size left open.
    if step == "train" and len(model.trainable_weights) > len(model.non_trainable_weights):
        return
    function, data = compat.step_function_of(model, step, spec)
    if not function.experimental_get_tracing_count() and is_library_alone(model):
        function.get_concrete_function(data)


def _advancing(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    @functools.wraps(original)
    def steps(self: Any) -> Iterator[Any]:
        site = here.site if Site.measuring and is_fitting() else None
        if site:
            # An epoch of unknown length ends in the middle of a step.
            site.end_step(counts=False)
        for step in original(self):
            shapes = None
            if type(feed := step[-1]) is Feed:
                feed.advance()
                if step[0] == 0 and feed.has_two_sizes:
                    # Whatever is wrong will show in the step itself.
                    with contextlib.suppress(Exception):
                        _trace_for_any_size(feed.element_spec)
                shapes = site and compat.shape_of(feed.tensors[0])
            if site:
                site.end_step()
                if shapes and site.next_step_is_plain():
                    step = *step[:-1], feed.through_pipeline()
                site.begin_step(shapes)
            yield step
        if site:
            site.end_step()

    return steps


def _dispatching(original: Callable[..., None]) -> Callable[..., None]:
    """Handing each batch's logs to another thread costs more than Keras's own callbacks do."""

    def dispatch(self: Any, report: Callable[..., None], *args: Any) -> None:
        if not cpu_only() or any(getattr(each, "async_safe", False) for each in self.callbacks):
            return original(self, report, *args)
        return report(*args)

    return dispatch


def install(config: Config, keras: Any) -> None:
    compat.require("ArrayDataAdapter", "convert_to_sliceable", "lists_to_tuples")
    epochs, callbacks = compat.TFEpochIterator, keras.callbacks.CallbackList
    steps = next(name for name in compat.EPOCH_STEPS if hasattr(epochs, name))
    setattr(epochs, steps, _advancing(getattr(epochs, steps)))
    epochs.__init__ = _feeding(epochs.__init__, keras)
    if hasattr(callbacks, compat.DISPATCH):
        setattr(callbacks, compat.DISPATCH, _dispatching(getattr(callbacks, compat.DISPATCH)))
