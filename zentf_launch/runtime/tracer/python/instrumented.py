"""Gives the instrumented twin of a function's code, compiled from its source.

The source counts only if it compiles to the very code that is running, so a file that has been
edited since its import is never used.
"""

import __future__

import ast
import collections
import contextlib
import copy
import functools
import linecache
import operator
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from .syntax import PLACEHOLDER, Instrumenter

_FUTURE_FLAGS = __future__.annotations.compiler_flag
# The plain code of each instrumented one, by the id of the latter. The pair keeps that id in use.
_plain: dict[int, tuple[CodeType, CodeType]] = {}
# The same for each stub, which passes a function's calls to the runtime.
_stubs: dict[int, tuple[CodeType, CodeType]] = {}


def note_stub(stub: CodeType, code: CodeType) -> None:
    _stubs[id(stub)] = stub, code


def plain_code(code: CodeType) -> CodeType:
    """The program's own code, for which this may stand."""
    pair = _plain.get(id(code)) or _stubs.get(id(code))
    return pair[1] if pair else code


def own_code(function: FunctionType) -> CodeType:
    return plain_code(function.__code__)


def is_instrumented(code: CodeType) -> bool:
    return id(code) in _plain


def restore(function: FunctionType) -> None:
    """A function that instrumented code has made gets the code that it would have had."""
    if pair := _plain.get(id(function.__code__)):
        function.__code__ = pair[1]


class _Variable:
    """A name that is declared `global` or `nonlocal`. `reader` is a lambda that gives its value."""

    def __init__(self, reader: Any, name: str) -> None:
        self._reader, self._name, self._cells = reader, name, reader.__closure__

    @property
    def value(self) -> Any:
        with contextlib.suppress(TypeError, ValueError):
            return self._cells[0].cell_contents
        return self._reader()

    @value.setter
    def value(self, new: Any) -> None:
        if self._cells:
            self._cells[0].cell_contents = new
        else:
            self._reader.__globals__[self._name] = new


class Listener:
    """What instrumented code calls. This one only lets it run, as in a thread with no recorder."""

    def _unchanged(self, value: Any = None, name: Any = None) -> Any:
        return value

    name = attribute = store = used = iterated = tested = entered = _unchanged
    result = returned = updated = declared = tried = _unchanged

    def unmodelled(self, syntax: str) -> None:
        pass

    def variable(self, reader: Any, name: str) -> Any:
        return _Variable(reader, name)

    def made(self, value: Any) -> Any:
        if type(value) is FunctionType:
            restore(value)
        return value

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Calling what is not callable raises Python's usual error."""
        return functools.partial(callee, *args, **kwargs) if callable(callee) else callee

    def item(self, holder: Any, key: Any) -> Callable[[], Any]:
        return functools.partial(operator.getitem, holder, key)

    def contains(self, key: Any, holder: Any) -> Callable[[], Any]:
        return functools.partial(operator.contains, holder, key)

    def identical(self, left: Any, right: Any) -> Callable[[], Any]:
        return functools.partial(operator.is_, left, right)


class _Listening(threading.local):
    """The listener of each thread."""

    recorder = Listener()


listening = _Listening()


def _text_of(file: str) -> str:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv)]
    return "".join(linecache.getlines(file))


def _compiled(source: Any, file: str, flags: int) -> Any:
    # The program has had the compiler's warnings once already.
    filters, warnings.filters = warnings.filters, [("ignore", None, Warning, None, 0)]
    try:
        return compile(source, file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
    finally:
        warnings.filters = filters


def _nested(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _by_place(module: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found = collections.defaultdict(list)
    for code in _nested(module):
        found[code.co_name, code.co_firstlineno].append(code)
    return found


def _with_listener(code: CodeType) -> CodeType:
    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _with_listener(constant)
        # The collector cannot see into code, so a strong reference would outlast Python's exit.
        is_placeholder = type(constant) is str and constant == PLACEHOLDER
        return weakref.ref(listening) if is_placeholder else constant

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


class _File:
    """One source text, whose top-level statements are instrumented as they are needed."""

    def __init__(self, text: str, name: str, flags: int) -> None:
        self._name, self._flags = name, flags
        self._tree = _compiled(text, name, flags | ast.PyCF_ONLY_AST)
        self._whole = _by_place(_compiled(self._tree, name, flags))
        self._twins: dict[CodeType, CodeType] = {}
        self._done: set[int] = set()

    def _instrument(self, statement: ast.stmt) -> None:
        alone = ast.Module([statement], [])
        tree = ast.fix_missing_locations(Instrumenter().visit(copy.deepcopy(alone)))
        twins = _by_place(_with_listener(_compiled(tree, self._name, self._flags)))
        # A notebook compiles each statement alone, which can give other bytecode.
        for plain in (_by_place(_compiled(alone, self._name, self._flags)), self._whole):
            for place, own in twins.items():
                if len(plain.get(place, ())) == len(own):
                    for code, twin in zip(plain[place], own, strict=True):
                        self._twins[code], _plain[id(twin)] = twin, (twin, code)

    def twin_of(self, code: CodeType) -> CodeType | None:
        for at, statement in enumerate(self._tree.body):
            first = min(x.lineno for x in (statement, *getattr(statement, "decorator_list", ())))
            if first <= code.co_firstlineno <= statement.end_lineno and at not in self._done:
                self._done.add(at)
                self._instrument(statement)
        return self._twins.get(code)


_file = functools.lru_cache(maxsize=64)(_File)


def twin_of(code: CodeType) -> CodeType | None:
    """None if the code has no source, or is not what its source compiles to."""
    try:
        file = _file(_text_of(code.co_filename), code.co_filename, code.co_flags & _FUTURE_FLAGS)
        twin = file.twin_of(code)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return twin if twin and twin.co_freevars == code.co_freevars else None
