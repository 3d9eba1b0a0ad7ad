"""Makes a function's first call, in which XLA compiles it, without holding up a Ctrl-C.

A compile takes seconds and cannot be stopped. So it runs on a thread of TensorFlow's, which holds
no Python object, while the build thread polls. A normal exit waits for it.
"""

import ctypes
import time
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...compat import core
from ...graph.emit import Registered
from ...state import runtime

_SECONDS_BETWEEN_POLLS = 0.02


def _leave(function: Registered, executor: Any) -> None:
    """The process dies before the compiler could miss any of these, so none is ever freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core.handle_of(function.context)))
    core.forget_executor(executor)
    function.keep_registered()


def compile_by_calling(function: Registered, args: Sequence[Any]) -> None:
    """Raises the call's own error."""
    worker, context = runtime.build_thread, function.context
    if not worker.is_calling:
        function(args)
        return
    worker.stop_if_ending()
    is_done, executor = tf.Variable(False), core.new_executor(enable_async=True)

    def enqueue(step: Any, *given: Any, **named: Any) -> None:
        """Once an earlier step has failed, this raises its error."""
        usual, context.executor = context.executor, executor
        try:
            step(*given, **named)
        finally:
            context.executor = usual

    yes = tf.constant(True)
    try:
        enqueue(function, args)
        while not is_done.numpy():
            if worker.may_leave_a_compiler:
                _leave(function, executor)
                worker.stop_if_ending()
            enqueue(tf.raw_ops.AssignVariableOp, resource=is_done.handle, value=yes)
            time.sleep(_SECONDS_BETWEEN_POLLS)
    except tf.errors.OpError:
        executor.clear_error()
        raise
    worker.stop_if_ending()
