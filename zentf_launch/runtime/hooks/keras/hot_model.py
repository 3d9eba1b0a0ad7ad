"""Decides when one model's eager calls are traced, and when a trace no longer holds."""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ... import compat
from ...config import Config
from ...events import brief, log
from ...usage import Outcome, Site, here
from ..arguments import signature
from .attributes import Attributes, TooLarge
from .model_trace import ModelTrace, Shape, Untraceable
from .observation import YOUR_PYTHON, Observation, is_library
from .shortcuts import collector_paused

_FEWEST_CALLS = 3
_TRACE_SECONDS, _TRACE_SECONDS_FOR_EACH_LAYER = 0.1, 0.003
# A failure may have been bad luck, such as a signal handler that ran during the observed call.
_WAITS_AFTER_FAILURE = 16
_MOST_KINDS, _MOST_TRACES, _MOST_ROUTES = 16, 4, 512


class Call(NamedTuple):
    # Keras's own __call__, bound to the model.
    eager: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    # The arguments as plain containers, with whatever else decides what the call does.
    described: Any
    tensors: list[Any]
    signature: Any

    def on(self, placeholders: Sequence[Any]) -> Any:
        given = iter(placeholders)
        args, kwargs = tf.nest.map_structure(
            lambda x: next(given) if type(x) in (np.ndarray, compat.EagerTensor) else x,
            (self.args, self.kwargs),
        )
        return self.eager(*args, **kwargs)


@dataclass
class _Kind:
    """Calls that differ in sizes alone."""

    # None for a size that has differed between calls that succeeded.
    shapes: list[Shape]
    calls: int = 0
    spent: float = 0.0
    waits: float = 1
    needs_sizes: bool = False
    traces: list[ModelTrace] = field(default_factory=list)

    def count(self, shapes: list[Shape], seconds: float) -> None:
        self.shapes = [
            tuple(a if a == b else None for a, b in zip(ours, theirs, strict=True))
            for ours, theirs in zip(self.shapes, shapes, strict=True)
        ]
        self.calls += 1
        self.spent += seconds


class _Outer(threading.local):
    # A model that may yet be traced as a whole is calling, so its parts need no traces.
    undecided = False


_outer = _Outer()


