"""One trace of an eager call, which gives results of the same types, structure and attachments."""

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import compat
from ..arguments import packer
from ..engines.contract import Postponed, Refusal
from ..graph import effects
from ..precision import Precision
from ..selection.verify import Snapshot, Wrong, compare_results, compare_updates
from ..sizes import Sizes
from ..state import exact_results
from ..tensors import tensor_of
from . import attached
from .call import Call
from .gradients import Differentiable
from .open_sizes import readers_noted
from .shortcuts import dense_as_one_matmul
from .size_branches import SizeBranches

_TENSOR = object()
_MOVED_BY_GRAPPLER = re.compile(r"(Relu6?|(Arg|(Unsorted)?Segment)?M(ax|in)|MaxPool(V2|3D)?)$")
_SUMS = ("Add", "AddV2", "Sub")


class Untraceable(Postponed):
    """The call cannot be traced as it is. That may be bad luck, such as a signal handler."""


def _leaves(results: Any) -> tuple[list[Any], list[Any]]:
    """The tensors, and all leaves with a mark in place of each tensor."""
    leaves = tf.nest.flatten(results)
    # An update returns the variable that it wrote.
    if not all(
        isinstance(x, tf.Tensor | tf.Variable | bool | int | float | str | None) for x in leaves
    ):
        raise Untraceable("it returns something other than dense tensors")
    marked = [_TENSOR if isinstance(each, tf.Tensor) else each for each in leaves]
    return [each for each in leaves if isinstance(each, tf.Tensor)], marked


def _with_attached(results: Any) -> tuple[list[Any], attached.Links]:
    tensors = _leaves(results)[0]
    try:
        return tensors, attached.gather(tensors)
    except TypeError as error:
        raise Untraceable(f"a result carries `{error}`, which a trace would lose") from None


def _as_tensors(arrays: Sequence[Any]) -> list[Any]:
    return [tensor_of(x) if type(x) is np.ndarray else x for x in arrays]


def _keep_eager_order(graph: Any) -> None:
    """Forbids three of Grappler's rewrites, whose results differ from the eager ops'.

    A ReLU that is fused into a matmul or a convolution loses a NaN. A maximum that is taken before
    a monotonic function, in place of after it, breaks ties and treats a NaN otherwise.
    `(1 - p) + epsilon` as `(1 + epsilon) - p` loses much of epsilon, and so changes a loss.
    """
    for op in (each for each in graph.get_operations() if each.type in _SUMS):
        if op.outputs[0].dtype.is_floating and any(x.op.type == "Const" for x in op.inputs):
            for inner in (x.op for x in op.inputs if x.op.type in _SUMS):
                compat.keep_unfused(inner)
    for op in (each for each in graph.get_operations() if _MOVED_BY_GRAPPLER.match(each.type)):
        compat.keep_unfused(source := op.inputs[0].op)
        for addend in source.inputs if source.type in ("Add", "AddV2", "AddN") else ():
            compat.keep_unfused(addend.op)


