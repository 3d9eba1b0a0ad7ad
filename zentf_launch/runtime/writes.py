"""Notices when the program breaks the promise of --frozen-weights, so that no answer is stale."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.framework import op_def_registry

from .effects import Access, access_by

# Each watcher has a `thawed` flag, and the variables that it froze.
_watchers: "weakref.WeakKeyDictionary[Any, set[str]]" = weakref.WeakKeyDictionary()
_escaped: set[str] = set()
_trusted = True


def _identity(handle: Any) -> str:
    """Several tensors can hold one variable's handle. Their text is the same."""
    return str(handle._summarize_value())


def freezable(handles: dict[int, Any], written: Iterable[Any]) -> dict[int, Any]:
    unsafe = _escaped | set(map(_identity, written))
    return {
        at: handle for at, handle in handles.items() if _trusted and _identity(handle) not in unsafe
    }


def watch(watcher: Any, handles: Iterable[Any]) -> None:
    _watchers.setdefault(watcher, set()).update(map(_identity, handles))


def thaw_all() -> None:
    """For a function whose writes are unknown."""
    global _trusted
    _trusted = False
    for watcher in list(_watchers):
        watcher.thawed = True


def accessed(handle: Any, access: Access) -> None:
    if not (_watchers or access == Access.ESCAPE):
        return
    identity = _identity(handle)
    if access == Access.ESCAPE and "tensorflow::Var" in identity:
        _escaped.add(identity)
    for watcher, frozen in list(_watchers.items()):
        if identity in frozen:
            watcher.thawed = True


def _access_by_op(definition_name: str) -> Access:
    arguments = op_def_registry.get(definition_name).input_arg
    takes_handle = any(
        each.type == tf.resource.as_datatype_enum or each.type_list_attr for each in arguments
    )
    return access_by(definition_name) if takes_handle else Access.READ


def _watching(execute: Callable[..., Any], name_at: int) -> Callable[..., Any]:
    known: dict[Any, Access] = {}

    def watched(*args: Any) -> Any:
        access = known.get(name := args[name_at])
        if access is None:
            op = tf.compat.as_str(name)
            # Not an op but a function, which its runner reports on.
            if op_def_registry.get(op) is None:
                return execute(*args)
            access = known[name] = _access_by_op(op)
        if not access:
            return execute(*args)
        try:
            return execute(*args)
        finally:
            for arg in args[name_at + 1 :]:
                for each in arg if isinstance(arg, list | tuple) else (arg,):
                    if isinstance(each, tf.Tensor) and each.dtype == tf.resource:
                        accessed(each, access)

    return watched


def install() -> None:
    """Every eager op passes through one of these."""
    if not hasattr(tf.__internal__.EagerTensor, "_summarize_value"):
        raise TypeError("variables cannot be told apart")
    entries = {"TFE_Py_FastPathExecute": 1, "TFE_Py_Execute": 2, "TFE_Py_ExecuteCancelable": 2}
    for name, wrapper in [
        (name, _watching(getattr(pywrap_tfe, name), at)) for name, at in entries.items()
    ]:
        setattr(pywrap_tfe, name, wrapper)
