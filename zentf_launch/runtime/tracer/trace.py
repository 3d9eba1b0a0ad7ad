"""One trace of an eager call, which gives results of the same types, structure and attachments."""

import contextlib
import copy
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..assumptions.exclusions import WHY, exclusions
from ..assumptions.precision import Precision
from ..assumptions.sizes import Sizes, is_exact
from ..compat import core
from ..compat.tensors import tensor_of
from ..engines.contract import Refusal
from ..graph import eager_origin, effects
from ..process.ownership import is_library, package_of_value
from ..selection.verify import Snapshot, Wrong, compare_results, compare_updates
from ..state import exact_results, runtime
from .call import Call
from .failures import keep_failures
from .gradients import Differentiable, Undifferentiable
from .python.effects import Effects
from .python.record import Record
from .refusals import Refused, Unmodelled, Untraceable
from .results import Results, containers_in, numbers_in, outline_of, with_attached
from .size_branches import SizeBranches
from .stored_graphs import StoredGraph, entry_for
from .tracing import recorded_trace

# Any op can run out of memory, even among the writes.
_OUT_OF_MEMORY = tf.errors.RESOURCE_EXHAUSTED


def _as_tensors(arrays: Sequence[Any]) -> list[Any]:
    return [tensor_of(x) if type(x) is np.ndarray else x for x in arrays]


def _as_compared(number: Any) -> Any:
    """A Python float that came from a float32 tensor is no more exact than that."""
    array = np.asarray(number)
    return tensor_of(array.astype(np.float32) if type(number) is float else array)


def _error_of_results(found: Any, wanted: Any, precision: Precision) -> float:
    sides, forms = [], []
    for results in (found, wanted):
        (tensors, links), numbers = with_attached(results), numbers_in(results)
        sides.append([*tensors, *map(_as_compared, numbers)])
        forms.append((links, outline_of(results), *map(type, numbers)))
    if forms[0] != forms[1]:
        raise Wrong("it returns other types or masks")
    return compare_results(sides[0], sides[1], precision)


@contextlib.contextmanager
def _tapes_resumed() -> Iterator[None]:
    """Tapes are paused during a trace, and the call's own would be too."""
    core.resume_tapes()
    try:
        yield
    finally:
        core.pause_tapes()


