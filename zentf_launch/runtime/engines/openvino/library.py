"""Loads OpenVINO's compiled module, and leaves the program's own view of OpenVINO as it was.

The Python package around that module is never imported: it sends telemetry.
"""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

from ...process.interrupts import raise_if_interrupt
from ...state import runtime
from ..contract import Refusal

_MODULE = "openvino._pyopenvino"
# Whatever holds OpenVINO's threads.
_users: "weakref.WeakSet[Any]" = weakref.WeakSet()
forked = False


class _Handover:
    """A compiled module loads once, so a later `import openvino` must be given ours."""

    def __init__(self, spec: Any, modules: dict[str, Any]) -> None:
        self._origin, self._modules = spec.origin, modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is None or spec.origin != self._origin:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, origin=self._origin)

    def create_module(self, spec: Any) -> Any:
        return self._modules[_MODULE]

    def exec_module(self, module: Any) -> None:
        sys.modules.update(self._modules)


@cache
def _spec() -> Any:
    package = importlib.machinery.PathFinder.find_spec("openvino")
    folders = package and package.submodule_search_locations
    return importlib.machinery.PathFinder.find_spec(_MODULE, folders) if folders else None


def is_installed() -> bool:
    return _spec() is not None


def _folders_of_dlls() -> list[str]:
    """Windows looks only where it is told to: in pip's folder, conda's, or the installer's."""
    package = os.path.dirname(_spec().origin)
    folders = [os.path.join(package, "libs"), os.path.join(sys.prefix, "Library", "bin")]
    folders += os.environ.get("OPENVINO_LIB_PATHS", "").split(";")
    return [os.path.abspath(each) for each in folders if os.path.isdir(each)]


def _never_bind_to_a_node() -> None:
    """Even with pinning off, OpenVINO moves each caller to the NUMA node on which a build ran.

    It does so through TBB's copy of hwloc, which binds nothing if it takes the topology for another
    machine's. TBB reads that once, here. Python's lock is held, so no child inherits the variable.
    """
    name = "HWLOC_THISSYSTEM"
    with contextlib.suppress(OSError, AttributeError):  # This build has no TBB, or another one.
        count_nodes = ctypes.PyDLL("libtbb.so.12")["_ZN3tbb6detail2r115numa_node_countEv"]
        os.putenv(name, "0")
        count_nodes()
        os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


def _abandon_after_fork() -> None:
    """The child has none of OpenVINO's threads, and a destructor would wait for them.

    So its objects are never freed. They must lead to none of Python's, or the child's exit would
    find the program's objects still in use, and skip their finalisers.
    """
    global forked
    forked = True
    natives = [core()] if core.cache_info().currsize else []
    for native in (*natives, *(x for user in list(_users) for x in user.abandon())):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))


@cache
def module() -> Any:
    runtime.after_fork["openvino"] = _abandon_after_fork
    if "openvino" in sys.modules:
        return importlib.import_module(_MODULE)
    for folder in _folders_of_dlls() if sys.platform == "win32" else ():
        os.add_dll_directory(folder)  # type: ignore[attr-defined]
    loaded = importlib.util.module_from_spec(_spec())
    _spec().loader.exec_module(loaded)
    ours = {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(_MODULE)}
    if runtime.config.has_numa_nodes and sys.platform == "linux":
        _never_bind_to_a_node()
    sys.meta_path.insert(0, _Handover(_spec(), ours | {_MODULE: loaded}))
    return loaded


@cache
def core() -> Any:
    return module().Core()


@cache
def factory() -> Any:
    return module().NodeFactory("opset13")


@contextlib.contextmanager
def errors_as_refusals() -> Iterator[None]:
    """For what it raises when it cannot take a graph."""
    kinds = "OpConversionFailure OpValidationFailure GeneralFailure NotImplementedFailure"
    errors: Any = RuntimeError, *(getattr(module(), kind) for kind in kinds.split())
    try:
        yield
    except errors as error:
        raise_if_interrupt(error)
        raise Refusal(" ".join(str(error).split())[-200:]) from None


def keep_from_child(user: Any) -> None:
    """In a forked child, `user.abandon()` must give the native objects that it holds."""
    _users.add(user)


def converted(graph_def: Any) -> Any:
    """Converts a GraphDef to a model whose results are the nodes that nothing reads.

    Unlike a frontend's own `convert`, this lets other Python threads run meanwhile.
    """
    runtime.build_thread.stop_if_ending()
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "graph.pb"), "wb") as file:
            file.write(graph_def.SerializeToString())
        return core().read_model(path)
