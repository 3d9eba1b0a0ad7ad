"""Lets the process end while an engine's threads are busy or gone. It needs glibc."""

import contextlib
import ctypes
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

_libc = ctypes.CDLL(None) if os.name == "posix" else None
ARE_POSSIBLE = all(hasattr(_libc, name) for name in ("on_exit", "_pthread_cleanup_push"))


def skip_native_destructors() -> None:
    """Python still shuts down in full, C's streams are flushed, and the exit status is kept."""
    if _libc and ARE_POSSIBLE:
        _libc.on_exit(_libc["_exit"], None)
        _libc["__cxa_atexit"](_libc.fflush, None, None)


@contextlib.contextmanager
def parked_at_shutdown() -> Iterator[None]:
    """Python ends a daemon thread by unwinding its stack, which aborts inside C++. This sleeps."""
    if not (_libc and ARE_POSSIBLE):
        yield
        return
    record = (ctypes.c_void_p * 8)()
    _libc["_pthread_cleanup_push"](record, _libc.pause, None)
    try:
        yield
    finally:
        _libc["_pthread_cleanup_pop"](record, 0)


class _Globals:
    def __init__(self, names: dict[str, Any]) -> None:
        self.names, names["__zentf_globals__"] = names, self


class _Clearer:
    def __init__(self, names: dict[str, Any]) -> None:
        self._survivor = weakref.ref(_Globals(names))

    def __del__(self) -> None:
        if survivor := self._survivor():
            survivor.names.clear()


def release_programs_globals() -> None:
    """A parked thread's frames may keep them alive, and with them a file that is not flushed.

    Python collects garbage, and only then empties the modules that are left, such as this holder.
    """
    holder = sys.modules[f"{__name__}.holder"] = type(sys)("holder")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    vars(holder)["clearer"] = _Clearer(vars(sys.modules["__main__"]))