class HotModel:
    def __init__(self, model: Any, config: Config, site: Site) -> None:
        self.model, self._config, self.site = model, config, site
        self._trusts_user = config.trace_models == "all"
        self._kinds: dict[Any, _Kind] = {}
        self._routes: dict[Any, ModelTrace] = {}
        self._attributes: Attributes | None = None
        self._tracing = threading.Lock()
        # An eager call may have left losses, which the next call must clear.
        self.ran_eagerly = True
        self._is_users = not (self._trusts_user or is_library(type(model).call.__module__))

    @functools.cached_property
    def _wait(self) -> float:
        layers = len(list(compat.layers_of(self.model)))
        return self._config.patience * (_TRACE_SECONDS + _TRACE_SECONDS_FOR_EACH_LAYER * layers)

    def explain(self, reason: str, advice: str = "") -> None:
        if reason.startswith(YOUR_PYTHON):
            advice = "runs eagerly: if its Python only computes tensors, pass --trace-models all"
        if self.site.reason != reason:
            self.site.reason, self.site.advice = reason, advice
            if reason:
                log.add("refused", self.model.name, f"not traced: {reason}")

    def _is_unchanged(self) -> bool:
        before = self._attributes
        if before is None or before.are_untouched():
            return True
        self._attributes, self.ran_eagerly = Attributes(self.model), True
        if before.match(self._attributes):
            return True
        log.add("expired", self.model.name, "its traces were dropped: an attribute changed")
        self._routes, self._attributes = {}, None
        for kind in list(self._kinds.values()):
            kind.traces, kind.calls, kind.spent, kind.waits = [], 0, 0, kind.waits * 2
        return False

    def _run(self, trace: ModelTrace, call: Call, nested: bool) -> Any:
        """None if the eager call must run, if only to raise the error in its own words."""
        try:
            if not self._is_unchanged():
                return None
            if self.ran_eagerly and not nested:
                compat.clear_losses(self.model)
                self.ran_eagerly = False
            return trace(call.tensors)
        except (tf.errors.OpError, TooLarge):
            return None

    def __call__(self, call: Call, nested: bool) -> Any:
        trace = None if here.plain else self._routes.get(call.signature)
        if trace and (results := self._run(trace, call, nested)) is not None:
            return results
        self.ran_eagerly = True
        if self._is_users:
            self.explain(f"{YOUR_PYTHON} ({type(self.model).__name__}.call)")
        if self._is_users or _outer.undecided:
            return call.eager(*call.args, **call.kwargs)
        return self._warm(call, nested, may_trace=not (trace or here.plain))

    def _kind(self, call: Call, shapes: list[Shape]) -> _Kind:
        key = signature(call.described, [], len)
        if key not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            kinds = list(self._kinds.items())
            self._kinds.pop(min(kinds, key=lambda k: (len(k[1].traces), k[1].spent))[0], None)
        return self._kinds.setdefault(key, _Kind(shapes))

    def _is_due(self, kind: _Kind) -> bool:
        fewest = _FEWEST_CALLS * self._config.patience
        # A debugger's breakpoints must go on working.
        possible = len(kind.traces) < _MOST_TRACES and sys.gettrace() is None
        # The trace follows the call that is about to run, so that call counts too.
        spent = kind.spent + kind.spent / max(kind.calls - 1, 1)
        hot = kind.calls >= fewest * kind.waits and spent >= self._wait * kind.waits
        return possible and hot and self.model.built

    def _warm(self, call: Call, nested: bool, *, may_trace: bool) -> Any:
        shapes = [tuple(x.shape) for x in call.tensors]
        kind = self._kind(call, shapes)
        ones = tuple(size == 1 for shape in shapes for size in shape)
        trace = next((each for each in kind.traces if may_trace and each.fits(shapes)), None)
        if trace and ones in trace.checked:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes = {}
            self._routes[call.signature] = trace
            return self(call, nested)
        due = may_trace and not trace and self._is_due(kind) and not self._tracing.locked()
        observation = self._observation(kind) if due else None
        _outer.undecided, start = kind.waits == 1 or bool(observation or trace), perf_counter()
        Outcome.settling_calls += kind.waits == 1 and may_trace
        try:
            if observation:
                with observation.watching():
                    results = call.eager(*call.args, **call.kwargs)
            else:
                results = call.eager(*call.args, **call.kwargs)
        finally:
            _outer.undecided = False
        # The first call is mostly set-up.
        kind.count(shapes, perf_counter() - start if kind.calls else 0)
        if observation or trace:
            with self._tracing, collector_paused():
                self._adopt(kind, call, results, observation or trace, ones)
        elif not kind.traces and kind.waits == 1 and not self.site.reason:
            self.site.reason = "it has not run for long enough to pay for a trace"
        return results

    def _observation(self, kind: _Kind) -> Observation | None:
        try:
            return Observation(self.model, self._trusts_user)
        except Exception as error:
            kind.waits *= _WAITS_AFTER_FAILURE
            self.explain(f"its attributes cannot be watched ({brief(error)})")
            return None

    def _trace(self, kind: _Kind, call: Call, observation: Observation) -> ModelTrace:
        if obstacle := observation.obstacle():
            raise Untraceable(obstacle)
        self._is_unchanged()
        exact = [tuple(x.shape) for x in call.tensors]
        try:
            shapes = exact if kind.needs_sizes else kind.shapes
            return ModelTrace(self.model.name, call.on, call.tensors, shapes)
        except Exception:
            kind.needs_sizes = True
            raise
        finally:
            # Tracing leaves records of its own in the layers.
            self._attributes = Attributes(self.model)

    def _adopt(self, kind: _Kind, call: Call, results: Any, source: Any, ones: Any) -> None:
        """Makes a trace from an observation, or checks one that exists on new sizes."""
        trace, needed_sizes = source, kind.needs_sizes
        try:
            if isinstance(source, Observation):
                trace = self._trace(kind, call, source)
                kind.traces.insert(0, trace)
                kind.calls, kind.spent = 1, 0
            elif not self._is_unchanged():
                return
            trace.check(call.tensors, results, "bf16" if self._config.amp else "fp32")
            trace.checked.add(ones)
            self.explain("")
            log.add("rewritten", self.model.name, "its eager calls are traced")
        except Exception as error:
            kind.traces = [each for each in kind.traces if each is not trace]
            self._routes = {}
            open_sizes = any(None in shape for shape in kind.shapes)
            kind.waits *= (
                2 if open_sizes and kind.needs_sizes > needed_sizes else _WAITS_AFTER_FAILURE
            )
            failed = f"tracing it failed ({brief(error)})"
            self.explain(str(error) if isinstance(error, Untraceable) else failed)
