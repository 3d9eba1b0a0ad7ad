"""Runs some Python on placeholders, under the recorder, to get its graph."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..compat import core
from ..state import runtime
from . import libraries
from .open_sizes import Readers, readers_noted
from .python import streams
from .python.effects import Effects
from .python.host_values import Hosts
from .python.record import Reached, Record
from .python.recorder import Recorder
from .python.untraced import untraced
from .python.users_code import is_in_a_body
from .python.values import SCALARS
from .refusals import Refused, Unmodelled


class Recorded(NamedTuple):
    """A concrete function, what its Python did, and who looked at a size that it leaves open."""

    function: Any
    record: Record
    readers: Readers


def new_recorder(
    reached: Reached, effects: Effects | None, *, is_tracing: bool = False
) -> Recorder:
    waives = runtime.config.trace_models == "all"
    return Recorder(reached, effects, is_tracing=is_tracing, waives=waives)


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


def _stateless_draws(recorder: Recorder) -> list[Patch]:
    """A step's random ops take their seeds from TensorFlow's eager stream, in each call."""

    def replacing(twin: str, draw: Callable[..., Any]) -> Callable[..., Any]:
        def stateless(*args: Any, **kwargs: Any) -> Any:
            effects = recorder.record.effects
            if not (effects and effects.hosts and recorder.is_listening()) or is_in_a_body():
                return draw(*args, **kwargs)
            effects.draws += 1
            given = inspect.signature(draw).bind(*args, **kwargs).arguments
            return streams.stateless_draw(effects.hosts, twin, draw, given)

        return stateless

    twins = streams.STATELESS.items()
    return [Patch(core.gen_random_ops, x, functools.partial(replacing, twin)) for x, twin in twins]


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
    effects: Effects | None = None,
) -> Recorded:
    """`python` calls `owner`, and gives it `variables`. Hold the lock `tracing`.

    `finish` may edit the graph after that, and is not recorded.
    Raises `Refused` for what is not modelled, and whatever the Python itself raises.
    """
    recorder = new_recorder(reached, effects, is_tracing=True)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    @functools.wraps(python)
    def recorded(*placeholders: Any) -> Any:
        if effects:
            effects.hosts = Hosts(core.default_graph(), recorder.refuse)
        adapted = [x for each in libraries.loaded() for x in each.while_tracing()]
        with registry.during("adapters", adapted):
            outputs = python(*placeholders)
        recorder.stop_listening()
        finish(outputs)
        return outputs

    adding_ops = Patch(
        core.graph_ops, core.ADD_OP, functools.partial(_unwatched_if_inert, recorder)
    )
    patches = [*_eager_state_refused(recorder), adding_ops, *_stateless_draws(recorder)]
    with (
        readers_noted() as readers,
        registry.during("recorded trace", patches),
        recorder.recording(owner, variables) as record,
    ):
        function = tf.function(recorded, autograph=False).get_concrete_function(*specs)
    if record.refusal:
        raise Refused(record.refusal)
    if readers.users and runtime.config.trace_models != "all":
        what = "it looks at a size that can differ from call to call"
        raise Refused(Unmodelled("size", what, readers.users[0]), may_pass=False)
    return Recorded(function, record, readers)
