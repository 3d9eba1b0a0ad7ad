"""Builds each op for open sizes at one size, and runs it at many others as a program would.

The calls go through a controller, since an engine is trusted only with the check of each size.
"""

import itertools
from dataclasses import replace

import tensorflow as tf
from cases import CASES, Variable
from harness import BALLAST, Trial, difference

from zentf_launch.runtime.assumptions.precision import FP32
from zentf_launch.runtime.engines import Lineup
from zentf_launch.runtime.engines.contract import Refusal, Terms
from zentf_launch.runtime.reporting.usage import Standing
from zentf_launch.runtime.selection.controller import Controller
from zentf_launch.runtime.state import runtime
from zentf_launch.runtime.targets.function import FunctionTarget

SWEEP = (0, 1, 2, 3, 5, 7, 8, 11)


def _other_shapes(operands):
    """Each size takes each value: in all operands that share it, then in the first alone."""
    shapes = [each.shape for each in operands]
    for old, new in itertools.product(dict.fromkeys(shapes[0]), SWEEP):
        resized = [tuple(new if size == old else size for size in shape) for shape in shapes]
        yield resized
        if resized[1:] != shapes[1:]:
            yield [resized[0], *shapes[1:]]


def _outcome(run, args):
    try:
        return run(args)
    except tf.errors.OpError as error:
        return type(error)


def _is_safe(op, shapes):
    """TensorFlow's own windowed kernels abort on empty operands, and on gradients that misfit."""
    is_windowed = any(word in op for word in ("Conv", "Pool", "Norm"))
    return not is_windowed or (all(map(all, shapes)) and "Grad" not in op and "Backprop" not in op)


class _Unbuilt:
    def offer(self, graph, terms):
        return Refusal()


def _faults(engine, op, function, operands):
    def inputs(shapes, seed):
        resized = (each._replace(shape=shape) for each, shape in zip(operands, shapes, strict=True))
        return [
            tf.constant(x.array("float32", "ordinary", seed + at)) for at, x in enumerate(resized)
        ]

    usual = [each.shape for each in operands]
    specs = [tf.TensorSpec([None] * len(x.shape), x.dtype) for x in inputs(usual, 0)]
    try:
        trial = Trial(_Unbuilt(), function, (), specs)
    except (ValueError, TypeError):  # The case itself needs known sizes.
        return
    captures, outcome = trial.concrete.captured_inputs, Standing(op)
    own = [(engine.name, FP32)]
    lineup = Lineup(own) if engine.name == "tensorflow" else Lineup([], own)
    target = FunctionTarget(trial.traced, lineup, runtime.config, outcome)
    controller = Controller(target, [BALLAST, *inputs(usual, 0), *captures])
    others = [each for each in _other_shapes(operands) if _is_safe(op, each)]
    offer = engine.offer(trial.traced.graph(), Terms())
    # An engine that compiles for each size is verified at each anyway, and takes long over it.
    if not getattr(offer, "takes_open_sizes", True):
        others = others[3::11][:1]
    for shapes, seed in itertools.product([usual, *others], (0, 9)):
        args = [BALLAST, *inputs(shapes, seed), *captures]
        found, wanted = (_outcome(run, args) for run in (controller, trial.traced.original))
        yield outcome.engine, shapes, difference(found, wanted, lambda dtype: 1e-4)


def check(engine, table, only):
    """Yields a line for each fault."""
    runtime.config, done, answers = replace(engine._config, patience=0), set(), 0
    for op in (op for op, dtypes in table.items() if "float32" in dtypes):
        for function, operands in CASES.get(op, ()):
            is_sized = operands[0].shape and not any(isinstance(x, Variable) for x in operands)
            if function in done or not is_sized:
                continue
            done.add(function)
            for answerer, shapes, fault in _faults(engine, op, function, operands):
                answers += answerer == engine.name
                if fault:
                    yield f"{op} at {shapes}: {fault}"
    if answers < 2 * len(done):
        yield f"the engine answered only {answers} calls"
