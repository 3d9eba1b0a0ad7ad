"""Finds out whether a trace for open sizes is the trace that every size would have given.

Python can only go another way for an open size if it looks at one. So every look is noted, and the
trace is proven if only code that is known to treat open and known sizes alike has looked.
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

from ...patching import Patch, registry
from ..ownership import MODELLING, is_library, package_of_code

# They answer with a tensor for an open size, which computes like a number but is not one by type.
_ASK_AT_RUN_TIME = frozenset({"shape", "shape_list"})
_TESTS_OF_TYPE = frozenset({"isinstance", "is_tensor", "type", "get_static_value"})
# They only pass a shape on.
_PASS_ON = frozenset({"int_shape", "standardize_shape", "error_handler", "ndim"})
# Functions of Keras that look at sizes but compute the same whatever they find, by file and name.
# Some only reject what their op would reject too. The generator of programs tests each.
_INDIFFERENT = frozenset(
    """input_spec.py:assert_input_compatibility input_spec.py:_check_input_spec
    input_spec.py:__init__ layer.py:get_shapes_dict functional.py:shape_with_no_batch_size
    functional.py:input_shape numpy.py:add numpy.py:squeeze numpy.py:is_valid_for_custom_ops
    rnn.py:call rnn.py:rnn rnn.py:inner_loop rnn.py:_expand_mask base_rnn.py:call lstm.py:call
    lstm.py:standard_lstm gru.py:call gru.py:standard_gru backend.py:rnn backend.py:set_shape
    backend.py:_expand_mask base_conv.py:compute_output_shape dense.py:call
    layer_normalization.py:call batch_normalization.py:call loss.py:reduce_values
    compile_utils.py:is_binary_or_sparse_categorical""".split()
)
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


def _doubtful_reader(frame: FrameType | None) -> str | None:
    """`frame` has just been told of an open size."""
    if frame and package_of_code(frame.f_code, frame.f_globals) in ("tensorflow", "zentf_launch"):
        return None
    got_tensor = False
    while frame:
        package, name = package_of_code(frame.f_code, frame.f_globals), frame.f_code.co_name
        if package in MODELLING and name in _ASK_AT_RUN_TIME:
            got_tensor = True
        elif (package in MODELLING and name not in _PASS_ON) or not is_library(package):
            if got_tensor and _TESTS_OF_TYPE.isdisjoint(frame.f_code.co_names):
                return None
            reader = _name_of(frame)
            is_known = package in ("keras", "tf_keras") and os.path.basename(reader) in _INDIFFERENT
            return None if is_known else reader
        frame = frame.f_back
    return None


@contextlib.contextmanager
def readers_noted() -> Iterator[set[str]]:
    """Gives the functions that may have gone another way for a known size, in this thread."""
    readers, thread = set[str](), threading.get_ident()

    def noting(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(shape: Any, *args: Any) -> Any:
            result = original(shape, *args)
            is_open = result is None if name == "__getitem__" else not is_known(shape)
            if is_open and threading.get_ident() == thread:
                readers.update(filter(None, [_doubtful_reader(sys._getframe(1))]))
            return result

        return method

    is_known = tf.TensorShape.is_fully_defined
    patches = [Patch(tf.TensorShape, name, functools.partial(noting, name)) for name in _METHODS]
    patches.append(Patch(tf.TensorShape, "dims", lambda own: property(noting("dims", own.fget))))
    with registry.during("open sizes", patches):
        yield readers
