"""Tells the program's own exceptions from the failures of an optimisation.

A signal handler runs wherever the main thread happens to be, so what it raises, such as a time
limit, can surface inside the runtime. Every handler of broad exceptions asks here first.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import dis
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from ..events import brief, log
from .ownership import frames_from, is_library, package_of_value

Result = TypeVar("Result")
Error = TypeVar("Error", bound=Exception)
_SIGNALS = sorted(_signal.valid_signals())
# More than C's `struct sigaction` takes on any system.
_SIGACTION_BYTES = 256


def _handlers() -> dict[int, Any]:
    """`_signal` is ten times as quick as `signal`, which turns each answer into an enum."""
    found = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
    return {number: handler for number, handler in found if callable(handler)}


def _is_installed_handler(frame: FrameType) -> bool:
    return any(getattr(each, "__code__", None) is frame.f_code for each in _handlers().values())


def _was_given_its_caller(frame: FrameType) -> bool:
    """Python gives a handler the frame that it interrupted."""
    values = frame.f_locals.values()
    given = (each for value in values for each in (value if type(value) is tuple else [value]))
    return frame.f_back is not None and any(each is frame.f_back for each in given)


def is_in_a_handler(entered: FrameType, root: FrameType | None) -> bool:
    """Whether a signal handler is running between these two frames, of which `entered` is new.

    Reading a frame's locals keeps them alive, so that is done only where a handler has no code.
    """
    stack = list(frames_from(entered, until=root))
    if any(map(_is_installed_handler, stack)):
        return True
    others = (x for x in _handlers().values() if x is not _signal.default_int_handler)
    return any(not hasattr(x, "__code__") for x in others) and any(
        map(_was_given_its_caller, stack)
    )


def _was_injected(error: BaseException) -> bool:
    """By another thread, as some time-out packages do: no `raise` statement made it."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_raised = last and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    module = sys.modules.get(type(error).__module__)
    # A compiled module, such as an engine's, raises its errors without a statement too.
    is_python = module and not str(vars(module).get("__file__")).endswith((".so", ".pyd"))
    is_foreign = bool(is_python) and not is_library(package_of_value(error))
    return (is_foreign or isinstance(error, TimeoutError)) and not is_raised


def raise_if_interrupt(error: BaseException) -> None:
    """Keras and AutoGraph wrap what passes through them, so the causes count too."""
    cause: BaseException | None = error
    while cause:
        # The first frame is the one that caught it.
        places = list(traceback.walk_tb(cause.__traceback__))[1:]
        is_handlers = (_is_installed_handler(x) or _was_given_its_caller(x) for x, _ in places)
        if any(is_handlers) or _was_injected(cause):
            raise cause
        # An exception that the program is handling around this call is no cause.
        inner = cause.__context__
        outer = inner and inner.__traceback__ and inner.__traceback__.tb_frame
        cause = inner if any(frame is outer for frame, _ in places) else None


def without_frames(error: Error) -> Error:
    """For an error that is kept. Its traceback would keep the locals of the program's stack."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return error


@contextlib.contextmanager
def contained(subject: str | None = None, outcome: str = "") -> Iterator[None]:
    """A failure inside never stops the program. With a subject, it is a warning."""
    try:
        yield
    except Exception as error:
        raise_if_interrupt(error)
        if subject:
            log.add("failed", subject, f"{outcome}, after {brief(error)}")


@functools.cache
def _sigaction() -> Any:
    return ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: None


def _set_handler(number: int, handler: Any) -> None:
    """Python's handler alone. What is chained to it in C, such as `faulthandler`, stays."""
    native, sigaction = ctypes.create_string_buffer(_SIGACTION_BYTES), _sigaction()
    sigaction(number, None, native)
    _signal.signal(number, handler)
    sigaction(number, native, None)


def uninterrupted(run: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """Signal handlers wait until the call is over, as they do for one TensorFlow function."""

    def shielded(args: Any) -> Result:
        caught: dict[int, Any] = {}
        handlers = _handlers()
        try:
            try:
                for number in handlers:
                    _set_handler(number, caught.__setitem__)
            except ValueError as error:  # Only the main thread is ever interrupted.
                raise_if_interrupt(error)
                handlers = {}
            return run(args)
        finally:
            for number, handler in handlers.items():
                _set_handler(number, handler)
            for number in caught:
                handlers[number](number, sys._getframe())

    return shielded
