"""Finds out whether a trace for open sizes is the trace that every size would have given.

Python can only go another way for an open size if it looks at one. So every look is noted, and the
trace serves all sizes if only code that is known to treat open and known sizes alike has looked. A
size that depends on values, as after `tf.boolean_mask`, is open even in a trace for exact sizes.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..process.ownership import MODELLING, is_library, package_of_code
from .libraries import adapter_of
from .python.record import place_of

# These functions return a tensor for an open size. Arithmetic on it is safe; `isinstance` is not.
_ASK_AT_RUN_TIME = frozenset({"shape", "shape_list"})
_TESTS_OF_TYPE = frozenset({"isinstance", "is_tensor", "type", "get_static_value"})
# These functions only pass a shape on to their caller.
_PASS_ON = frozenset({"int_shape", "standardize_shape", "error_handler", "ndim"})
_METHODS = (
    *("__getitem__", "__iter__", "__eq__", "as_list", "num_elements", "is_fully_defined"),
    "is_compatible_with",
)


def _name_of(frame: FrameType) -> str:
    """A comprehension or a lambda counts as the function around it."""
    while frame.f_code.co_name.startswith("<") and frame.f_back:
        file, frame = frame.f_code.co_filename, frame.f_back
        while frame.f_back and frame.f_code.co_filename != file:
            frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_code.co_name}"


class Readers:
    """The code that may have gone another way, had it known a size."""

    def __init__(self) -> None:
        # The user's lines in the order that they looked, and libraries' functions.
        self.users, self.libraries = list[str](), set[str]()

    def note(self, frame: FrameType | None) -> None:
        """`frame` has just been told of an open size."""
        own = ("tensorflow", "zentf_launch")
        if frame and package_of_code(frame.f_code, frame.f_globals) in own:
            return
        got_tensor = False
        while frame:
            package, name = package_of_code(frame.f_code, frame.f_globals), frame.f_code.co_name
            if package in MODELLING and name in _ASK_AT_RUN_TIME:
                got_tensor = True
            elif not is_library(package):
                # The recorder sees whether the user's code treats a tensor as it did the number.
                self.users += [] if got_tensor else [place_of(frame.f_code, frame.f_lineno)]
                return
            elif package in MODELLING and name not in _PASS_ON:
                is_safe = got_tensor and _TESTS_OF_TYPE.isdisjoint(frame.f_code.co_names)
                reader, indifferent = _name_of(frame), adapter_of(package).indifferent_to_sizes
                if not (is_safe or os.path.basename(reader) in indifferent):
                    self.libraries.add(reader)
                return
            frame = frame.f_back


@contextlib.contextmanager
def readers_noted() -> Iterator[Readers]:
    """In this thread."""
    readers, thread = Readers(), threading.get_ident()

    def noting(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(shape: Any, *args: Any) -> Any:
            result = original(shape, *args)
            is_open = result is None if name == "__getitem__" else not is_known(shape)
            if is_open and threading.get_ident() == thread:
                readers.note(sys._getframe(1))
            return result

        return method

    is_known = tf.TensorShape.is_fully_defined
    patches = [Patch(tf.TensorShape, name, functools.partial(noting, name)) for name in _METHODS]
    patches.append(Patch(tf.TensorShape, "dims", lambda own: property(noting("dims", own.fget))))
    with registry.during("open sizes", patches):
        yield readers
