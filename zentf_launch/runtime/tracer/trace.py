"""One trace of an eager call, which gives results of the same types, structure and attachments."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..assumptions.precision import Precision
from ..assumptions.sizes import Sizes, is_exact
from ..compat import core
from ..compat.tensors import tensor_of
from ..graph import eager_origin, effects
from ..selection.verify import Snapshot, Wrong, compare_results, compare_updates
from ..state import exact_results, runtime
from .call import Call
from .failures import keep_failures
from .gradients import Differentiable
from .python.record import Record
from .refusals import Refused, Unmodelled, Untraceable
from .results import Results, containers_in, outline_of, with_attached
from .size_branches import SizeBranches
from .tracing import recorded_trace


def _as_tensors(arrays: Sequence[Any]) -> list[Any]:
    return [tensor_of(x) if type(x) is np.ndarray else x for x in arrays]


def _as_eager_ops(outputs: list[Any]) -> None:
    keep_failures(graph := core.default_graph(), outputs)
    eager_origin.forbid_fusion(graph)


class Trace:
    """`results` and `record` are those of `call`, run eagerly. None in `sizes` leaves one open."""

    def __init__(self, name: str, call: Call, results: Any, record: Record, sizes: Sizes) -> None:
        given = set(map(id, containers_in((call.args, *call.kwargs.values()))))
        self._results = Results(results, call.tensors, record.reached.values.keys() | given)

        def flat(*placeholders: Any) -> list[Any]:
            self._branches = SizeBranches(placeholders)
            with self._branches.following(call.tensors):
                return self._results.outputs_among(call.on(placeholders), placeholders)

        flat.__name__ = eager_origin.MARK + re.sub(r"\W", "_", name, flags=re.ASCII)
        pairs = zip(sizes, call.tensors, strict=True)
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in pairs]
        function, traced, readers = recorded_trace(
            flat, specs, call.owner, record.reached, call.variables, _as_eager_ops
        )
        # Who looked at an open size. If anyone did, each new size is compared with an eager call.
        self.doubts = {
            *readers.libraries,
            *readers.users,
            *["an `if`"] * bool(self._branches.taken),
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
        if runtime.config.trace_models != "all":
            self._vet(record, traced, readers.libraries if is_exact(sizes) else set())

    def _vet(self, eager: Record, traced: Record, readers_of_unknown_sizes: set[str]) -> None:
        if divergence := eager.steps.divergence(traced.steps):
            raise Refused(divergence, may_pass=False)
        if eager.handler and self.written:
            # Without writes, a call that fails is simply run again eagerly.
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

    def __call__(self, tensors: Sequence[Any]) -> Any:
        """Raises `Undifferentiable` before anything has run."""
        return self._results.packed(self.function(self._arguments(tensors)), tensors)

    def error_against(
        self, tensors: Sequence[Any], wanted: Any, before: Mapping[int, Any], precision: Precision
    ) -> float | None:
        """An eager call, which gave `wanted` and found the values `before`, by each handle's id.

        None if the trace writes a variable whose earlier value is not known. Raises `Wrong`.
        """
        if not self._branches.suit(tensors):
            raise Wrong("it takes another branch at these sizes")
        args = self._arguments(tensors)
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
            found = self._results.packed((recording or self.function)(copies), tensors)
            (ours, links), (theirs, wanted_links) = with_attached(found), with_attached(wanted)
            if links != wanted_links or outline_of(wanted) != outline_of(found):
                raise Wrong("it returns other types or masks")
            error = compare_results(ours, theirs, precision)
            state = snapshot.values(copies, values)
            compare_updates([*values.values()], state, after, precision, lambda: [0.0] * len(after))
        return error
