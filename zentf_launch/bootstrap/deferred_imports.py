"""Lets Keras's imports of SciPy, scikit-learn, matplotlib and IPython wait for their first use.

Only the modules of Keras that are named here get a stand-in, so the program's own import is a real
one. That also makes the imports that were put off, as a program may count on their submodules.
"""

import builtins
import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from ..shared.patching import Patch, registry

# Each of these uses its package only inside functions.
_IMPORTERS = {
    "keras.src.utils.audio_dataset_utils": "scipy",
    "keras.src.visualization.plot_image_gallery": "matplotlib",
    "keras.src.visualization.plot_bounding_box_gallery": "matplotlib",
    "keras.src.saving.file_editor": "IPython",
}
# Its classes derive from that package's, so the whole module waits.
_WAITING_WHOLE = {"keras.wrappers": "sklearn"}
NAMES = _IMPORTERS.keys() | _WAITING_WHOLE.keys()
# TensorFlow has imported it already, and it loads a submodule when that is named.
_LOADS_ITS_PARTS = "scipy"
# For each package, the submodules that are to be imported right after it.
pending: dict[str, list[str]] = {}
_deferred: set[str] = set()


class _StandIn:
    """For a module, which it imports when it is first asked for anything."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def _bound(name: str, wanted: Any) -> tuple[Any, list[str]]:
    """What an `import` statement takes its names from, and the modules that it would import."""
    if wanted:
        parts = {each: _StandIn(f"{name}.{each}") for each in wanted}
        return SimpleNamespace(**parts), [f"{name}.{each}" for each in wanted]
    found: Any = _StandIn(name)
    for part in reversed(name.split(".")[1:]):
        found = SimpleNamespace(**{part: found})
    return found, [name]


def _with_stand_ins(module: ModuleType, package: str, execute: Callable[[], None]) -> None:
    def deferring(real: Callable[..., Any]) -> Callable[..., Any]:
        def import_(name: str, *args: Any, **kwargs: Any) -> Any:
            if not (args and args[0] is vars(module) and name.partition(".")[0] == package):
                return real(name, *args, **kwargs)
            found, modules = _bound(name, args[2])
            if package != _LOADS_ITS_PARTS:
                pending.setdefault(package, []).extend(modules)
            return found

        return import_

    with registry.during("deferred imports", [Patch(builtins, "__import__", deferring)]):
        execute()


def _at_first_use(module: ModuleType, execute: Callable[[], None]) -> None:
    def load() -> None:
        execute()
        for name in ("__getattr__", "__dir__"):
            vars(module).pop(name, None)

    def attribute(name: str) -> Any:
        # Python's own tools ask every module for special names.
        if name.startswith("__") and name != "__all__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        load()
        return getattr(module, name)

    def names() -> list[str]:
        load()
        return dir(module)

    vars(module).update(__getattr__=attribute, __dir__=names)


def execute_deferring(module: ModuleType, execute: Callable[[], None]) -> None:
    """`execute` runs the body of one of the modules named above, or of a package in `pending`."""
    name = module.__name__
    package = _IMPORTERS.get(name) or _WAITING_WHOLE.get(name)
    is_loaded = package in sys.modules and package != _LOADS_ITS_PARTS
    if package and not is_loaded and importlib.util.find_spec(package):
        _deferred.add(package)
        if name in _WAITING_WHOLE:
            return _at_first_use(module, execute)
        return _with_stand_ins(module, package, execute)
    execute()
    _catch_up(name)


def _catch_up(package: str) -> None:
    for name in pending.pop(package, ()):
        # Keras, too, goes on without a package that does not load.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def has_spared(package: str) -> bool:
    return package in _deferred and package not in sys.modules


def import_all() -> None:
    """Before the hook comes off, after which nothing would see a package being imported."""
    for package in list(pending):
        _catch_up(package)
