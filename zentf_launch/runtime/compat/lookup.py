"""Looks up a private name at its first use, so that one which a release lacks stops nothing else.

The modules beside this one declare each name without a value, so that mypy knows it. One string in
its annotation is a path to import. Two give a function that reads an attribute: they are a class
of the same module, and the attribute that its objects have.
"""

import inspect
import operator
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any


def _has_attribute(kind: type, name: str) -> bool:
    """Whether a class or its methods name it. Making an object to ask would start TensorFlow."""
    methods = (each for base in kind.__mro__ for each in vars(base).values())
    codes = (each.__code__ for each in methods if inspect.isfunction(each))
    return hasattr(kind, name) or any(name in code.co_names for code in codes)


def _look_up(namespace: dict[str, Any], name: str) -> Any:
    if name in namespace:
        return namespace[name]
    declared = {} if name[0] == "_" else sys.modules[namespace["__name__"]].__annotations__
    match getattr(declared.get(name), "__metadata__", None):
        case [path]:
            return namespace.setdefault(name, pkgutil.resolve_name(path))
        case [kind, attribute] if _has_attribute(_look_up(namespace, kind), attribute):
            return namespace.setdefault(name, operator.attrgetter(attribute))
    raise AttributeError(f"this release has nothing for {name}")


def lazy_names(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Gives a module a `__getattr__` that mypy cannot see, and returns it."""
    namespace["__getattr__"] = find = partial(_look_up, namespace)
    return find


def require(*names: Any) -> None:
    """A hook passes the names that it will need. Passing them raises now if one is missing."""
