"""Keeps what AutoGraph makes of installed packages' functions in the store, like bytecode.

One optimizer's code takes it over a second, in every run. The result depends on the function's
code, its source file, the names around it and the options, which together are its key. A
conversion is a copy of the source, so none is kept of the user's own files.
"""

import atexit
import functools
import inspect
import linecache
import os
import sys
import tokenize
from collections.abc import Callable
from types import CodeType
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ...shared.store import OF_A_PACKAGE, Stored, digest
from ..compat import autograph
from ..compat.lookup import require
from ..config import Config
from ..process.interrupts import contained
from ..process.ownership import package_of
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
        self._subject = OF_A_PACKAGE + digest(path)
        with tokenize.open(path) as file:
            self._lines = file.readlines()
        self._parts = {
            "source": digest("".join(self._lines)),
            "version of TensorFlow": tf.__version__,
            "version of another package": f"{sys.version} {autograph.gast_version()}",
        }
        stored = runtime.store.get(_KIND, self._subject, self._parts)
        self.conversions: dict[str, Any] = dict(stored.value) if stored else {}

    def is_current(self) -> bool:
        return self._stamp == _stamp(self._path)

    def is_what_python_has_read(self) -> bool:
        """AutoGraph reads from Python's cache of lines, which may hold an older text."""
        return self.is_current() and linecache.getlines(self._path) == self._lines

    def add(self, key: str, conversion: Any) -> None:
        if self.is_what_python_has_read():
            self.conversions[key], self._has_news = conversion, True

    def save(self) -> None:
        if self._has_news:
            newest = dict(list(self.conversions.items())[-_MOST_FUNCTIONS_OF_A_FILE:])
            runtime.store.put(_KIND, self._subject, Stored(self._parts, newest))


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


def _essence(constant: Any) -> Any:
    """Describes a constant of running code, as text that is the same in every process."""
    if isinstance(constant, CodeType):
        names = constant.co_names, constant.co_varnames, constant.co_freevars
        return constant.co_firstlineno, constant.co_code, names, _essence(constant.co_consts)
    if isinstance(constant, frozenset):
        return sorted(map(repr, constant))
    return list(map(_essence, constant)) if isinstance(constant, tuple) else constant


def _key(function: Any, options: Any) -> str:
    code, innermost = function.__code__, getattr(inspect.unwrap(function), "__code__", None)
    wrapped = innermost and (innermost.co_filename, innermost.co_firstlineno)
    *flags, features = options.as_tuple()
    # AutoGraph's own names must differ from all that the function can see.
    names = function.__name__, function.__module__, sorted(autograph.namespace_of(function))
    return digest(repr((_essence(code), wrapped, names, flags, sorted(map(str, features)))))


def _is_installed(function: Any) -> bool:
    """AutoGraph reads the source of the function that a decorator has wrapped."""
    files = (each.__code__.co_filename for each in (function, inspect.unwrap(function)))
    return all(map(package_of, files))


def _has_directives(function: Any) -> bool:
    directives = [getattr(autograph.autograph_directives, name) for name in _DIRECTIVES]
    is_given = any(x is y for x in autograph.namespace_of(function).values() for y in directives)
    return is_given or not set(_DIRECTIVES).isdisjoint(function.__code__.co_names)


def _remembering(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def transform_function(self: Any, function: Any, context: Any) -> Any:
        converted, options, file = autograph.conversions_of(self), context.options, None
        if not converted.has(function, options) and runtime.is_on:
            # A function with no file, or an entry that makes no sense, is converted as usual.
            with contained():
                is_usual = not (autograph.autograph_logs(1) or _has_directives(function))
                if is_usual and _is_installed(function):
                    key, file = _key(function, options), _file_of(function)
                    if (stored := file.conversions.get(key)) and file.is_what_python_has_read():
                        converted[function][options] = autograph.factory_from(
                            self, function, *stored
                        )
                        file = None
        result = original(self, function, context)
        if file:
            with contained():
                file.add(key, autograph.factory_as_data(converted[function][options]))
        return result

    return transform_function


def patches(config: Config) -> list[Patch]:
    if not runtime.store.may_hold_code():
        return []
    require(autograph.namespace_of, autograph.autograph_directives, autograph.autograph_logs)
    require(autograph.conversions_of)
    return [Patch(autograph.Transpiler, "transform_function", _remembering)]
