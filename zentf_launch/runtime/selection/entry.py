"""Chooses how much a traced function may be touched, and starts its selection."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import tensorflow as tf

from .. import compat
from ..config import Config
from ..engines import Lineup, lineup
from ..engines.tensorflow import TensorFlow
from ..events import log, subject_of
from ..graph import analysis, effects, split
from ..graph.editable import Node
from ..graph.traced import Traced
from ..usage import Outcome, waiting
from .selection import Selection

Run = Callable[[Sequence[Any]], list[Any]]
# Cutting a function costs one or two more calls of about this many small ops each.
_SMALLEST_BODY = 40
_SEPARABLE = (*effects.STATE_ELSEWHERE, "Random", "TruncatedNormal", "Multinomial")


@cache
def cpu_only() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def _leave(traced: Traced, outcome: Outcome, reason: str) -> None:
    log.add("refused", subject_of(traced.name), f"not compiled: {reason}")
    outcome.note("refused", reason)


def _selection(traced: Traced, args: Sequence[Any], config: Config, outcome: Outcome) -> Run:
    engines = lineup(config)
    if obstacle := effects.unrepeatable(traced.ops):
        _leave(traced, outcome, f"{obstacle} keeps state or a random stream")
        engines = Lineup(engines.starters)
    elif not set(traced.written) <= traced.variables.keys() or traced.original.context.is_async():
        _leave(traced, outcome, "its calls cannot be rehearsed")
        engines = Lineup(engines.starters)
    elif compat.is_deterministic():
        # Which candidate wins a race depends on timing, and their roundings differ.
        _leave(traced, outcome, "the program asks for determinism")
        engines = Lineup(engines.starters, engines.forced)
    return Selection(traced, args, engines, config, outcome)


def _in_stages(traced: Traced, config: Config, outcome: Outcome) -> Run | None:
    """Iterator reads, random draws and prints run in parts of their own, which never change."""
    graph = traced.graph()

    def obstacle(node: Node) -> str | None:
        return effects.unrepeatable(graph.op_types([node])) if node.stateful else None

    fixed = {name: op for name, node in graph.nodes.items() if (op := obstacle(node))}
    if not all(op.startswith(_SEPARABLE) for op in fixed.values()):
        return None
    work = analysis.work(graph)
    body = split.heaviest_body(graph, graph.nodes.keys() - fixed.keys(), work)
    if sum(work.get(name, 0) for name in body) < max(_SMALLEST_BODY, sum(work.values()) / 2):
        return None
    cut = split.split(graph, body)
    if tf.resource in cut.crossing_dtypes():
        return None
    inner = traced.part(cut.body.graph, cut.body.takes, past_plugin=config.plugin_active)
    tensorflow = TensorFlow(config, "bf16" if config.amp else "fp32")
    before, after = (p and tensorflow.build(p.graph, ()) for p in (cut.prologue, cut.epilogue))
    if before and any(op.startswith("Iterator") for op in fixed.values()):
        before = partial(waiting, before)
    started: list[Run] = []

    def run_body(args: Sequence[Any]) -> list[Any]:
        if not started:
            started.append(_selection(inner, args, config, outcome))
        return started[0](args)

    whole: Run = split.joined(cut, before, run_body, after)
    reads_first = cut.prologue and effects.only_reads_input(cut.prologue.graph.op_types())

    def to_the_end(args: Sequence[Any]) -> list[Any]:
        try:
            return whole(args)
        except tf.errors.OutOfRangeError as error:
            if "End of sequence" not in error.message:
                raise
        # In the step that finds no data, TensorFlow still moves seeds and counters on.
        return traced.original(args)

    return to_the_end if reads_first and not effects.kernel_state(traced.ops) else whole


def start(traced: Traced, args: Sequence[Any], config: Config, outcome: Outcome) -> Run:
    if traced.compiled_by_program or not cpu_only():
        _leave(traced, outcome, "the program compiles it" if cpu_only() else "there is a GPU")
        return traced.original
    has_engines = config.jit != "off" or config.engine != "tensorflow"
    worth_cutting = has_engines and not analysis.HEAVY.isdisjoint(traced.ops)
    staged = (
        worth_cutting and effects.unrepeatable(traced.ops) and _in_stages(traced, config, outcome)
    )
    return staged or _selection(traced, args, config, outcome)
