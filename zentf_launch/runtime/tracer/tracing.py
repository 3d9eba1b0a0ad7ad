"""Runs some Python on placeholders, under the recorder, to get its graph."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..compat import core
from ..state import runtime
from .open_sizes import Readers, readers_noted
from .python.record import Reached, Record
from .python.recorder import Recorder
from .python.untraced import untraced
from .python.values import SCALARS
from .refusals import Refused, Unmodelled


class Recorded(NamedTuple):
    """A concrete function, what its Python did, and who looked at a size that it leaves open."""

    function: Any
    record: Record
    readers: Readers


def new_recorder(reached: Reached, *, is_tracing: bool) -> Recorder:
    return Recorder(reached, is_tracing=is_tracing, waives=runtime.config.trace_models == "all")


def _eager_state_refused(recorder: Recorder) -> list[Patch]:
    """A library may step out of the graph to read a variable, whose value is then built in."""

    def refusing(name_at: int, execute: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*args: Any) -> Any:
            if recorder.is_listening():
                definition = core.op_definition(tf.compat.as_str(args[name_at]))
                if definition is None or (definition.is_stateful and definition.output_arg):
                    recorder.refuse("state", "it reads a variable's value in Python")
            return execute(*args)

        return checked

    entries = core.OP_ENTRIES.items()
    return [Patch(core.pywrap_tfe, x, functools.partial(refusing, at)) for x, at in entries]


def _dense_as_one_matmul() -> contextlib.AbstractContextManager[None]:
    """Keras 2's Dense makes 30 ops on a sequence, where one will do. Other graphs are unchanged."""
    graph = tf.compat.v1.get_default_graph()

    def shortened(tensordot: Callable[..., Any]) -> Callable[..., Any]:
        def shorter(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
            is_dense = (
                tf.compat.v1.get_default_graph() is graph
                and isinstance(a, tf.Tensor)
                and isinstance(b, tf.Variable)
                and b.shape.rank == 2
                and type(axes) is list
                and axes == [[(a.shape.rank or 0) - 1], [0]]
                and a.shape.rank > 1
            )
            return tf.matmul(a, b) if is_dense else tensordot(a, b, axes, name)

        return shorter

    return registry.during("tracing", [Patch(tf.compat.v2, "tensordot", shortened)])


def _is_inert(value: Any) -> bool:
    """Whether TensorFlow can take it as an op's argument without running any code of the user's."""
    if (kind := type(value)) in (list, tuple):
        return all(map(_is_inert, value))
    return kind in SCALARS or kind.__module__.startswith("tensorflow.python.")


def _unwatched_if_inert(recorder: Recorder, add_op: Callable[..., Any]) -> Callable[..., Any]:
    """Adding its ops is most of a trace's time, and the recorder's hook would double that."""
    unwatched = untraced(add_op)

    def add(*args: Any, **given: Any) -> Any:
        is_inert = recorder.is_listening() and all(map(_is_inert, given.values()))
        return (unwatched if is_inert else add_op)(*args, **given)

    return add


def recorded_trace(
    python: Callable[..., Any],
    specs: Sequence[Any],
    owner: Any,
    reached: Reached,
    variables: Sequence[Any] = (),
    finish: Callable[[Any], None] = lambda outputs: None,
) -> Recorded:
    """`python` calls `owner`, and gives it `variables`. Hold the lock `tracing`.

    `finish` may edit the graph after that, and is not recorded.
    Raises `Refused` for what is not modelled, and whatever the Python itself raises.
    """
    recorder = new_recorder(reached, is_tracing=True)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    @functools.wraps(python)
    def recorded(*placeholders: Any) -> Any:
        with _dense_as_one_matmul():
            outputs = python(*placeholders)
        recorder.stop_listening()
        finish(outputs)
        return outputs

    adding_ops = Patch(
        core.graph_ops, core.ADD_OP, functools.partial(_unwatched_if_inert, recorder)
    )
    with (
        readers_noted() as readers,
        registry.during("recorded trace", [*_eager_state_refused(recorder), adding_ops]),
        recorder.recording(owner, variables) as record,
    ):
        function = tf.function(recorded, autograph=False).get_concrete_function(*specs)
    if record.refusal:
        raise Refused(record.refusal)
    if readers.users and runtime.config.trace_models != "all":
        what = "it looks at a size that can differ from call to call"
        raise Refused(Unmodelled("size", what, readers.users[0]), may_pass=False)
    return Recorded(function, record, readers)
