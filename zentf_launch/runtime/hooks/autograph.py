"""Keeps what AutoGraph makes of each function in the store, as Python keeps bytecode.

One optimizer's code takes it over a second, in every run. The result depends on the function's
source file, its place there, the names around it and the options, which together are its key.
"""

import atexit
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...patching import Patch
from ...store import Entry, digest
from .. import compat
from ..config import Config
from ..interrupts import contained
from ..state import runtime

_KIND = "conversions"
_MOST_FUNCTIONS_OF_A_FILE = 200
# AutoGraph looks these up by value while it converts.
_DIRECTIVES = ("set_loop_options", "set_element_type")


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _SourceFile:
    """The conversions of one file's functions, for as long as it stays as it is."""

    def __init__(self, path: str) -> None:
        self._path, self._stamp, self._has_news = path, _stamp(path), False
        with open(path, "rb") as file:
            source = file.read()
        self._parts = {
            "source": digest(source),
            "version of TensorFlow": tf.__version__,
            "version of another package": f"{sys.version} {compat.gast_version()}",
        }
        stored = runtime.store.get(_KIND, digest(path), self._parts)
        self.conversions: dict[str, Any] = dict(stored.value) if stored else {}

    def is_current(self) -> bool:
        return self._stamp == _stamp(self._path)

    def add(self, key: str, conversion: Any) -> None:
        if self.is_current():
            self.conversions[key], self._has_news = conversion, True

    def save(self) -> None:
        if self._has_news:
            newest = dict(list(self.conversions.items())[-_MOST_FUNCTIONS_OF_A_FILE:])
            runtime.store.put(_KIND, digest(self._path), Entry(self._parts, newest))


_files: dict[str, _SourceFile] = {}
runtime.after_fork["conversions"] = _files.clear


@atexit.register
def _save_all() -> None:
    while _files:
        _files.popitem()[1].save()


def _file_of(function: Any) -> _SourceFile:
    path = function.__code__.co_filename
    if not ((found := _files.get(path)) and found.is_current()):
        found = _files[path] = _SourceFile(path)
    return found


def _key(function: Any, options: Any) -> str:
    code, innermost = function.__code__, getattr(inspect.unwrap(function), "__code__", None)
    place = code.co_firstlineno, code.co_code, code.co_varnames, code.co_freevars
    wrapped = innermost and (innermost.co_filename, innermost.co_firstlineno)
    *flags, features = options.as_tuple()
    # AutoGraph's own names must differ from all that the function can see.
    names = function.__name__, function.__module__, sorted(compat.namespace_of(function))
    return digest(repr((place, wrapped, names, flags, sorted(map(str, features)))))


def _has_directives(function: Any) -> bool:
    directives = [getattr(compat.autograph_directives, name) for name in _DIRECTIVES]
    is_given = any(x is y for x in compat.namespace_of(function).values() for y in directives)
    return is_given or not set(_DIRECTIVES).isdisjoint(function.__code__.co_names)


def _remembering(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def transform_function(self: Any, function: Any, context: Any) -> Any:
        converted, options, file = compat.conversions_of(self), context.options, None
        if not converted.has(function, options) and runtime.is_on:
            # A function with no file, or an entry that makes no sense, is converted as usual.
            with contained():
                if not (compat.autograph_logs(1) or _has_directives(function)):
                    key, file = _key(function, options), _file_of(function)
                    if stored := file.conversions.get(key):
                        converted[function][options] = compat.factory_from(self, function, *stored)
                        file = None
        result = original(self, function, context)
        if file:
            with contained():
                file.add(key, compat.factory_as_data(converted[function][options]))
        return result

    return transform_function


def patches(config: Config) -> list[Patch]:
    if not runtime.store.may_hold_code():
        return []
    compat.require("namespace_of", "autograph_directives", "autograph_logs", "conversions_of")
    return [Patch(compat.Transpiler, "transform_function", _remembering)]
