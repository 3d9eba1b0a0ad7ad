"""The libraries that a trace trusts, each described by one adapter.

Their code is not instrumented. The recorder sees which attributes they read, and an adapter tells
it the rest: what the user's code may call, and where the library keeps its global state.
"""

import functools
import sys
from collections.abc import Iterable
from typing import Any

from ...compat import keras_parts
from ...process.ownership import KERAS, is_library, package_of_module
from . import keras2, keras3, numpy, probability, sonnet, standard, tensorflow, transformers
from .contract import Adapter

_OTHERS = {
    "python": standard.ADAPTER,
    "numpy": numpy.ADAPTER,
    "tensorflow": tensorflow.ADAPTER,
    "transformers": transformers.ADAPTER,
    "sonnet": sonnet.ADAPTER,
    "tensorflow_probability": probability.ADAPTER,
}


@functools.cache
def adapter_of(package: str | None) -> Adapter:
    """An empty one for a package of which nothing is known. The standard library is "python"."""
    if package in KERAS:
        return (keras2 if keras_parts.is_legacy(sys.modules[package]) else keras3).adapter(package)  # type: ignore[no-any-return]
    return _OTHERS.get(package or "", Adapter())


def loaded() -> list[Adapter]:
    packages = (each for each in (*_OTHERS, *sorted(KERAS)) if each in sys.modules)
    return [adapter_of("python"), *map(adapter_of, packages)]


def _is_listed(module: str, name: str, listed: Iterable[str]) -> bool:
    parts = f"{module}.{name}".split(".")
    return not {".".join(parts[:end]) for end in range(1, len(parts) + 1)}.isdisjoint(listed)


@functools.lru_cache(maxsize=4096)
def is_entry_point(module: str, name: str) -> bool:
    """`name` is a qualified name in that module."""
    return _is_listed(module, name, adapter_of(package_of_module(module)).entry_points)


def is_plain_class(kind: type) -> bool:
    listed = adapter_of(package_of_module(kind.__module__)).plain_classes
    return _is_listed(kind.__module__, kind.__qualname__, listed)


def is_tracking_class(kind: type) -> bool:
    listed = adapter_of(package_of_module(kind.__module__)).tracking_classes
    return _is_listed(kind.__module__, kind.__qualname__, listed)


def is_value_type(kind: type) -> bool:
    return any(issubclass(kind, each.value_types) for each in loaded())


def is_function_type(kind: type) -> bool:
    return any(kind in each.function_types for each in loaded())


def is_librarys_module(name: Any) -> bool:
    return type(name) is str and is_library(package_of_module(name))
