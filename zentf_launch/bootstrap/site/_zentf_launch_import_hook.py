"""Sleeps until TensorFlow or a process pool is imported, then wakes the runtime.

The runtime is loaded by path under a private name, so the target environment need not have
zentf-launch installed, and may have another release of it.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # Importing typing would slow the start of every Python process.
if TYPE_CHECKING:
    from typing import Any

_PACKAGE = "_zentf_launch"
_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_FRAMEWORKS = ("tensorflow.python.framework.load_library", "tensorflow", "keras", "tf_keras")
_POOLS = (
    *("multiprocessing.process", "multiprocessing.spawn", "concurrent.futures.process"),
    *("joblib._parallel_backends", "gunicorn.arbiter", "tensorflow.python.pywrap_tfe"),
)
_DEFERRED = f"{_PACKAGE}.bootstrap.deferred_imports"
_COLLECTOR = f"{_PACKAGE}.bootstrap.collector"
_SETTINGS, _IDLE = "ZENTF_LAUNCH_RUNTIME", '"idle":true'
_WATCHED: set[str] = set()
# The report counts the program's time from here.
armed_at = 0.0


def _load(name: str) -> Any:
    if _PACKAGE not in sys.modules:
        package = sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
        package.__path__ = [_FOLDER]
    return __import__(f"{_PACKAGE}.{name}", fromlist=["imported"])


def runtime() -> Any:
    return _load("runtime")


def _wake(module: Any) -> None:
    try:
        _load("bootstrap.pools" if module.__name__ in _POOLS else "runtime").imported(module)
    except Exception as error:
        _WATCHED.clear()
        print(
            f"zentf-run: warning: the hook failed ({error!r}); running unpatched", file=sys.stderr
        )


def _is_deferring(name: str) -> bool:
    module = sys.modules.get(_DEFERRED)
    return name in getattr(module, "NAMES", ()) or name in getattr(module, "pending", ())


class _Loader:
    """A module's own loader, which wakes the runtime once the module has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        if _is_deferring(module.__name__):
            sys.modules[_DEFERRED].execute_deferring(module, lambda: self._execute(module))
            return None
        # The plain side of a benchmark has the hook only to keep the plugin out.
        if module.__name__ in _FRAMEWORKS[1:] and _IDLE not in os.environ.get(_SETTINGS, _IDLE):
            deferred = _load("bootstrap.deferred_imports")
            with _load("bootstrap.collector").importing(), _load("bootstrap.declarations").shared():
                self._execute(module)
            deferred.offer_missing_parts()
            return None
        return self._execute(module)

    def _execute(self, module: Any) -> None:
        self._loader.exec_module(module)
        if module.__name__ in _WATCHED:
            _WATCHED.discard(module.__name__)
            _wake(module)


class _Finder:
    """Lets the other finders find a watched module, and wraps their loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if delays := getattr(sys.modules.get(_COLLECTOR), "delays", None):
            delays.consider()
        if name not in _WATCHED and not _is_deferring(name):
            return None
        finders: list[Any] = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)
                return spec
        return None


_FINDER = _Finder()


def is_armed() -> bool:
    return _FINDER in sys.meta_path


def arm() -> None:
    global armed_at
    armed_at = time.perf_counter()
    _WATCHED.update(_FRAMEWORKS, _POOLS)
    sys.meta_path.insert(0, _FINDER)


def disarm() -> None:
    """Takes off the hook, and every patch."""
    if _DEFERRED in sys.modules:
        sys.modules[_DEFERRED].import_all()
    if is_armed():
        sys.meta_path.remove(_FINDER)
    if f"{_PACKAGE}.runtime" in sys.modules:
        runtime().disable()
    _load("shared.patching").registry.undo()
