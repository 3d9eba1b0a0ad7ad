"""What the user has excluded. It runs as under `python`, and so does all that it calls.

An object is known where it is called, and a function by its frame on the stack. A graph is known by
the frames that made its ops, or by a mark that an object left as the graph was traced.
"""

import inspect
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeVar

from ..compat import core
from ..events import log, subject_of
from ..process.ownership import frames, is_library, package_of
from ..state import here

Result = TypeVar("Result")
WHY = "it is excluded, or calls something that is"
_MARK = "zentf_is_excluded"
_PLACE = re.compile(r"(.+):(\d+)")


def _is_tf_function(value: Any) -> bool:
    is_tensorflows = type(value).__module__.startswith("tensorflow.")
    return is_tensorflows and isinstance(value, (core.Function, core.ConcreteFunction))


class Exclusions:
    """`any` is false in most runs, and is all that a hot path need read."""

    def __init__(self) -> None:
        self.any, self.version = False, 0
        self._names, self._unmatched = set[str](), set[str]()
        self._places: dict[int, list[tuple[str, str]]] = {}
        self._codes, self._classes = set[CodeType](), tuple[type, ...]()
        self._objects = weakref.WeakValueDictionary[int, Any]()
        self._functions = weakref.WeakSet[Any]()

    def add_names(self, names: Iterable[str]) -> None:
        for name in names:
            if place := _PLACE.fullmatch(name):
                ending = os.sep + os.path.normpath(place[1]).lstrip(os.sep)
                self._places.setdefault(int(place[2]), []).append((ending, name))
            self._names.add(name)
            self._unmatched.add(name)
            self.any, self.version = True, self.version + 1

    def forget_names(self) -> None:
        self._names, self._places, self._unmatched = set(), {}, set()

    def add(self, value: Any) -> None:
        self.any, self.version = True, self.version + 1
        value = getattr(value, "__func__", value)
        if type(value) is FunctionType:
            if not is_library(package_of(value.__code__.co_filename)):
                self._codes.add(value.__code__)
            parts = [vars(value).get("__wrapped__")]
        elif isinstance(value, type):
            self._classes += (value,)
            parts = [x for x in vars(value).values() if inspect.isroutine(x) or _is_tf_function(x)]
        elif _is_tf_function(value):
            self._functions.add(value)
            parts = [getattr(value, "python_function", None)]
        elif hasattr(value, "__dict__"):
            self._objects[id(value)] = value
            own = *vars(value).values(), *vars(value).get("signatures", {}).values()
            parts = [*filter(_is_tf_function, own), inspect.getattr_static(value, "__call__", None)]
        else:
            step = "give it a function, a model or a dataset"
            return log.add("failed", "exclude", f"cannot take a {type(value).__name__}; {step}")
        for part in (x for x in parts if x is not None and hasattr(x, "__dict__")):
            self.add(part)

    def unmatched(self) -> list[str]:
        return sorted(self._unmatched)

    def _has_name(self, *names: Any) -> bool:
        found = self._names.intersection(each for each in names if type(each) is str)
        self._unmatched -= found
        return bool(found)

    def _has_place(self, file: str, line: int) -> bool:
        places = self._places.get(line, ())
        return self._has_name(*(name for x, name in places if (os.sep + file).endswith(x)))

    def has(self, owner: Any, *names: Any) -> bool:
        is_known = id(owner) in self._objects or isinstance(owner, self._classes)
        return self._has_name(*names) or is_known

    def covers(self, owner: Any = None, *names: Any) -> bool:
        """Whether a call that is about to be made is excluded, or is inside one that is."""
        is_covered = self.has(owner, *names) or here.is_excluded
        for frame in frames():
            if not is_library(package_of((code := frame.f_code).co_filename)):
                own = getattr(code, "co_qualname", "").rpartition("<locals>.")[2]
                is_named = self._has_name(code.co_name, own)
                is_placed = self._has_place(code.co_filename, frame.f_lineno)
                is_covered |= is_named or is_placed or code in self._codes
        return is_covered

    def _made_an_op(self, graph: Any) -> bool:
        stacks = (op.traceback or () for op in graph.get_operations())
        places = {(x.filename, x.lineno, x.name) for stack in stacks for x in stack}
        for file, line, function in (x for x in places if not is_library(package_of(x[0]))):
            codes = (code for code in self._codes if code.co_filename == file)
            names = (name for name in self._names if name.rpartition(".")[2] == function)
            is_in_code = any(line == at for code in codes for _, _, at in code.co_lines())
            if self._has_name(*names) or self._has_place(file, line) or is_in_code:
                return True
        return False

    def covers_graph(self, last: Any) -> bool:
        """Or any graph that it calls, or whose gradient it is."""
        traces = {id(x.graph) for each in self._functions for x in core.traces_of(each)}
        return any(
            id(graph) in traces
            or hasattr(graph, _MARK)
            or self._has_name(subject_of(graph.name), graph.name)
            or self._made_an_op(graph)
            for graph in _graphs_behind(last)
        )


def _graphs_behind(last: Any) -> Iterator[Any]:
    pending, seen = [last], {id(last)}
    for graph in pending:
        yield graph
        called = (each.graph for each in core.functions_of(graph).values())
        captured = (x.graph for x in graph.external_captures if type(x) is not core.EagerTensor)
        for other in (*called, *captured):
            if isinstance(other, core.FuncGraph) and id(other) not in seen:
                pending.append(other)
                seen.add(id(other))


def run_excluded(call: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    if isinstance(graph := core.default_graph(), core.FuncGraph):
        setattr(graph, _MARK, True)
    before = here.plain, here.is_excluded
    try:
        here.plain = here.is_excluded = True
        return call(*args, **kwargs)
    finally:
        here.plain, here.is_excluded = before


exclusions = Exclusions()
