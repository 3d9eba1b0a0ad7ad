"""Runs a traced graph under gradient tapes so that they record what eager ops would have.

TensorFlow's own way records one op with all results. That turns a gradient of None into zeros, and
hides that one result was computed from another. Here each result is recorded by itself, and the
backward graph is made for just those results that receive a gradient.
"""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..compat import core
from ..compat.tensors import tensor_of
from ..graph import eager_origin
from ..graph.effects import BRANCHES, CONTROL_FLOW, LOOPS, with_callees
from ..process.interrupts import is_in_a_handler, without_frames
from ..process.ownership import is_library, package_of_code, package_of_value
from .exclusive import collector_paused
from .loops import carries_gradient, keeps_gradient_kinds
from .python.record import place_of
from .replay import op_by_op

# TensorFlow's answer when a gradient may itself be differentiated, or taken twice.
_HIGHER_ORDER = 2
_ZERO = np.zeros((), "float32")


class Undifferentiable(Exception):
    """The message says why this graph cannot be recorded as the eager ops would be."""


class _UsersPython(BaseException):
    """Stops a gradient function of the user's before its first line."""


def _may_run_users_python(graph: Any) -> bool:
    """Whether an op, also in a loop, has a gradient function that is not plainly a library's."""
    graphs = [graph, *(x.graph for x in with_callees(core.functions_of(graph).values()))]
    ops = [op for each in graphs for op in each.get_operations()]
    registered = filter(None, map(core.gradient_function_of, {op.type for op in ops}))
    is_users = (not is_library(package_of_value(each)) for each in registered)
    return any(is_users) or any(map(core.has_own_gradient, ops))


@contextlib.contextmanager
def _users_python_refused() -> Iterator[None]:
    """An eager tape runs a backward function at `gradient()`, on whatever state it finds then.

    No guard that is tested at the forward call can cover that.
    """

    def entered(frame: FrameType, event: str, argument: Any) -> None:
        is_users = not is_library(package_of_code(frame.f_code, frame.f_globals))
        if is_users and not is_in_a_handler(frame, start):
            raise _UsersPython(place_of(frame.f_code))

    start, before = sys._getframe(2), sys.gettrace()
    with collector_paused():
        sys.settrace(entered)
        try:
            yield
        except _UsersPython as place:
            why = f"its backward pass runs Python of yours ({place})"
            raise Undifferentiable(why) from None
        finally:
            sys.settrace(before)


def _overwritten_inputs(graph: Any) -> list[Any]:
    """Up to TensorFlow 2.22 at least, max pooling's second gradient may reuse its input's memory.

    It clears that before it reads it. A tensor that is also a result is never reused.
    """
    pools = (op for op in graph.get_operations() if op.type.startswith("MaxPool"))
    return [op.inputs[2] for op in pools if "GradGrad" in op.type]


class _Backward:
    """The gradients of some tensors of a graph with respect to others, as a function."""

    def __init__(self, forward: Any, ys: list[Any], xs: list[Any], cuts: list[Any]) -> None:
        # This graph may be needed while a Jacobian is traced, and must stay out of that trace.
        with tf.init_scope():
            # `init_scope` pauses tapes, but some ops' gradients are computed with one of their own.
            core.resume_tapes()
            try:
                self._trace(forward, ys, xs, cuts)
            finally:
                core.pause_tapes()

    def _trace(self, forward: Any, ys: list[Any], xs: list[Any], cuts: list[Any]) -> None:
        graph = core.FuncGraph(f"gradient_of_{forward.name}")
        with graph.as_default():
            given = [tf.compat.v1.placeholder(y.dtype, y.shape) for y in ys]
            self.gradients = core.graph_gradients(
                ys, xs, given, stop_gradients=cuts, src_graph=forward
            )
            flat = tf.nest.flatten(self.gradients, expand_composites=True)
            flat += _overwritten_inputs(graph)
            graph.outputs = [tf.identity(each) for each in flat if each is not None]
            eager_origin.forbid_fusion(graph)
        graph.inputs, graph.structured_outputs = given + graph.internal_captures, [*graph.outputs]
        self.captures = graph.external_captures
        self.function = Differentiable(core.function_of_graph(graph)) if graph.outputs else None

    def __call__(self, given: list[Any], saved: list[Any]) -> list[Any]:
        outputs = iter(self.function.in_any_mode(given, saved) if self.function else ())

        def rebuilt(traced: Any) -> Any:
            if not isinstance(traced, tf.IndexedSlices):
                return traced if traced is None else next(outputs)
            return tf.IndexedSlices(
                *map(rebuilt, (traced.values, traced.indices, traced.dense_shape))
            )

        return list(map(rebuilt, self.gradients))