class Trace:
    """`results` and `record` are those of `call`, run eagerly. None in `sizes` leaves one open."""

    # What a step does besides computing, while that is traced. A layer does nothing more.
    _effects: Effects | None = None
    _is_atomic = False
    # Its entry in the store, if it may have one.
    stored: StoredGraph | None = None

    def __init__(self, name: str, call: Call, results: Any, record: Record, sizes: Sizes) -> None:
        given = set(map(id, self._given_containers(call)))
        outside = record.reached.values.keys() | given
        of_library = self._effects is not None and is_library(package_of_value(call.owner))
        self._results = Results(results, call.tensors, outside, of_library=of_library)
        if record.has_tape and call.is_taped:
            raise Untraceable("it uses a tape while another is recording")
        if not self._effects:
            self.stored = entry_for(call, record, sizes, self._results.form)
        stored = self.stored

        def flat(*placeholders: Any) -> list[Any]:
            self._branches = SizeBranches(placeholders)
            if stored and (outputs := stored.replay(placeholders)):
                self._results.take_form_of(results, placeholders[0])
                return outputs
            tapes = _tapes_resumed() if record.has_tape else contextlib.nullcontext()
            with self._branches.following(call.tensors), tapes:
                return self._traced(call, placeholders)

        def as_eager_ops(outputs: list[Any]) -> None:
            graph = core.default_graph()
            if stored and not self._branches.taken:
                stored.note(graph, graph.inputs[: len(sizes)], outputs)
            self._failures = keep_failures(graph, outputs, is_atomic=self._is_atomic)
            if any(self._failures):
                eager_origin.ask_for_named_errors(graph)
            eager_origin.forbid_fusion(graph)

        flat.__name__ = eager_origin.MARK + re.sub(r"\W", "_", name, flags=re.ASCII)
        pairs = zip(sizes, call.tensors, strict=True)
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in pairs]
        function, traced, readers = recorded_trace(
            flat, specs, call.owner, record.reached, call.variables, as_eager_ops, self._effects
        )
        if exclusions.any and exclusions.covers_graph(function.graph):
            raise Untraceable(WHY)
        # Who looked at an open size. If anyone did, each new size is compared with an eager call.
        self.doubts = {
            *readers.libraries,
            *readers.users,
            *(stored.doubts if stored else ()),
            *["an `if`"] * bool(self._branches.taken),
            *["a loop's gradient"] * traced.differentiates_a_loop,
        }
        self.function = Differentiable(function)
        if op := effects.unrepeatable(effects.op_types([self.function.atomic])):
            raise Untraceable(f"{op} keeps state or a random stream")
        self.captures = list(core.captures_of(function))
        if not all(type(each) is core.EagerTensor for each in self.captures):
            raise Untraceable("it captures something other than tensors")
        inputs = enumerate(function.graph.inputs)
        self.written = [at for at, x in inputs if x.dtype == tf.resource and effects.access_to(x)]
        self.variables = list(function.graph.variables)
        dtypes = {id(each.handle): each.dtype for each in self.variables}
        early = set(map(id, self._failures.written_early))
        # The variables that may be written before an op fails, each as a place and a dtype.
        self._at_risk = [
            (at, dtypes[id(self.captures[at - len(specs)])])
            for at in self.written
            if id(function.graph.inputs[at]) in early
        ]
        # A graph's loop takes its gradients once, for any number of turns.
        if [*dict.fromkeys(record.gradients)] != [*dict.fromkeys(traced.gradients)]:
            raise Refusal("its gradients are of other kinds when it is traced")
        if runtime.config.trace_models != "all":
            self._vet(record, traced, readers.libraries if is_exact(sizes) else set())

    def _given_containers(self, call: Any) -> list[Any]:
        return containers_in((call.args, *call.kwargs.values()))

    def _traced(self, call: Any, placeholders: Sequence[Any]) -> list[Any]:
        return self._results.outputs_among(call.on(placeholders), placeholders)

    def _vet(self, eager: Record, traced: Record, readers_of_unknown_sizes: set[str]) -> None:
        if divergence := eager.steps.divergence(traced.steps):
            raise Refused(divergence, may_pass=False)
        if eager.handler and self._failures.final:
            # Any other call that fails is simply run again eagerly.
            what = "it may catch an op's error, after variables have been written"
            raise Refused(Unmodelled("syntax", what, eager.handler), may_pass=False)
        for reader in map(os.path.basename, sorted(readers_of_unknown_sizes)):
            what = f"{reader} looks at a size that depends on values"
            raise Refused(Unmodelled("size", what), may_pass=False)

    def written_handles(self, tensors: Sequence[Any]) -> set[int]:
        """The ids of the handles of the variables that it writes."""
        return {id(self.captures[at - len(tensors)]) for at in self.written}

    def for_variables(self, own: Sequence[Any], others: Sequence[Any]) -> "Trace | None":
        """The same graph on `others` in place of `own`, if it reads nothing but those."""
        twins = {id(a.handle): b for a, b in zip(own, others, strict=True)}
        handles = [*self.captures, *(each.handle for each in self.variables)]
        if not (self._results.are_tensors_alone and twins.keys() >= set(map(id, handles))):
            return None
        twin = copy.copy(self)
        twin.captures = [twins[id(each)].handle for each in self.captures]
        twin.variables = [twins[id(each.handle)] for each in self.variables]
        return twin

    def _arguments(self, tensors: Sequence[Any]) -> list[Any]:
        """Tapes, and `custom_gradient`, are told of the variables, as each eager read would."""
        for variable in self.variables:
            if variable.trainable:
                core.tell_tapes(variable)
                core.tell_watchers(variable)
        return _as_tensors(tensors) + self.captures

    def _prepared(self, call: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
        """The graph's arguments for a call, and what makes the call's results of its outputs."""
        return self._arguments(call.tensors), lambda x: self._results.packed(x, call.tensors)

    def has_changed_nothing(self, error: Exception) -> bool:
        """After a call that raised this."""
        if not self.written or isinstance(error, Undifferentiable):
            return True
        if not isinstance(error, tf.errors.OpError) or error.error_code == _OUT_OF_MEMORY:
            return False
        return not any(name in error.message for name in self._failures.final)

    def _run(self, args: list[Any]) -> list[Any]:
        if not self._at_risk:
            return self.function(args)
        with core.record.stop_recording():
            read = tf.raw_ops.ReadVariableOp
            before = [(args[at], read(resource=args[at], dtype=x)) for at, x in self._at_risk]
        try:
            return self.function(args)
        except tf.errors.OpError as error:
            for handle, value in before if self.has_changed_nothing(error) else ():
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)
            raise

    def __call__(self, call: Any) -> Any:
        """Raises `Undifferentiable` before anything has run."""
        return self._results.packed(self._run(self._arguments(call.tensors)), call.tensors)

    def undo(self, call: Any, before: Mapping[int, Any]) -> None:
        """Takes back an eager call, which found the values `before`, by each handle's id."""
        for handle in (self.captures[at - len(call.tensors)] for at in self.written):
            tf.raw_ops.AssignVariableOp(resource=handle, value=before[id(handle)])

    def _comparable(self, results: Any) -> Any:
        return results

    def error_against(
        self, call: Any, wanted: Any, before: Mapping[int, Any], precision: Precision
    ) -> float | None:
        """An eager call, which gave `wanted` and found the values `before`, by each handle's id.

        None if the trace writes a variable whose earlier value is not known. Raises `Wrong`.
        """
        if not self._branches.suit(call.tensors):
            raise Wrong("it takes another branch at these sizes")
        args, packed = self._prepared(call)
        # Under a tape, this is the function that later calls will run.
        recording = self.function.recording(args)
        if not all(id(args[at]) in before for at in self.written):
            return None
        with core.record.stop_recording(), exact_results():
            values = {at: before[id(args[at])] for at in self.written}
            snapshot = Snapshot(args, values)
            after, copies = snapshot.values(args, values), list(args)
            for at, value in values.items():
                copies[at] = snapshot.variable(value)
            found = packed((recording or self.function)(copies))
            error = _error_of_results(self._comparable(found), self._comparable(wanted), precision)
            state = snapshot.values(copies, values)
            compare_updates([*values.values()], state, after, precision)
        return error
