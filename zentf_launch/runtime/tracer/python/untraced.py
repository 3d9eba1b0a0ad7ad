"""Runs the recorder's own work without its tracing hook, which would slow that work down.

`sys.settrace` is no way to pause: from Python 3.12, each change of it instruments all code again.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_SWITCH = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_Result = TypeVar("_Result")


def untraced(work: Callable[..., _Result]) -> Callable[..., _Result]:
    """`work` must run none of the program's code, as the recorder would not see that."""
    if sys.version_info < (3, 11):
        return work
    pause = _SWITCH(("PyThreadState_EnterTracing", ctypes.pythonapi))
    resume = _SWITCH(("PyThreadState_LeaveTracing", ctypes.pythonapi))

    def run(*args: Any, **kwargs: Any) -> _Result:
        state = _thread_state()
        try:
            pause(state)
            return work(*args, **kwargs)
        finally:
            resume(state)

    return run
