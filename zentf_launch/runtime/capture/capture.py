"""The eager calls of one Keras object, each kind of them under a controller of its own."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from .. import compat
from ..events import log
from ..reporting import usage
from ..reporting.usage import Site
from ..selection.controller import Controller
from ..state import here, runtime
from .call import Call
from .observation import YOUR_PYTHON
from .target import CaptureTarget

_MOST_KINDS = 16
_UNDER_TAPE = "it is called under a gradient tape"
_ADVICE = {
    YOUR_PYTHON: "runs eagerly: if its Python only computes tensors, pass --trace-models all",
    _UNDER_TAPE: "trains eagerly: put the whole step in a tf.function",
}


class _Outer(threading.local):
    """Whether the caller may yet be traced as a whole, so that its parts need no traces."""

    is_hopeful = False


_outer = _Outer()


def _eager_mode(owner: Any, surroundings: compat.Surroundings) -> str | None:
    """A mode in which the program counts on each op running by itself."""
    context = compat.context.context()
    if (
        surroundings.special
        or tf.config.functions_run_eagerly()
        or compat.strategies_of(compat.default_graph())
        or context.op_callbacks
        or compat.asks_to_run_eagerly(owner)
    ):
        return "the program asks for eager execution, or is inside a strategy or a scope"
    return "a debugger is watching" if sys.gettrace() else None


class Capture:
    """It holds no reference to the object, and is never saved or copied with it."""

    def __init__(self, owner: Any, kind: str) -> None:
        self.owner_id, self.generation, self.name = id(owner), runtime.generation, str(owner.name)
        self.site = usage.site(kind, self.name)
        self.site.reason = self.site.reason or "it has not run for long enough to pay for a trace"
        self._reason: str | None = None
        self.controllers: dict[Any, Controller] = {}
        # An eager call may have left losses, which the next call must clear.
        self.may_hold_losses = True

    def explain(self, reason: str) -> None:
        if self._reason != reason:
            advice = next((text for start, text in _ADVICE.items() if reason.startswith(start)), "")
            self._reason = self.site.reason = reason
            self.site.advice = advice
            if reason:
                log.add("refused", self.name, f"not traced: {reason}")

    def run_eagerly(self, call: Call, *, holds_parts_back: bool) -> Any:
        self.may_hold_losses, _outer.is_hopeful = True, holds_parts_back
        try:
            return call.eager()
        finally:
            _outer.is_hopeful = False

    def _controller(self, call: Call) -> Controller:
        if len(self.controllers) >= _MOST_KINDS:
            known = list(self.controllers.items())
            least = min(known, key=lambda x: (bool(x[1].ledger.kept), x[1].ledger.history.seconds))
            self.controllers.pop(least[0], None)
        return self.controllers.setdefault(call.kind, Controller(CaptureTarget(self), call))

    def _run(self, call: Call) -> Any:
        if here.plain:
            self.may_hold_losses = True
            return call.eager()
        return (self.controllers.get(call.kind) or self._controller(call))(call)

    def __call__(
        self, owner: Any, method: Callable[..., Any], args: Any, kwargs: Any, surroundings: Any
    ) -> Any:
        if _outer.is_hopeful:
            self.may_hold_losses = True
            return method(owner, *args, **kwargs)
        reason = _eager_mode(owner, surroundings)
        if compat.record.could_possibly_record():
            reason = _UNDER_TAPE
        elif kwargs.get("training") is True or surroundings.training is True:
            reason = "it is called in training mode"
        try:
            call = None if reason else Call(owner, method, args, kwargs, surroundings)
        except TypeError:
            call, reason = None, "its arguments are not all tensors, arrays, integers or flags"
        if call:
            shapes = (call.kind, call.sizes) if Site.measuring else None
            return self.site.run(self._run, call, shapes=shapes)
        self.may_hold_losses = True
        if reason and not self.site.outcomes:
            self.explain(reason)
        return self.site.run(partial(method, owner, *args, **kwargs))
