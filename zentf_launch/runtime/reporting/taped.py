"""Times a tape's block together with its gradients, as a trace speeds up both."""

import functools
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import tensorflow as tf

from ..state import here, runtime
from .gauge import Gauge
from .usage import Site, may_sample

gauge = Gauge()


class _Step(threading.local):
    """The last block that this thread began under no other tape."""

    line: Any = None
    seconds, began, is_plain = 0.0, 0.0, False
    tapes = 0


_step = _Step()


def _resume() -> None:
    here.plain, here.is_taped, _step.began = _step.is_plain, True, perf_counter()


def _pause() -> None:
    _step.seconds += perf_counter() - _step.began
    here.plain = here.is_taped = False


def _is_timed() -> bool:
    is_own = not (here.site or here.is_excluded)
    return Site.measuring and runtime.is_on and is_own and tf.executing_eagerly()


def entering(enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(enter)
    def begin(tape: Any) -> Any:
        result = enter(tape)
        if _step.tapes:
            _step.tapes += 1
        elif _is_timed() and not here.is_taped:
            if _step.line:
                gauge.add(_step.line, _step.seconds, _step.is_plain)
            caller = sys._getframe(1)
            _step.line, _step.seconds = (caller.f_code.co_filename, caller.f_lineno), 0.0
            _step.tapes, _step.is_plain = 1, gauge.wants_plain and may_sample()
            _resume()
        return result

    return begin


def leaving(leave: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(leave)
    def end(*args: Any) -> Any:
        if _step.tapes == 1:
            _pause()
        _step.tapes -= _step.tapes > 0
        return leave(*args)

    return end


def differentiating(gradient: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(gradient)
    def timed(*args: Any, **kwargs: Any) -> Any:
        if not (_step.line and _is_timed()) or here.is_taped:
            return gradient(*args, **kwargs)
        _resume()
        try:
            return gradient(*args, **kwargs)
        finally:
            _pause()

    return timed
