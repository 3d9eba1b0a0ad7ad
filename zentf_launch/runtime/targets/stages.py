"""Chooses how much a traced function may be touched, and starts its controller."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import tensorflow as tf

from ..assumptions.precision import allowed_by
from ..compat import core
from ..config import Config
from ..engines import Lineup, lineup
from ..engines.contract import Terms
from ..engines.tensorflow import TensorFlow
from ..graph import analysis, effects, split
from ..graph.editable import Graph, Node
from ..graph.traced import Traced
from ..reporting.usage import Standing, waiting
from ..selection.controller import Controller
from . import by_rule
from .function import FunctionTarget
from .rejoining import Rejoining, Run

# Cutting a function costs one or two more calls of about this many small ops each.
_SMALLEST_BODY = 40
_SEPARABLE = (
    *effects.STATE_ELSEWHERE,
    "Random",
    "TruncatedNormal",
    "Multinomial",
    "ReadVariableOp",
)


@cache
def cpu_only() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def _controller(traced: Traced, args: Sequence[Any], config: Config, standing: Standing) -> Run:
    if not effects.is_pure(traced.ops):
        config = replace(config, int8_tolerance=None)
    engines = lineup(config)
    if obstacle := effects.unrepeatable(traced.ops):
        standing.note("refused", f"not compiled: {obstacle} keeps state or a random stream")
        engines = Lineup(engines.defaults)
    elif not traced.is_repeatable or core.context.is_async():
        standing.note("refused", "not compiled: its calls cannot be repeated for a comparison")
        engines = Lineup(engines.defaults)
    if config.repeatable:
        engines = by_rule.narrowed(engines, traced, args, config)
    if not config.int8_tolerance:
        return Controller(FunctionTarget(traced, engines, config, standing), args)
    from .int8 import Int8Target

    target = Int8Target(traced, engines, config, standing)
    return target.sampling(Controller(target, args))


def _only_reads_one_batch(graph: Graph) -> bool:
    """Whether running it again after the end of its input would change nothing."""
    reads = graph.find("IteratorGetNext")
    others = [node for node in graph.nodes.values() if node not in reads]
    return len(reads) == 1 and effects.is_pure(graph.op_types(others))


def _in_stages(traced: Traced, config: Config, standing: Standing) -> Run | None:
    """Iterator reads, random draws and prints run in parts of their own, which never change."""
    graph = traced.graph()

    def obstacle(node: Node) -> str | None:
        # An int8 build must write nothing, so Keras's count of batches is kept apart too.
        if config.int8_tolerance and any(name in graph.written for name, _ in node.inputs):
            return node.op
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
    inner = traced.part(cut.body.graph, cut.body.takes, bypass_plugin=config.plugin_active)
    reads_first = cut.prologue and _only_reads_one_batch(cut.prologue.graph)
    tensorflow, terms = TensorFlow(config), Terms(allowed_by(config)[0])
    before, after = (
        part and tensorflow.build(part.graph, tensorflow.estimate(part.graph, terms), ())
        for part in (cut.prologue, cut.epilogue)
    )
    if before and any(op.startswith("Iterator") for op in fixed.values()):
        before = partial(waiting, before)
    started: list[Run] = []

    def run_body(args: Sequence[Any]) -> list[Any]:
        if not started:
            started.append(_controller(inner, args, config, standing))
        return started[0](args)

    whole: Run = split.joined(cut, before, run_body, after)

    def to_the_end(args: Sequence[Any]) -> list[Any]:
        try:
            return whole(args)
        except tf.errors.OutOfRangeError as error:
            if "End of sequence" not in error.message:
                raise
        # In the step that finds no data, TensorFlow still moves seeds and counters on.
        return traced.original(args)

    # Each copy of such a function would have a random stream of its own.
    if effects.kernel_state(traced.ops):
        return whole
    reads = [op for op in fixed.values() if op.startswith("Iterator")]
    in_parts = to_the_end if reads_first and len(reads) == 1 else whole
    return Rejoining(traced, in_parts, started, config)


def _is_inference(traced: Traced) -> bool:
    """Whether a function takes no gradient and writes only integers, such as counters and seeds."""
    written = (traced.variables[at] for at in traced.written if at in traced.variables)
    if analysis.HEAVY.isdisjoint(traced.ops) or not all(x.dtype.is_integer for x in written):
        return False
    return not analysis.takes_gradients(traced.graph())


def start(traced: Traced, args: Sequence[Any], config: Config, standing: Standing) -> Run:
    if traced.compiled_by_program or not cpu_only():
        why = "the program compiles it" if cpu_only() else "there is a GPU"
        standing.note("refused", f"not compiled: {why}")
        return traced.original
    if config.int8_tolerance and not _is_inference(traced):
        config = replace(config, int8_tolerance=None)
    has_engines = config.jit != "off" or config.engine != "tensorflow"
    worth_cutting = has_engines and not analysis.HEAVY.isdisjoint(traced.ops)
    has_fixed_part = effects.unrepeatable(traced.ops) or (config.int8_tolerance and traced.written)
    staged = worth_cutting and has_fixed_part and _in_stages(traced, config, standing)
    return staged or _controller(traced, args, config, standing)