class _Group(NamedTuple):
    """Tensors that are recorded together, and the tensors that they are recorded as made from."""

    members: list[Any]
    inputs: list[Any]
    # Earlier results among them, at which its backward graph stops.
    cuts: list[Any]


class _Recording:
    """A forward function, and what is put on the tapes after it, for one set of watched inputs."""

    def __init__(self, graph: Any, results: int, watched: Sequence[bool], every: bool) -> None:
        """With `every`, a gradient can reach each intermediate value, as a second one must."""
        self._graph, self._backwards = graph, dict[Any, _Backward]()
        sources = [x for x, is_watched in zip(graph.inputs, watched, strict=True) if is_watched]
        # A function returns copies, but the rest of its graph is computed from the originals.
        originals = (
            x.op.inputs[0] if x.op.type == "Identity" else x for x in graph.outputs[:results]
        )
        inputs = set(map(id, graph.inputs))
        pairs = zip(originals, graph.outputs, strict=False)
        self._results = [copy if id(x) in inputs else x for x, copy in pairs]
        self._groups = self._grouped(sources, every)
        if _may_run_users_python(graph):
            with _users_python_refused():
                for group in self._groups:
                    self._backward_graph(group, group.members)
        if every:
            # Gradients of gradients may need any value, also one that carries none itself.
            ops = (op for op in graph.get_operations() if op.type not in ("Const", "Placeholder"))
            saved = [x for op in ops for x in op.outputs if x.dtype != tf.resource]
        else:
            complete = (self._backward_graph(x, x.members) for x in self._groups)
            saved = [
                x for backward in complete for x in backward.captures if tf.is_symbolic_tensor(x)
            ]
        self._places = {id(x): at for at, x in enumerate([*graph.inputs, *graph.outputs])}
        for at, tensor in reversed([*enumerate(self._results, len(graph.inputs))]):
            self._places[id(tensor)] = at
        for tensor in saved:
            if id(tensor) not in self._places:
                self._places[id(tensor)] = len(graph.inputs) + len(graph.outputs)
                graph.outputs.append(tensor)
        self.forward = core.atomic_of_graph(f"__forward_{graph.name}_{core.uid()}", graph, {})
        self._result_places = self._at(self._results)
        self._steps = [(self._at(x.members), self._at(x.inputs)) for x in self._groups]

    def _at(self, tensors: Sequence[Any]) -> list[int]:
        return [self._places[id(each)] for each in tensors]

    def _grouped(self, sources: list[Any], every: bool) -> list[_Group]:
        """A tensor's group is the number of results that lie on the longest path to it."""
        results = {id(each): each for each in self._results}
        copies = set(map(id, self._graph.outputs[: len(self._results)]))
        depths, members = dict.fromkeys(map(id, sources), 0), defaultdict(list)
        for op in self._graph.get_operations():
            reaching = [x for x in op.inputs if id(x) in depths]
            outputs = list(filter(carries_gradient, op.outputs)) if reaching else []
            outputs = [x for x in outputs if id(x) in results or id(x) not in copies]
            # A traced branch gives zeros where the way that was taken gives no gradient.
            if outputs and op.type in BRANCHES:
                raise Undifferentiable("a gradient would pass through a branch")
            if outputs and every and op.type in CONTROL_FLOW:
                raise Undifferentiable("it has a loop or a function, and is under several tapes")
            if outputs and op.type in LOOPS and not keeps_gradient_kinds(op, depths, self._results):
                raise Undifferentiable(
                    "a gradient would pass through a loop that may change its kind"
                )
            for tensor in outputs:
                depths[id(tensor)] = depth = max(
                    depths[id(x)] + (id(x) in results) for x in reaching
                )
                if id(tensor) in results or (every and tensor.dtype != tf.resource):
                    members[depth].append(tensor)
        groups, cuts = [], list[Any]()
        for depth in sorted(members):
            groups.append(_Group(members[depth], [*sources, *cuts], [*cuts]))
            cuts += [each for each in members[depth] if id(each) in results]
        # A backward graph stops at ops, and so would stop at a result's siblings too.
        for cut in groups[-1].cuts if groups else ():
            siblings = (x for x in cut.op.outputs if carries_gradient(x) and id(x) not in results)
            if any(each.consumers() for each in siblings):
                raise Undifferentiable("one of its results is computed from a part of another")
        return groups

    def _backward_graph(self, group: _Group, ys: list[Any]) -> _Backward:
        key = id(group), *map(id, ys)
        if key not in self._backwards:
            self._backwards[key] = _Backward(self._graph, ys, group.inputs, group.cuts)
        return self._backwards[key]

    def _saved_for(self, backward: _Backward, values: list[Any]) -> list[Any]:
        def value_of(tensor: Any) -> Any:
            if (place := self._places.get(id(tensor))) is not None:
                return values[place]
            if not tf.is_symbolic_tensor(tensor):
                return tensor
            if tensor.op.type != "Const":
                raise KeyError(tensor.name)
            return tf.constant(tf.get_static_value(tensor), tensor.dtype)

        return list(map(value_of, backward.captures))

    def _gradients(self, group: _Group, values: list[Any], given: dict[int, Any]) -> list[Any]:
        members, order = group.members, sorted(given)
        # An upstream gather hands its gradient over as slices.
        dense = {
            at: tf.convert_to_tensor(x) if type(x) is tf.IndexedSlices else x
            for at, x in given.items()
        }
        backward = self._backward_graph(group, [members[at] for at in order])
        try:
            saved = self._saved_for(backward, values)
        except KeyError:
            # A loop's gradient wants more than the forward function kept, so zeros stand in.
            whole, places = self._backward_graph(group, members), self._at(members)
            padded = [
                dense[at] if at in dense else tf.zeros_like(values[x])
                for at, x in enumerate(places)
            ]
            found = whole(padded, self._saved_for(whole, values))
            return [
                x if y is not None else None for x, y in zip(found, backward.gradients, strict=True)
            ]
        return backward([dense[at] for at in order], saved)

    def _record_several(
        self, group: _Group, values: list[Any], members: list[int], inputs: list[Any]
    ) -> None:
        """A tape gives zeros to an op's unused results. So each hands its gradient to one hub."""
        hub, given, record = tensor_of(_ZERO), dict[int, Any](), core.record_backward

        def hand_over(at: int, gradient: Any) -> list[Any]:
            given[at] = gradient
            return [token]

        def backward(unused: Any) -> list[Any]:
            taken = dict(given)
            given.clear()
            return self._gradients(group, values, taken)

        token = tensor_of(_ZERO)
        record("Traced", [hub], inputs, backward)
        for at, place in enumerate(members):
            record("Traced", [values[place]], [hub], functools.partial(hand_over, at))

    def __call__(self, args: list[Any]) -> list[Any]:
        values = [*args, *(self.forward.call_flat(*args) or ())]
        for group, (members, inputs) in zip(self._groups, self._steps, strict=True):
            sources = [values[at] for at in inputs]
            if len(members) > 1:
                self._record_several(group, values, members, sources)
            else:
                backward = functools.partial(self._gradient_of_one, group, values)
                core.record_backward("Traced", [values[members[0]]], sources, backward)
        return [values[at] for at in self._result_places]

    def _gradient_of_one(self, group: _Group, values: list[Any], gradient: Any) -> list[Any]:
        return self._gradients(group, values, {0: gradient})


