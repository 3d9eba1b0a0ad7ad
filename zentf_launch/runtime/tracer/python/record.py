"""All that the recorder found out about one call, run eagerly or traced."""

from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import tensorflow as tf

from ...compat import core
from ..refusals import Unmodelled
from .effects import Effects
from .guards import Guards
from .host_values import HostValue
from .sources import Source
from .values import SCALARS

# The id of some instrumented code, and the offset of an instruction in it.
Site = tuple[int, int]
_TENSOR, _ARRAY, _LATE, _OTHER = ("tensor",), ("array",), ("late",), ("other",)
_NUMBERS = (bool, int, float)
# A variable whose value is kept for a comparison is copied at its next write.
_LARGEST_COMPARED = 1 << 20


def place_of(code: CodeType, line: int | None = None) -> str:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return f"{name}, {code.co_filename}:{line or code.co_firstlineno}"


def values_of(variables: Iterable[Any], most_elements: float = _LARGEST_COMPARED) -> dict[int, Any]:
    """What these variables hold now, by the id of each handle. Larger ones are left out."""
    small = (x for x in variables if (x.shape.num_elements() or 0) <= most_elements)
    with core.record.stop_recording():
        read = tf.raw_ops.ReadVariableOp
        return {id(x.handle): read(resource=x.handle, dtype=x.dtype) for x in small}


def _summary(value: Any) -> tuple[Any, ...]:
    """What Python can learn from a result without running an op."""
    if type(value) is HostValue:
        return _LATE if value.is_late else _summary(value.example)
    if (kind := type(value)) in SCALARS or issubclass(kind, np.generic):
        return kind, repr(value)
    if issubclass(kind, tf.Tensor | tf.Variable):
        return _TENSOR
    return _ARRAY if kind is np.ndarray else _OTHER


class Steps:
    """What each step of the user's code gave: every attribute, item, call, operator and branch.

    The order is not kept, as a loop in a graph runs its Python once for any number of turns.
    """

    def __init__(self) -> None:
        self._results: dict[Site, set[tuple[Any, ...]]] = {}
        self._places: dict[Site, tuple[CodeType, int]] = {}

    def add(self, frame: FrameType, value: Any) -> None:
        if (site := (id(frame.f_code), frame.f_lasti)) not in self._results:
            self._results[site], self._places[site] = set(), (frame.f_code, frame.f_lineno)
        self._results[site].add(_summary(value))

    def divergence(self, traced: "Steps") -> Unmodelled | None:
        """The first step at which tracing went another way than this eager call."""
        for site, place in (traced._places | self._places).items():
            eager, found = self._results.get(site, set()), traced._results.get(site, set())
            if _TENSOR in found and eager:
                # A size that is left open is a tensor, and so is whatever is computed from it.
                eager = {x if x in found or x[0] not in _NUMBERS else _TENSOR for x in eager}
            # What comes out of the graph is compared when the trace is verified.
            if eager != found and not (eager and _LATE in found):
                return Unmodelled("divergence", "it goes another way when traced", place_of(*place))
        return None


class Reached:
    """What a call reached from outside itself. Its trace starts from that, and adds to it."""

    def __init__(self) -> None:
        self.guards = Guards()
        # By id. Each value is kept, so that no other takes its id.
        self.values: dict[int, tuple[Source, Any]] = {}
        # What a recording must watch and instrument: classes, and the user's functions.
        self.classes: set[type] = set()
        self.functions: set[FunctionType] = set()
        # The ids of code that the standard library wrote for the user's classes.
        self.generated: set[int] = set()
        # The reads of attributes that are guarded in full, each as its holder's id and a name.
        self.settled: set[tuple[int, str]] = set()
        # What a class has under a name, where a read takes that or the object's own attribute.
        self.ordinary: dict[tuple[type, str], Any] = {}


class Record:
    """The outcome of one recording."""

    def __init__(self, reached: Reached, effects: Effects | None) -> None:
        # Only a step has effects.
        self.effects = effects
        self.reached, self.guards, self.steps = reached, reached.guards, Steps()
        # The first thing that the call did and that is not modelled.
        self.refusal: Unmodelled | None = None
        # The variables that it reached, in an order that layers of one configuration share.
        self.variables: list[Any] = []
        # What the small ones held before an eager call, by the id of each handle.
        self.values_before: dict[int, Any] = {}
        # Whether any of the user's Python ran, and where that might catch an op's error.
        self.has_users_code = False
        self.handler: str | None = None
        # Whether it made a tape, and for each gradient that it took, the kinds of the results.
        self.has_tape = self.differentiates_a_loop = False
        self.gradients: list[tuple[str, ...]] = []
        # How many numbers a library drew from Python's stream and did not use.
        self.idle_draws = 0
