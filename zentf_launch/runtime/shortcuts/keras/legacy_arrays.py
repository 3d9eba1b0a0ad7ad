"""Keras 2 and tf-keras: loops on arrays skip the tf.data pipeline of each call."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ....shared.patching import Patch
from ...compat import core, keras_parts
from ...compat.data import untuned
from ...config import Config
from ...feeding.feed import Batches, Feed
from ...hooks.keras.loops import is_in_memory, is_usual
from ...process.interrupts import contained


class _One(int):
    """In place of the variable that holds steps_per_execution, which is slow to read or make."""

    def numpy(self) -> Any:
        return np.int64(self)


class _Adapter:
    """What a DataHandler asks of its adapter."""

    def __init__(self, x: Batches, y: None, **options: Any) -> None:
        self._batches = x

    @staticmethod
    def can_handle(x: Any, y: Any = None) -> bool:
        return type(x) is Batches

    def get_dataset(self) -> Batches:
        return self._batches

    def get_size(self) -> int:
        return int(self._batches.count)

    def get_samples(self) -> int:
        return int(self._batches.rows)

    def should_recreate_iterator(self) -> bool:
        return False

    def on_epoch_end(self) -> None:
        pass


def _noting_iterators(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    """Keras 2's steps are bare numbers, which do not lead to their iterator."""

    @functools.wraps(original)
    def epochs(self: Any) -> Iterator[Any]:
        for number, iterator in original(self):
            self.zentf_iterator = iterator
            yield number, iterator

    return epochs


def _advancing(original: Callable[[Any], Iterator[int]]) -> Callable[[Any], Iterator[int]]:
    @functools.wraps(original)
    def steps(self: Any) -> Iterator[int]:
        for step in original(self):
            if type(feed := vars(self).get("zentf_iterator")) is Feed:
                feed.advance()
            yield step

    return steps


def patches(config: Config, keras: Any) -> list[Patch]:
    adapters = keras_parts.legacy_adapters(keras)
    get_handler, single_batch = adapters.get_data_handler, adapters.single_batch_iterator
    converted = keras_parts.legacy_converter_of(adapters)

    @functools.lru_cache(maxsize=4)
    def permutations(rows: int, epochs: int, seed: int | None) -> Any:
        """From Keras's own pipeline, so that the order is the same."""
        options = {"batch_size": rows, "epochs": epochs, "shuffle": True}
        return untuned(adapters.TensorLikeDataAdapter(np.arange(rows), **options).get_dataset())

    def is_usual_data(x: Any, y: Any, weights: Any, size: Any) -> bool:
        simple = weights is None or not (y is None or any(map(tf.nest.is_nested, (y, weights))))
        return simple and is_usual() and is_in_memory((x, y, weights), size)

    def fed_handler(given: dict[str, Any]) -> Any:
        data = given["x"], given.get("y"), given.get("sample_weight")
        size, shuffle = given.get("batch_size"), given.get("shuffle", False)
        steps, epochs = given["steps_per_execution"], given["epochs"] - given["initial_epoch"]
        unusual = given.get("class_weight") or given["steps_per_epoch"] is not None or epochs < 1
        if unusual or type(shuffle) is not bool or (steps is not None and steps.numpy() != 1):
            return None
        if not is_usual_data(*data, size):
            return None
        batches = Batches(adapters.pack_x_y_sample_weight(*converted(data)), size or 32)
        seed = core.context.global_seed()
        batches.orders = permutations(batches.rows, epochs, seed) if shuffle else [None] * epochs
        ours = {"x": batches, "y": None, "sample_weight": None, "steps_per_execution": _One(1)}
        return adapters.DataHandler(**given | ours)

    @functools.wraps(get_handler)
    def get_data_handler(*args: Any, **given: Any) -> Any:
        # Whatever is wrong with the data, Keras's own path says so in its own words.
        with contained():
            if not args and (handler := fed_handler(given)):
                return handler
        return get_handler(*args, **given)

    @functools.wraps(single_batch)
    def single_batch_iterator(
        strategy: Any, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None
    ) -> Any:
        with contained():
            if not class_weight and is_usual_data(x, y, sample_weight, 1 << 40):
                data = converted((x, y, sample_weight))
                data = data[: 1 if y is None else 2 if sample_weight is None else 3]
                return iter(Batches(data, len(tf.nest.flatten(data)[0]))).advance()
        return single_batch(strategy, x, y, sample_weight, class_weight)

    return [
        Patch(adapters, keras_parts.LEGACY_ADAPTERS, lambda known: [*known, _Adapter]),
        Patch(adapters.DataHandler, keras_parts.LEGACY_EPOCHS, _noting_iterators),
        Patch(adapters.DataHandler, "steps", _advancing),
        Patch(adapters, "get_data_handler", lambda _: get_data_handler),
        Patch(adapters, "single_batch_iterator", lambda _: single_batch_iterator),
    ]
