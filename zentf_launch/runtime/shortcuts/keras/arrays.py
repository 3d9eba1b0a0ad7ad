"""Keras 3: fit, evaluate and predict on arrays skip the tf.data pipeline of each call."""

import functools
import re
import timeit
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from ....shared.patching import Patch
from ...compat import core, keras_parts
from ...compat.lookup import require
from ...config import Config
from ...feeding import repeats
from ...feeding.feed import Batches, Feed
from ...feeding.shuffling import permutations
from ...hooks.keras.loops import (
    is_fitting,
    is_in_memory,
    is_unwatched_evaluation,
    is_usual,
    running,
)
from ...process.interrupts import contained
from ...reporting.usage import Site
from ...selection import policy
from ...state import here, runtime
from ...targets.stages import cpu_only
from ...tracer.exclusive import tracing
from ...tracer.holdings import is_library_alone
from ...tracer.open_sizes import readers_noted

_FEW_STEPS = 16
# A first `predict` or `evaluate` of this many seconds may be the only one, so it goes by steps.
_LONG_LOOP = 1.0
_WEIGHERS = re.compile(r"src.(trainers|losses|metrics)\b")


def _batches(adapter: Any, shuffle: bool, size: int, floatx: str) -> Batches:
    arrays = keras_parts.inputs_of(adapter)
    # One array of Keras's own type, as a server predicts on, needs no conversion.
    if type(arrays) is not np.ndarray or arrays.dtype != floatx:
        arrays = keras_parts.convert_to_sliceable(arrays, target_backend="tensorflow")
        arrays = keras_parts.lists_to_tuples(arrays)
    batches = Batches(arrays, size)
    if shuffle:
        batches.orders = permutations(batches.rows, core.context.global_seed())
    return batches


def _feeding(keras: Any, original: Callable[..., None]) -> Callable[..., None]:
    distribution, floatx = keras.distribution.distribution, keras.config.floatx

    @functools.wraps(original)
    def initialise(self: Any, distribute_strategy: Any = None, *args: Any, **given: Any) -> None:
        data = given.get("x"), given.get("y"), given.get("sample_weight")
        size, shuffle = given.get("batch_size"), given.get("shuffle", False)
        in_single_steps = given.get("steps_per_execution") == 1 and not given.get("steps_per_epoch")
        if in_single_steps and type(shuffle) is bool and not (args or distribution()):
            # Whatever is wrong with the data, Keras's own path says so in its own words.
            with contained():
                if is_usual() and is_in_memory(data, size):
                    super(keras_parts.TFEpochIterator, self).__init__(**given)
                    if not self.steps_per_epoch:
                        batches = _batches(self.data_adapter, shuffle, size or 32, floatx())
                        return keras_parts.set_dataset(self, batches, distribute_strategy)
        return original(self, distribute_strategy, *args, **given)

    return initialise


def _is_indifferent_to_size(model: Any, step: str) -> bool:
    """Keras weighs each output's loss by the batch's size where that is known, and else by 1."""
    return step == "predict" or len(getattr(model, "outputs", None) or ()) == 1


def _trace_for_any_size(spec: Any) -> None:
    """Keras would trace the step for full batches, and again for the last. One serves both."""
    model, step = running()
    # Gradients are up to 1.5 times slower with a size left open.
    if step == "train" and len(model.trainable_weights) > len(model.non_trainable_weights):
        return
    function, data = keras_parts.step_function_of(model, step, spec)
    is_first = not (function.experimental_get_tracing_count() or tracing.locked())
    if is_first and _is_indifferent_to_size(model, step) and is_library_alone(model):
        with tracing, readers_noted() as readers:
            function.get_concrete_function(data)
        # Layers treat every batch alike, but a loss or a metric may weigh it by its size.
        if any(_WEIGHERS.search(reader) for reader in readers.libraries):
            core.forget_traces(function)


def _steps_run_ahead(feed: Feed) -> int:
    """After an evaluation's first step, runs all but its last, from which Keras takes its logs."""
    loop, (model, _) = None, running()
    with contained():
        layers = len(list(keras_parts.layers_of(model)))
        if policy.chunking_pays(feed.count // 2, layers, runtime.config.patience):
            loop = repeats.loop_for(keras_parts.step_function_of(model, "test", None)[0], feed)
    if loop is None:
        return 0
    repeats.run_ahead(loop, feed, feed.count - 2)
    return feed.count - 2


@functools.cache
def _seconds_to_start_a_pipeline() -> float:
    """What Keras would spend on each pass over arrays, for the report."""
    with contained():
        rows = np.zeros((2, 1))
        dataset = keras_parts.ArrayDataAdapter(rows, rows, batch_size=1).get_tf_dataset()
        return min(timeit.repeat(lambda: list(dataset), number=1, repeat=2))
    return 0


def _site_compared_by_steps(seconds: float) -> Site | None:
    """`seconds` is for how long the present pass has run."""
    site: Site | None = here.site
    if not site or is_fitting():
        return site
    is_long = site.has_steps or (not site.count and seconds > _LONG_LOOP)
    return site if is_long and site is here.outermost_site else None


def _advancing(original: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    @functools.wraps(original)
    def steps(self: Any) -> Iterator[Any]:
        site, began = _site_compared_by_steps(0) if Site.measuring else None, perf_counter()
        if site:
            # An epoch of unknown length ends in the middle of a step.
            site.end_step(counts=False)
        taken = 0
        for step in original(self):
            shapes, feed = None, step[-1]
            if Site.measuring and not site:
                site = _site_compared_by_steps(perf_counter() - began)
            if type(feed) is Feed:
                if step[0] == 1 and feed.take_stacked and feed.count > _FEW_STEPS:
                    taken = _steps_run_ahead(feed) if is_unwatched_evaluation() else 0
                if 0 < step[0] <= taken:
                    continue
                feed.advance()
                if step[0] == 0 and feed.has_two_sizes:
                    # Whatever is wrong will show in the step itself.
                    with contained():
                        _trace_for_any_size(feed.element_spec)
                if step[0] == 0 and (outermost := here.outermost_site) and outermost.has_steps:
                    outermost.seconds_spared += _seconds_to_start_a_pipeline()
                shapes = site and core.shape_of(feed.tensors[0])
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
        if (
            here.plain
            or not cpu_only()
            or any(getattr(each, "async_safe", False) for each in self.callbacks)
        ):
            return original(self, report, *args)
        return report(*args)

    return dispatch


def patches(config: Config, keras: Any) -> list[Patch]:
    require(keras_parts.ArrayDataAdapter, keras_parts.convert_to_sliceable)
    require(keras_parts.lists_to_tuples, keras_parts.inputs_of)
    epochs, callbacks = keras_parts.TFEpochIterator, keras.callbacks.CallbackList
    return [
        Patch(epochs, keras_parts.name_of_epoch_steps(), _advancing),
        Patch(epochs, "__init__", functools.partial(_feeding, keras)),
        *[Patch(callbacks, keras_parts.DISPATCH, _dispatching)]
        * hasattr(callbacks, keras_parts.DISPATCH),
    ]
