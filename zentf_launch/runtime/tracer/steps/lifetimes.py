"""Finds out whether the runtime is all that keeps one of the program's objects alive.

A step's guards refer to its model, and the step outlives that model. So this does, for what a step
holds, what Python's collector does for the whole heap: it counts the references that come from
inside, and whatever has no others is the program's no more.
"""

import collections
import gc
import sys
import types
from collections.abc import Collection, Iterable
from typing import Any

from ...compat import core

# An object that is not looked into counts as alive, and so does all that it refers to.
_MOST_OBJECTS = 100_000
_SHARED = type, types.ModuleType, types.FrameType, types.MappingProxyType


def _shared_ids(classes: Iterable[type]) -> set[int]:
    """The namespaces of modules and of these classes, through which all the heap is reached."""
    modules = (x for x in list(sys.modules.values()) if issubclass(type(x), types.ModuleType))
    namespaces = gc.get_referents(*modules, *classes)
    return {id(each) for each in namespaces if type(each) is dict}


def _walk(holder: Any, shared: set[int]) -> tuple[dict[int, Any], dict[int, list[int]]]:
    """The objects that it leads to by their ids, and for each the ids that it refers to."""
    objects, edges, pending = {id(holder): holder}, dict[int, list[int]](), [id(holder)]
    opaque = *_SHARED, core.FuncGraph, core.AtomicFunction, core.Context
    for at in pending:
        edges[at] = own = []
        for inner in filter(gc.is_tracked, gc.get_referents(objects[at])):
            if (key := id(inner)) in objects:
                own.append(key)
            elif not (key in shared or issubclass(type(inner), opaque)):
                own.append(key)
                objects[key] = inner
                pending.append(key)
        if len(objects) > _MOST_OBJECTS:
            break
    return objects, edges


def alone_holds_any(holder: Any, ids: Collection[int], classes: Iterable[type]) -> bool:
    """Whether one of the objects with these ids can be reached only through `holder`."""
    objects, edges = _walk(holder, _shared_ids(classes))
    inside = collections.Counter(each for found in edges.values() for each in found)
    # The dictionary has one reference to each, and the question itself another.
    alive = [at for at in objects if sys.getrefcount(objects[at]) - 2 > inside[at]]
    seen = {id(holder), *alive}
    for at in (each for each in alive if each != id(holder)):
        new = set(edges.get(at, ())) - seen
        seen |= new
        alive += new
    return any(each in objects and each not in seen for each in ids)
