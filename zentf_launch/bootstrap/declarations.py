"""While TensorFlow is imported, works out each of its repeated declarations once.

Its ops name the same few types 18,000 times, and its decorators ask for each signature several
times. The results never change, so sharing them also leaves the collector less to walk.
"""

import contextlib
import inspect
import typing
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from ..shared.patching import Patch, registry

# Every module of ops has this name for the same module of types.
_OP_TYPES = "_atypes."
_USUAL_OPTIONS = {"skip_bound_arg", "globals", "locals", "eval_str"}


def _sharing_types(original: Callable[..., Any]) -> Callable[..., Any]:
    known: dict[str, Any] = {}

    def type_check(given: Any, *args: Any, **kwargs: Any) -> Any:
        if type(given) is not str or not given.startswith(_OP_TYPES) or kwargs or len(args) > 1:
            return original(given, *args, **kwargs)
        return known.get(given) or known.setdefault(given, original(given, *args))

    return type_check


def _sharing_signatures(original: Callable[..., Any]) -> Callable[..., Any]:
    known: dict[Any, tuple[Any, Any]] = {}

    def signature(kind: type, function: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(function) is FunctionType and not function.__kwdefaults__
        is_usual = not (args or kwargs.get("eval_str")) and kwargs.keys() <= _USUAL_OPTIONS
        if not (is_plain and is_usual) or "__text_signature__" in vars(function):
            return original(kind, function, *args, **kwargs)
        code, annotations = function.__code__, function.__annotations__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 2]
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        # The entry holds the values, so that no other object can take their ids.
        values = (*annotations.values(), *(function.__defaults__ or ()))
        key = kind, names, counts, tuple(annotations), tuple(map(id, values))
        if key not in known:
            known[key] = original(kind, function, **kwargs), values
        return known[key][0]

    return signature


@contextlib.contextmanager
def shared() -> Iterator[None]:
    patches = [
        Patch(typing, "_type_check", _sharing_types),
        Patch(inspect, "_signature_from_function", _sharing_signatures),
    ]
    is_nested = any(each.hook == __name__ for each in registry.applied)
    fitting = (each for each in patches if hasattr(each.owner, each.name))
    with contextlib.nullcontext() if is_nested else registry.during(__name__, fitting):
        yield
