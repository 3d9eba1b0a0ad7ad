"""Keeps Python's garbage collector from going through TensorFlow's modules again and again.

The import makes about a million objects that live until the end. The collector is paused while they
are made, and they are then frozen, so that no later collection looks at them, nor the one at exit.
The import hook loads this before TensorFlow, so it imports little.
"""

import atexit
import contextlib
import ctypes
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .patching import Patch, registry

_IMPORTERS = ("importlib", "_frozen_importlib", "_zentf_launch", "contextlib", "runpy")
_FREEZE = gc.freeze


class Freezer:
    """Whether the runtime has frozen objects, and whether the program has too."""

    has_frozen = is_programs_too = False
    # The time of the imports for which the collector was paused.
    seconds = 0.0


def _thaw(objects: list[Any]) -> None:
    """Python can only freeze everything. An object that is tracked anew is young again."""
    # ctypes would look inside an object that it is given, so it gets addresses.
    function = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    untrack = function(("PyObject_GC_UnTrack", ctypes.pythonapi))
    track = function(("PyObject_GC_Track", ctypes.pythonapi))
    for address in map(id, objects):
        untrack(address)
        track(address)


def _importer_has_locals() -> bool:
    frame: Any = sys._getframe()
    while frame:
        code, is_ours = frame.f_code, str(frame.f_globals.get("__name__")).startswith(_IMPORTERS)
        if code.co_name != "<module>" and not is_ours:
            return True
        frame = frame.f_back
    return False


def _noting(freeze: Callable[[], None]) -> Callable[[], None]:
    def noted() -> None:
        Freezer.is_programs_too = True
        freeze()

    return noted


def _release_users_modules() -> None:
    from .runtime import exits, ownership

    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", None) if type(module) is type(sys) else None
        file = names and (names.get("__file__") or (names.get("__name__") == "__main__" and "-"))
        if names and isinstance(file, str) and ownership.package_of(file) is None:
            exits.release_globals(names)


def _freeze(older: list[Any]) -> None:
    # A traceback that the import left in a cycle would keep the importing function's locals alive.
    if _importer_has_locals():
        gc.collect(0)
    if not Freezer.has_frozen:
        Freezer.has_frozen, Freezer.is_programs_too = True, gc.get_freeze_count() > 0
        # A frozen library may hold a function of the user's, and so a file that is not flushed.
        atexit.register(_release_users_modules)
        hiding = Patch(
            gc, "get_freeze_count", lambda count: lambda: count() * Freezer.is_programs_too
        )
        registry.apply("startup", [hiding, Patch(gc, "freeze", _noting)])
    _FREEZE()
    _thaw(older)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Around the import of a framework. A collector that is off already is left alone."""
    if not gc.isenabled():
        yield
        return
    # Another thread's new objects could not be told from the import's.
    older = gc.get_objects() if threading.active_count() == 1 else None
    gc.disable()
    start = time.perf_counter()
    try:
        yield
        Freezer.seconds += time.perf_counter() - start
        if older is not None and threading.active_count() == 1:
            _freeze(older)
    finally:
        gc.enable()


def undo() -> None:
    if Freezer.has_frozen and not Freezer.is_programs_too:
        gc.unfreeze()
    Freezer.has_frozen = False
