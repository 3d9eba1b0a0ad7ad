"""`predict` on many rows in memory runs them in chunks, if no callback is there to see batches."""

import contextlib
import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import tensorflow as tf

from ....shared.patching import Patch, definer
from ...compat import keras_parts
from ...config import Config
from ...hooks.keras.loops import is_in_memory, is_usual
from ...process.interrupts import contained
from ...reporting.usage import Site, may_sample
from ...selection.verify import Wrong
from ...state import here, runtime
from .chunks import Chunked, chunked_for

# Fewer are not worth a look.
_FEWEST_BATCHES = 16


def _in_chunks(
    keras: keras_parts.Keras,
    predict: Callable[..., Any],
    model: Any,
    given: Any,
    batch: int,
    verbose: Any,
) -> Any:
    """None if Keras must run the whole call."""
    count = len(tf.nest.flatten(given)[0])
    if count < _FEWEST_BATCHES * batch or not is_usual() or model.jit_compile:
        return None
    x = tf.nest.map_structure(np.asarray, keras.as_batches_are_typed(given))
    if not (model.built and all(each.dtype.kind in "fiub" for each in tf.nest.flatten(x))):
        return None
    model.make_predict_function()
    chunked: Chunked = chunked_for(model.predict_function, x)
    if not chunked.is_ready(model, x, count, batch):
        return None
    steps, bars = -(-count // batch), list[Any]()
    in_batches = functools.partial(predict, model, batch_size=batch, verbose=0)
    if runtime.config.audit == "all":
        found = chunked.run(x, count, batch, in_batches, lambda done: None)
        wanted = predict(model, given, batch, verbose=verbose)
        with contextlib.suppress(Wrong):
            chunked.audit(tf.nest.flatten(found), tf.nest.flatten(wanted), is_whole=True)
        return wanted

    def advance(done: int) -> None:
        """The bar starts once the first chunk has been compared."""
        if not bars:
            bars.append(keras.progress_of_predict(model, verbose, steps))
            bars[0].on_predict_begin()
        bars[0].on_predict_batch_end(-(-done // batch) - 1, {})

    start = perf_counter()
    results = chunked.run(x, count, batch, in_batches, advance)
    bars[0].on_predict_end()
    if Site.measuring and here.site and may_sample():
        seconds = perf_counter() - start
        plain = chunked.plain_seconds(x, count, batch, in_batches)
        here.site.note_estimate(seconds, plain, perf_counter() - start - seconds)
    return results


def _chunking(keras: keras_parts.Keras, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def predict(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The usual request to a server must not pay for the tests below.
        if len(args) == 1 and type(args[0]) is np.ndarray and args[0].shape[:1] == (1,):
            return original(self, *args, **kwargs)
        given = dict(zip(("x", "batch_size", "verbose"), args, strict=False)) | kwargs
        others = (
            value for name, value in kwargs.items() if name not in ("x", "batch_size", "verbose")
        )
        x, size = given.get("x"), given.get("batch_size")
        # Whatever goes wrong, Keras's own loop then says so in its own words.
        with contained():
            is_plain = len(args) <= 3 and not any(others) and runtime.is_on
            if is_plain and is_in_memory((x,), size):
                found = _in_chunks(
                    keras, original, self, x, size or 32, given.get("verbose", "auto")
                )
                if found is not None:
                    return found
        return original(self, *args, **kwargs)

    return predict


def patches(config: Config, package: Any) -> list[Patch]:
    chunking = functools.partial(_chunking, keras_parts.Keras(package))
    return [Patch(definer(package.Model, "predict"), "predict", chunking)]
