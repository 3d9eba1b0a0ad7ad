"""The one definition of whose code a file holds: a known library's, or the user's.

It goes by where the file is installed. A module's name proves nothing, as anyone may write tree.py.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

_OWN_FOLDER = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](google[/\\]\w+|\w+)")
_CONVERTED = "__autograph_generated_"
# A model that runs nothing else only computes. The packages of `MODELLING` define layers.
KERAS = frozenset({"keras", "tf_keras"})
MODELLING = KERAS | {"transformers", "sonnet", "tensorflow_probability"}
_LIBRARIES = MODELLING | frozenset(
    """tensorflow numpy optree tree ml_dtypes wrapt six absl google/protobuf packaging
    typing_extensions opt_einsum decorator python zentf_launch""".split()
)


@lru_cache(maxsize=4096)
def package_of(file: str) -> str | None:
    """The installed package that holds a file. The standard library is "python"."""
    if file.startswith(_OWN_FOLDER + os.sep):
        return None if file.startswith(os.path.join(_OWN_FOLDER, "models")) else "zentf_launch"
    if found := _INSTALLED.match(file):
        return found[1].replace("\\", "/")
    if file.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen")):
        return "python"
    # These packages go by their names alone, since they may be run from a checkout.
    for name in ("tensorflow", "keras", "tf_keras", "numpy"):
        if any(file.startswith(f"{x}{os.sep}") for x in _folders_of(name)):
            return name
    return None


def _folders_of(package: str) -> list[str]:
    return list(getattr(sys.modules.get(package), "__path__", ()))[:1]


def package_of_code(code: CodeType, namespace: dict[str, Any]) -> str | None:
    """Code that was made by `exec` belongs to the module that it runs in."""
    if str(namespace.get("__name__")).startswith("namedtuple_") and "__file__" not in namespace:
        return "python"
    file = code.co_filename
    is_generated = file.startswith("<") and not file.startswith("<frozen")
    # A Lambda that is loaded from a file runs in one of Keras's modules, but is still the user's.
    if _CONVERTED in file or (is_generated and code.co_name.startswith("__")):
        file = namespace.get("__file__") or file
    # AutoGraph's own module for a conversion only defines functions.
    if _CONVERTED in file and code.co_name in ("<module>", "outer_factory"):
        return "tensorflow"
    return package_of(file)


def package_of_module(name: Any) -> str | None:
    if name in sys.builtin_module_names:
        return "python"
    file = vars(sys.modules[name]).get("__file__") if sys.modules.get(name) else None
    return package_of(file) if isinstance(file, str) else None


def package_of_value(value: Any) -> str | None:
    """Of a function, a method, a class, or any other object's class."""
    while isinstance(value, MethodType):
        value = value.__func__
    if isinstance(value, FunctionType):
        return package_of_code(value.__code__, value.__globals__)
    return package_of_module((value if isinstance(value, type) else type(value)).__module__)


def is_library(package: str | None) -> bool:
    """Any other package counts as the user's code: nothing is known of what it does."""
    return package in _LIBRARIES


def frames_from(frame: FrameType | None, until: FrameType | None = None) -> Iterator[FrameType]:
    """Outwards, and without `until`."""
    while frame and frame is not until:
        yield frame
        frame = frame.f_back


def frames(until: FrameType | None = None) -> Iterator[FrameType]:
    """The caller's callers, outwards.

    A caller that held its own frame would be a cycle, and keep the locals of the whole stack alive.
    """
    return frames_from(sys._getframe(1).f_back, until)


def users_line(places: Iterable[tuple[str, int]]) -> str | None:
    """The first of these files and lines that the user can edit: one in no installed package."""
    for file, line in places:
        if package_of(file) is None and _CONVERTED not in file:
            return f"{file}:{line}"
    return None


class Line(NamedTuple):
    """A line of the user's, and the package that it calls, unless that is TensorFlow or Keras."""

    where: str
    package: str | None


def line_among(stack: Iterable[FrameType]) -> Line | None:
    """`stack` goes from the innermost frame outwards."""
    called = None
    for frame in stack:
        if where := users_line([(file := frame.f_code.co_filename, frame.f_lineno)]):
            return Line(where, called)
        if (package := package_of(file)) in MODELLING - KERAS or not is_library(package):
            called = package or called
    return None


def calling_line() -> Line | None:
    return line_among(frames())
