"""Runs some Python on placeholders, under the recorder, to get its graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..compat import core
from ..state import runtime
from .open_sizes import Readers, readers_noted
from .python.guards import Guards
from .python.record import Record
from .python.recorder import Recorder
from .refusals import Refused, Unmodelled
from .shortcuts import dense_as_one_matmul


class Recorded(NamedTuple):
    """A concrete function, what its Python did, and who looked at a size that it leaves open."""

    function: Any
    record: Record
    readers: Readers


def new_recorder(guards: Guards, *, is_tracing: bool) -> Recorder:
    return Recorder(guards, is_tracing=is_tracing, waives=runtime.config.trace_models == "all")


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


def recorded_trace(
    python: Callable[..., Any],
    specs: Sequence[Any],
    owner: Any,
    guards: Guards,
    variables: Sequence[Any] = (),
) -> Recorded:
    """`python` calls `owner`, and gives it `variables`. Hold the lock `tracing`.

    Raises `Refused` for what is not modelled, and whatever the Python itself raises.
    """

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    @functools.wraps(python)
    def shortened(*placeholders: Any) -> Any:
        with dense_as_one_matmul():
            return python(*placeholders)

    recorder = new_recorder(guards, is_tracing=True)
    with (
        readers_noted() as readers,
        registry.during("eager state", _eager_state_refused(recorder)),
        recorder.recording(owner, variables) as record,
    ):
        function = tf.function(shortened, autograph=False).get_concrete_function(*specs)
    if record.refusal:
        raise Refused(record.refusal)
    if readers.users and runtime.config.trace_models != "all":
        what = "it looks at a size that can differ from call to call"
        raise Refused(Unmodelled("size", what, readers.users[0]), may_pass=False)
    return Recorded(function, record, readers)
