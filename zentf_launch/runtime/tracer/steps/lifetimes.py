"""Finds out whether the runtime is all that keeps one of the program's objects alive.

A step's guards refer to its model, and the step outlives that model. So this does, for what a step
holds, what Python's collector does for the whole heap: it counts the references that come from
inside, and whatever has no others is the program's no more.
"""

import collections
import gc
import sys
import types
from collections.abc import Collection
from typing import Any

from ...compat import core

# An object that is not looked into counts as alive, and so does all that it refers to.
_MOST_OBJECTS = 200_000


def _is_shared(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        name = value.get("__name__") if "__builtins__" in value else None
        return type(name) is str and getattr(sys.modules.get(name), "__dict__", None) is value
    shared = type, types.ModuleType, types.FrameType, core.FuncGraph, core.AtomicFunction
    return issubclass(kind, shared) or not gc.is_tracked(value)


def _walk(holder: Any) -> tuple[dict[int, Any], dict[int, list[int]]]:
    """The objects that it leads to by their ids, and for each the ids that it refers to."""
    objects, edges, pending = {id(holder): holder}, dict[int, list[int]](), [id(holder)]
    for at in pending:
        inner = {id(x): x for x in gc.get_referents(objects[at]) if not _is_shared(x)}
        edges[at] = [id(x) for x in gc.get_referents(objects[at]) if id(x) in inner]
        if len(objects) < _MOST_OBJECTS:
            pending += inner.keys() - objects.keys()
            objects |= inner
    return objects, edges


def alone_holds_any(holder: Any, ids: Collection[int]) -> bool:
    """Whether one of the objects with these ids can be reached only through `holder`."""
    objects, edges = _walk(holder)
    inside = collections.Counter(each for found in edges.values() for each in found)
    # The dictionary has one reference to each, and the question itself another.
    alive = [at for at in objects if sys.getrefcount(objects[at]) - 2 > inside[at]]
    seen = {id(holder), *alive}
    for at in (each for each in alive if each != id(holder)):
        new = set(edges.get(at, ())) - seen
        seen |= new
        alive += new
    return any(each in objects and each not in seen for each in ids)
