"""Runs a compiled OpenVINO model on TensorFlow's tensors."""

from collections import deque
from collections.abc import Sequence
from threading import get_ident
from typing import Any

import numpy as np

from ...compat import core
from ...compat.tensors import tensor_of
from ...process.interrupts import raise_if_interrupt
from ...state import runtime
from ..partial import note_declined
from . import library
from .lowering import Model
from .ops import BOUNDED, LARGEST_FLOAT, LARGEST_INTEGER

# Below this size, Python's own minimum is quicker than NumPy's.
_FEW = 48
# Above this size, BLAS would wake threads of its own.
_SHORT = 8192


def is_narrow(array: Any) -> bool:
    if array.size <= _FEW:
        values = array.ravel().tolist() or [0]
        return bool(min(values) > -LARGEST_INTEGER and max(values) < LARGEST_INTEGER)
    return bool(array.min() > -LARGEST_INTEGER and array.max() < LARGEST_INTEGER)


def _is_bounded(array: Any) -> bool:
    if array.size <= _SHORT:
        return bool(float(np.vdot(array, array)) < LARGEST_FLOAT**2)
    return bool(array.min() > -LARGEST_FLOAT and array.max() < LARGEST_FLOAT)


class _Request:
    """One call at a time. Inputs are copied in, as OpenVINO may write to arrays that it shares."""

    def __init__(self, compiled: Any) -> None:
        self.request = compiled.create_infer_request()
        self.inputs = [self.request.get_input_tensor(at) for at in range(len(compiled.inputs))]
        self.arrays = [tensor.data for tensor in self.inputs]


class Compiled:
    """A compiled model, with one request for each thread that is calling it."""

    def __init__(self, name: str, model: Model, settings: dict[str, Any]) -> None:
        self._name, self._takes, self._failures = name, model.takes, model.failures
        self._weights, self._streams = model.weights, int(settings["NUM_STREAMS"])
        self._recent_threads = deque[int](maxlen=4 * self._streams)
        runtime.build_thread.stop_if_ending()
        self.compiled = library.core().compile_model(model.model, "CPU", settings)
        self._idle = [_Request(self.compiled)]
        library.keep_from_child(self)

    def abandon(self) -> list[Any]:
        """In a forked child, which never runs it."""
        for weight in self._weights:
            vars(weight.base).clear()
        return [self.compiled, *(each.request for each in self._idle)]

    def _has_more_threads_than_streams(self) -> bool:
        """`infer` spares a change of thread, but ties its caller to one stream, busy or not."""
        self._recent_threads.append(get_ident())
        return len(set(self._recent_threads)) > self._streams

    def _run(self, own: _Request, args: Sequence[Any]) -> list[Any] | str:
        """The results, or why TensorFlow must run the call."""
        for at, position in enumerate(self._takes):
            value = core.array_of(args[position])
            kind = value.dtype.kind
            if value.shape != own.arrays[at].shape:
                own.inputs[at].shape = library.module().Shape(value.shape)
                own.arrays[at] = own.inputs[at].data
            if not value.size:
                return "a tensor is empty"
            if kind == "i" and not is_narrow(value):
                return "an integer is too wide for OpenVINO"
            if kind == "f" and not _is_bounded(value):
                return BOUNDED.failure
            own.arrays[at][...] = value
        # The results are views of memory that the next call overwrites.
        if self._streams > 1 and self._has_more_threads_than_streams():
            own.request.start_async({}, None)
            own.request.wait()
            arrays = [tensor.data for tensor in own.request.output_tensors]
        else:
            arrays = list(own.request.infer({}, True, False).values())
        if self._failures and not all((passed := arrays.pop()).tolist()):
            return self._failures[int(passed.argmin())]
        return list(map(tensor_of, arrays))

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        if library.forked:
            return None
        try:
            own = self._idle.pop()
        except IndexError:
            own = _Request(self.compiled)
        try:
            outputs = self._run(own, args)
        except RuntimeError as error:
            raise_if_interrupt(error)
            # Such as shapes that do not fit, for which TensorFlow has its own error.
            outputs = "OpenVINO failed"
        else:
            self._idle.append(own)
        if isinstance(outputs, str):
            note_declined(self._name, outputs)
            return None
        return outputs
