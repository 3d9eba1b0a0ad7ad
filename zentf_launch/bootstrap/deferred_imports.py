"""Lets the imports of SciPy, pandas and the like wait, where TensorFlow or Keras makes them.

Only the modules that are named here get a stand-in, so the program's own import is a real one.
That also makes the imports that were put off, as a program may count on their submodules.
"""

import builtins
import contextlib
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

from ..shared.patching import Patch, registry

_KERAS_2 = {
    "engine.data_adapter": "pandas",
    "engine.training_arrays_v1": "scipy",
    "engine.training_v1": "scipy",
    "preprocessing.image": "scipy",
}
# Each of these uses its package only inside functions, or for `isinstance`. None may be added whose
# import draws a random number that Keras would not draw anyway, as seeded programs would see that.
_IMPORTERS = {
    "keras.src.trainers.data_adapters.array_slicing": "pandas",
    "keras.src.utils.audio_dataset_utils": "scipy",
    "keras.src.visualization.plot_image_gallery": "matplotlib",
    "keras.src.visualization.plot_bounding_box_gallery": "matplotlib",
    "keras.src.saving.file_editor": "IPython",
} | {
    f"{keras}.{module}": package
    for keras in ("keras.src", "tf_keras.src", "tensorflow.python.keras")
    for module, package in _KERAS_2.items()
}
_CLASSES = {"pandas.DataFrame", "pandas.Series"}
# Its classes derive from that package's, so the whole module waits.
_WAITING_WHOLE = {"keras.wrappers": "sklearn"}
NAMES = _IMPORTERS.keys() | _WAITING_WHOLE.keys()
# It loads a submodule when that is named.
_LOADS_ITS_PARTS = "scipy"
# For each package, the submodules that are to be imported right after it.
pending: dict[str, list[str]] = {}
_deferred: set[str] = set()
# All the modules that were put off.
_put_off: list[str] = []


class _StandIn:
    """For a module, or a name in one, which it imports when it is first asked for anything."""

    def __init__(self, name: str) -> None:
        self._name, self._real = name, None

    def _load(self) -> Any:
        self._real = self._real or pkgutil.resolve_name(self._name)
        return self._real

    def __getattr__(self, attribute: str) -> Any:
        if (name := f"{self._name}.{attribute}") in _CLASSES:
            return vars(self).setdefault(attribute, _StandIn(name))
        return getattr(self._load(), attribute)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self._load())

    def __instancecheck__(self, value: Any) -> bool:
        """No object can be of a class that has not been imported."""
        return bool(sys.modules.get(self._name.partition(".")[0])) and isinstance(
            value, self._load()
        )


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
            _put_off.extend(modules)
            if package != _LOADS_ITS_PARTS:
                pending.setdefault(package, []).extend(modules)
            return found

        return import_

    with registry.during(module.__name__, [Patch(builtins, "__import__", deferring)]):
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
            _put_off.append(package)
            return _at_first_use(module, execute)
        return _with_stand_ins(module, package, execute)
    execute()
    _import(pending.pop(name, []))


def _import(names: list[str]) -> None:
    while names:
        # Keras, too, goes on without a package that does not load.
        with contextlib.suppress(ImportError):
            importlib.import_module(names.pop(0))


def _missing_attribute(package: ModuleType, name: str) -> Any:
    # An import statement that asks for a part loads it by itself.
    is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    may_be_part = _put_off and name.isidentifier() and not (is_import or name.startswith("__"))
    if may_be_part and PathFinder.find_spec(name, package.__path__):
        _import(_put_off)
    if name in vars(package):
        return vars(package)[name]
    raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")


def offer_missing_parts() -> None:
    """After `import PIL`, a program may name a part that matplotlib would have loaded."""

    def patch(package: ModuleType) -> Patch:
        find = partial(_missing_attribute, package)
        return Patch(package, "__getattr__", lambda _: find, may_add=True)

    modules = {x for name, x in list(sys.modules.items()) if "." not in name and _is_package(x)}
    registry.apply("missing parts", map(patch, modules if _put_off else ()))


def _is_package(module: Any) -> bool:
    """One that has no `__getattr__` yet. TensorFlow and Keras load all of their own parts."""
    if type(module) is not ModuleType or module.__name__ in ("tensorflow", "keras", "tf_keras"):
        return False
    return "__path__" in vars(module) and "__getattr__" not in vars(module)


def has_spared(package: str) -> bool:
    return package in _deferred and package not in sys.modules


def import_all() -> None:
    """Before the hook comes off, after which nothing would see a package being imported."""
    for package in list(pending):
        _import(pending.pop(package))
