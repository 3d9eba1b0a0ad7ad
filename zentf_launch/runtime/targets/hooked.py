"""Runs a traced function on eager tensors through its controller, and reports what it wrote."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..assumptions.exclusions import WHY, exclusions, run_excluded
from ..compat import core
from ..config import Config
from ..events import subject_of
from ..graph.effects import Access, kernel_state
from ..graph.traced import Traced
from ..process.interrupts import contained
from ..reporting import usage
from ..reporting.usage import Site, Standing
from ..state import here, runtime
from . import stages
from .function import with_traced_names
from .rejoining import Run

# Callers that enter here have spent time in TensorFlow's Python that a comparison would miss.
_SHORTEST_COMPARED_CALL = 0.002
_hooking = threading.RLock()


class HookedFunction:
    """Stands in for one traced function, while no tape is recording."""

    def __init__(
        self, function: Any, args: Sequence[Any], config: Config, refuses_jit: bool
    ) -> None:
        traced = Traced.of_function(function, bypass_plugin=config.plugin_active)
        outputs = (core.handle_data_of(x.dtype) for x in function.function_type.flat_outputs)
        self._handle_data = [(at, data) for at, data in enumerate(outputs) if data]
        self._written = traced.written
        self._escaping = [at for at in self._written if traced.access[at] == Access.ESCAPE]
        self.arity, self._subject = len(args), subject_of(traced.name)
        self._standing = Standing(self._subject)
        if refuses_jit:
            self._standing.note("refused", "the program says jit_compile=False")
            config = replace(config, jit="off")
        # A plain call of such a function would draw from another copy of its random stream.
        self._comparable = not kernel_state(traced.ops)
        self._last_site: Site | None = None
        self._original = traced.original
        self.run: Run = traced.original
        self._exclusions_seen = 0
        with contained(self._subject, "runs unchanged"):
            # Its random stream cannot move to another copy later.
            is_inside = exclusions.any and not self._comparable and exclusions.covers()
            if not (self._is_newly_excluded(function) or is_inside):
                self.run = stages.start(traced, args, config, self._standing)

    def _is_newly_excluded(self, function: Any) -> bool:
        is_new = self._exclusions_seen != exclusions.version
        self._exclusions_seen = exclusions.version
        if is_excluded := is_new and exclusions.covers_graph(function.graph):
            self._standing.note("refused", WHY)
        return is_excluded

    @cached_property
    def site(self) -> Site:
        """For calls that are no part of a model's call or of a Keras loop."""
        return usage.site("function", self._subject)

    def __call__(self, function: Any, args: Sequence[Any]) -> list[Any]:
        if exclusions.any and not here.is_excluded:
            if self._is_newly_excluded(function) and self._comparable:
                self.run = self._original
            if exclusions.covers():
                return run_excluded(self, function, args)
        if (site := here.site) is None:
            site = self.site
            is_long = Site.measuring and site.seconds > _SHORTEST_COMPARED_CALL * site.count
            shapes = tuple(map(core.shape_of, args)) if is_long else None
            return site.run(self, function, args, shapes=shapes)
        if site is not self._last_site:
            site.attach(self._standing)
            site.comparable &= self._comparable
            self._last_site = site
        here.steps_ahead -= 1
        try:
            outputs = (self._original if here.plain and self._comparable else self.run)(args)
        except BaseException as error:
            with_traced_names(error)
            with core.InterpolateRuntimeError(function):
                raise
        finally:
            if self._written:
                runtime.weights.written(map(args.__getitem__, self._written))
                runtime.weights.escaped(map(args.__getitem__, self._escaping))
        for at, data in self._handle_data:
            core.set_handle_data(outputs[at], data.shape_inference)
        return outputs


def hook(function: Any, args: Sequence[Any], refuses_jit: bool) -> HookedFunction | None:
    """At a function's first call."""
    if len(args) != len(function.cached_definition.signature.input_arg):
        return None
    with _hooking:
        if function.name not in runtime.functions:
            found = None
            with contained(subject_of(function.name.decode()), "runs unchanged"):
                found = HookedFunction(function, args, runtime.config, refuses_jit)
            runtime.functions[function.name] = found
            if found is None:
                # What it writes would go unseen.
                runtime.weights.trust(False)
        hooked: HookedFunction | None = runtime.functions[function.name]
        return hooked


def call_trace(trace: Any, tensors: list[Any], pack: Callable[[list[Any]], Any]) -> Any:
    """The shortest way from a trace's flat arguments to its results."""
    atomic, captures = core.atomic_of(trace), core.captures_of(trace)
    if set(map(type, captures)) - {core.EagerTensor}:
        captures = trace.captured_inputs
    if core.record.could_possibly_record() or not (found := runtime.functions.get(atomic.name)):
        return core.flat_call_of(trace)(tensors, captures)
    return pack(found(atomic, tensors + captures))