class Differentiable:
    """A trace that can be called under any tapes."""

    def __init__(self, function: Any) -> None:
        self.function, self.atomic = function, core.atomic_of(function)
        self._results = len(function.graph.outputs)
        self._recordings: dict[Any, _Recording | Undifferentiable] = {}
        self._lacks_a_gradient = False

    def recording(self, args: list[Any]) -> _Recording | None:
        """For the tapes that are recording now, or None if they watch none of the arguments."""
        if not (order := core.possible_gradients(args)):
            return None
        if core.tangents_of(args)[1]:
            raise Undifferentiable("it is differentiated in forward mode")
        key = order, *[core.is_watched((each,)) for each in args]
        if (found := self._recordings.get(key)) is None:
            try:
                with core.record.stop_recording():
                    found = _Recording(
                        self.function.graph, self._results, key[1:], order == _HIGHER_ORDER
                    )
            except LookupError as error:  # The eager tape says so only if it gets that far.
                found = Undifferentiable(str(error).partition("\n")[0])
            except Undifferentiable as error:
                found = without_frames(error)
            self._recordings[key] = found
        if isinstance(found, Undifferentiable):
            raise Undifferentiable(str(found))
        return found

    def __call__(self, args: list[Any]) -> list[Any]:
        """Raises `Undifferentiable` before anything has run."""
        recording = self.recording(args)
        return recording(args) if recording else list(self.atomic.call_flat(*args) or ())

    def in_any_mode(self, given: list[Any], captures: list[Any]) -> list[Any]:
        """A Jacobian traces the backward pass, for which TensorFlow's own way must do."""
        tensorflows_way = core.flat_call_of(self.function)
        if not tf.executing_eagerly():
            return list(tensorflows_way(given, captures))
        with contextlib.suppress(Undifferentiable):
            return self([*given, *captures])
        if not self._lacks_a_gradient:
            try:
                return list(tensorflows_way(given, captures))
            except LookupError:
                self._lacks_a_gradient = True
        # An eager tape raises for an op without a gradient only if it comes to need that one.
        return op_by_op(self.function.graph, [*given, *captures])
