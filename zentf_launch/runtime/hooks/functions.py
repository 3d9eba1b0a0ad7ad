"""Steps in where any traced function is executed: tf.function, Keras, SavedModels, gradients."""

import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from .. import compat, usage, weights
from ..config import Config
from ..events import brief, log, subject_of
from ..graph.effects import Access, kernel_state
from ..graph.traced import Traced
from ..selection import entry
from ..usage import Outcome, Site, here
from .keras import jit_compile

# Callers that enter here have spent time in TensorFlow's Python that a comparison would miss.
_SHORTEST_COMPARED_CALL = 0.002


class Caught:
    """Runs one traced function on eager tensors, while no tape is recording."""

    def __init__(self, function: Any, args: Sequence[Any], config: Config) -> None:
        traced = Traced.of_function(function, past_plugin=config.plugin_active)
        outputs = (compat.handle_data_of(x.dtype) for x in function.function_type.flat_outputs)
        self._handle_data = [(at, data) for at, data in enumerate(outputs) if data]
        self._written = traced.written
        self._escaping = [at for at in self._written if traced.access[at] == Access.ESCAPE]
        self.arity = len(args)
        if config.jit != "off" and jit_compile.is_refused_by_calling_model():
            log.add("refused", subject_of(traced.name), "the program says jit_compile=False")
            config = replace(config, jit="off")
        self._subject, self._outcome = subject_of(traced.name), Outcome()
        self._comparable = not (kernel_state(traced.ops) or compat.is_deterministic())
        self._last_site: Site | None = None
        self._original = traced.original
        self._run: entry.Run = traced.original
        try:
            self._run = entry.start(traced, args, config, self._outcome)
        except Exception as error:
            log.add("failed", subject_of(traced.name), f"runs unchanged, after {brief(error)}")

    @cached_property
    def site(self) -> Site:
        """For calls that are no part of a model's call or of a Keras loop."""
        return usage.site("function", self._subject)

    def __call__(self, function: Any, args: Sequence[Any]) -> list[Any]:
        if (site := here.site) is None:
            site = self.site
            is_long = Site.measuring and site.seconds > _SHORTEST_COMPARED_CALL * site.count
            shapes = tuple(map(compat.shape_of, args)) if is_long else None
            return site.run(self, function, args, shapes=shapes)
        if site is not self._last_site:
            site.attach(self._outcome)
            site.comparable &= self._comparable
            self._last_site = site
        site.steps_ahead -= 1
        try:
            outputs = (self._original if here.plain and self._comparable else self._run)(args)
        except BaseException:
            with compat.InterpolateRuntimeError(function):
                raise
        finally:
            if self._written:
                weights.written(map(args.__getitem__, self._written))
                weights.escaped(map(args.__getitem__, self._escaping))
        for at, data in self._handle_data:
            compat.set_handle_data(outputs[at], data.shape_inference)
        return outputs


# By the function's name. None stands for one that could not be read.
caught: dict[bytes, Caught | None] = {}


def call_trace(trace: Any, tensors: list[Any], pack: Callable[[list[Any]], Any]) -> Any:
    """The shortest way from a trace's flat arguments to its results."""
    atomic, captures = compat.atomic_of(trace), compat.captures_of(trace)
    if set(map(type, captures)) - {compat.EagerTensor}:
        captures = trace.captured_inputs
    if compat.record.could_possibly_record() or not (found := caught.get(atomic.name)):
        return compat.flat_call_of(trace)(tensors, captures)
    return pack(found(atomic, tensors + captures))


def install(config: Config) -> None:
    compat.require("InterpolateRuntimeError", "set_handle_data", "handle_data", "shape_of")
    atomic, context, record = compat.AtomicFunction, compat.context.Context, compat.record
    call_flat, remove_function = atomic.call_flat, context.remove_function
    if len(inspect.signature(context.call_function).parameters) != 4 or not hasattr(
        atomic, "children"
    ):
        raise TypeError("functions are called in another way")
    catching = threading.RLock()

    def catch(function: Any, args: Any) -> Caught | None:
        if len(args) != len(function.cached_definition.signature.input_arg):
            return None
        with catching:
            if function.name not in caught:
                try:
                    caught[function.name] = Caught(function, args, config)
                except Exception as error:
                    subject = subject_of(function.name.decode())
                    log.add("failed", subject, f"runs unchanged, after {brief(error)}")
                    caught[function.name] = None
                    weights.trust(False)
            return caught[function.name]

    def run(function: Any, *args: Any) -> Any:
        if compat.context_of(function).executing_eagerly():
            with record.stop_recording():
                found = caught.get(function.name) or catch(function, args)
                if found and found.arity == len(args):
                    return found(function, args) or None
        return call_flat(function, *args)

    def remove(self: Any, name: Any) -> None:
        caught.pop(name, None)
        remove_function(self, name)

    atomic.call_flat, context.remove_function = run, remove