class Trace:
    """`results` are those of `call`, run eagerly. None in `sizes` leaves a size open."""

    def __init__(
        self, name: str, call: Call, results: Any, sizes: Sizes, *, autograph: bool
    ) -> None:
        self._links, self._leaves = _with_attached(results)[1], _leaves(results)[1]
        self._count, traced = sum(each is _TENSOR for each in self._leaves), list[Any]()

        # AutoGraph is for the call alone. It would be slow on our own functions, and warn of them.
        unconverted = tf.autograph.experimental.do_not_convert

        def flat(*placeholders: Any) -> list[Any]:
            with unconverted(patched)(placeholders):
                return list(unconverted(flattened)(call.on(placeholders)))

        def patched(placeholders: Sequence[Any]) -> contextlib.ExitStack:
            self._branches = SizeBranches(placeholders)
            with contextlib.ExitStack() as stack:
                stack.enter_context(dense_as_one_matmul())
                stack.enter_context(self._branches.following(call.tensors))
                return stack.pop_all()

        def flattened(given: Any) -> list[Any]:
            traced[:] = [given]
            tf.nest.assert_same_structure(traced[0], results)
            pairs = list(zip(tf.nest.flatten(traced[0]), self._leaves, strict=True))
            if any(x != y for x, y in pairs if isinstance(y, int | float | str)):
                raise Refusal("it returns a number that depends on a size")
            outputs = [each for each, leaf in pairs if leaf is _TENSOR]
            attached.follow(outputs, self._links)
            _keep_eager_order(tf.compat.v1.get_default_graph())
            return outputs

        flat.__name__ = re.sub(r"\W", "_", name, flags=re.ASCII)
        specs = [
            tf.TensorSpec(shape, x.dtype) for shape, x in zip(sizes, call.tensors, strict=True)
        ]
        python = flat if autograph else unconverted(flat)
        with readers_noted() as self.doubts:
            function = tf.function(python, autograph=autograph).get_concrete_function(*specs)
        # Converted code looks at sizes through TensorFlow's own functions, and so unseen.
        self.doubts |= {"AutoGraph"} if autograph else set()
        self.doubts |= {"an `if`"} if self._branches.taken else set()
        self.function, self._structure = Differentiable(function), traced[0]
        if op := effects.unrepeatable(effects.op_types([self.function.atomic])):
            raise Untraceable(f"{op} keeps state or a random stream")
        self.captures = list(compat.captures_of(function))
        if not all(type(each) is compat.EagerTensor for each in self.captures):
            raise Untraceable("it captures something other than tensors")
        inputs = enumerate(function.graph.inputs)
        self.written = [at for at, x in inputs if x.dtype == tf.resource and effects.access_to(x)]
        self.variables = list(function.graph.variables)
        self._pack = packer(self._structure) if self._count == len(self._leaves) else None

    def for_variables(self, own: Sequence[Any], others: Sequence[Any]) -> "Trace | None":
        """The same graph on `others` in place of `own`, if it reads nothing but those."""
        twins = {id(a.handle): b for a, b in zip(own, others, strict=True)}
        handles = [*self.captures, *(each.handle for each in self.variables)]
        if self._count < len(self._leaves) or not twins.keys() >= set(map(id, handles)):
            return None
        twin = copy.copy(self)
        twin.captures = [twins[id(each)].handle for each in self.captures]
        twin.variables = [twins[id(each.handle)] for each in self.variables]
        return twin

    def _arguments(self, tensors: Sequence[Any]) -> list[Any]:
        """Tapes, and `custom_gradient`, are told of the variables, as each eager read would."""
        for variable in self.variables:
            if variable.trainable:
                compat.tell_tapes(variable)
                compat.tell_watchers(variable)
        return _as_tensors(tensors) + self.captures

    def _packed(self, outputs: list[Any]) -> Any:
        if self._links:
            attached.restore(outputs, self._links)
            outputs = outputs[: self._count]
        if self._pack:
            return self._pack(outputs)
        given = iter(outputs)
        flat = [next(given) if leaf is _TENSOR else leaf for leaf in self._leaves]
        return tf.nest.pack_sequence_as(self._structure, flat)

    def __call__(self, tensors: Sequence[Any]) -> Any:
        """Raises `Undifferentiable` before anything has run."""
        return self._packed(self.function(self._arguments(tensors)))

    def verify(
        self, tensors: Sequence[Any], wanted: Any, before: Mapping[int, Any], precision: Precision
    ) -> bool:
        """Against an eager call. `before` has the values that it found, by the id of each handle.

        False if the trace writes a variable whose earlier value is not known.
        """
        if not self._branches.suit(tensors):
            raise Wrong("it takes another branch at these sizes")
        args = self._arguments(tensors)
        # Under a tape, this is the function that later calls will run.
        recording = self.function.recording(args)
        if not all(id(args[at]) in before for at in self.written):
            return False
        with compat.record.stop_recording(), exact_results():
            values = {at: before[id(args[at])] for at in self.written}
            snapshot = Snapshot(args, values)
            after, copies = snapshot.values(args, values), list(args)
            for at, value in values.items():
                copies[at] = snapshot.variable(value)
            found = self._packed((recording or self.function)(copies))
            (ours, links), (theirs, wanted_links) = _with_attached(found), _with_attached(wanted)
            if links != wanted_links or type(wanted) is not type(found):
                raise Wrong("it returns other types or masks")
            compare_results(ours, theirs, precision)
            state = snapshot.values(copies, values)
            compare_updates([*values.values()], state, after, precision, lambda: [0.0] * len(after))
        return True
