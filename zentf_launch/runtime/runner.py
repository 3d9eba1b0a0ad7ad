"""Runs one traced function by the best program known for it."""

import operator
import re
from collections.abc import Sequence
from functools import cache
from time import perf_counter
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import config

from . import effects, jit, payoff, plugin_faults, writes
from .effects import Access
from .graph import must_compile
from .ladder import Ladder, Step
from .options import brief, note, options, warn_once
from .programs import CheckFailed, Compiled, Program, rewritten
from .rewriting import WORTH_A_LOOK, Rewriter

# Shapes beyond these keep the first program, so that ever-changing ones cost nothing.
_MOST_SHAPES, _MOST_COMPILATIONS = 64, 8


@cache
def _cpu_only() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


class Runner:
    """Holds no reference to the function, so that the program can still free it."""

    def __init__(self, function: Any, args: Sequence[Any]) -> None:
        self._subject = re.sub(r"^__\w+?_|_\d+$", "", function.name.decode())
        self._original = Program(function, "the original")
        self._original.bypasses_plugin = options.plugin_active
        self._ops = effects.op_types(function)
        self._pure = effects.is_pure(self._ops)
        self._kernel_state = effects.kernel_state(self._ops)
        self._ladders: dict[Any, Ladder] = {}
        self._built: dict[str, Program | None] = {}
        self._compilations = 0
        self._frozen: dict[int, Any] = {}
        self.thawed = False
        inputs = function.graph.inputs
        self._dynamic = [
            at
            for at, x in enumerate(inputs)
            if x.dtype != tf.resource and not x.shape.is_fully_defined()
        ]
        self._access = {}
        if options.frozen_weights:
            self._access = {
                at: effects.access_to(x) for at, x in enumerate(inputs) if x.dtype == tf.resource
            }
        self._writes = [
            (at, access) for at, access in self._access.items() if access != Access.READ
        ]
        self._hands_off = (
            "the program compiles it"
            if must_compile(function)
            else None
            if _cpu_only()
            else "there is a GPU"
        )
        self._first = self._first_program(function, args)
        if self._hands_off or self._kernel_state:
            reason = self._hands_off or f"{self._kernel_state} keeps state or a random stream"
            note(self._subject, f"not compiled: {reason}")

    def _rewrite(self, function: Any, args: Sequence[Any] | None, with_plugin: bool) -> Program:
        freezes = args is not None and not (self.thawed or self._kernel_state)
        handles = {
            at: args[at]
            for at, access in self._access.items()
            if args and freezes and access == Access.READ
        }
        variables = (
            writes.freezable(handles, [args[at] for at, _ in self._writes])
            if args and handles
            else {}
        )

        def watch(positions: list[int]) -> None:
            self._frozen |= {at: variables[at] for at in positions}
            writes.watch(self, [variables[at] for at in positions])

        rewriter = Rewriter(with_plugin=with_plugin, pure=self._pure, frozen=bool(variables))
        program, edits = rewritten(
            function, rewriter, "zentf" if with_plugin else "the kernels", variables, watch
        )
        program.bypasses_plugin = options.plugin_active and not with_plugin
        note(
            self._subject,
            edits,
        )
        return program

    def _suits_plugin(self, function: Any) -> bool:
        if not options.plugin_active:
            return False
        graphs = (each.graph for each in effects.with_callees(function))
        fault = plugin_faults.fault_in(
            (op for graph in graphs for op in graph.get_operations()), self._ops
        )
        if fault:
            note(self._subject, f"kept from zentf, which fails on {fault}")
        return not fault

    def _first_program(self, function: Any, args: Sequence[Any]) -> Program:
        self._handles = [arg if at in self._access else None for at, arg in enumerate(args)]
        if self._hands_off or not self._ops & WORTH_A_LOOK:
            return self._original
        try:
            return self._rewrite(function, self._handles, self._suits_plugin(function))
        except Exception as error:
            self._give_up(error)
            return self._original

    def _give_up(self, error: Exception) -> None:
        warn_once(
            "rewrite", f"could not optimise {self._subject} ({brief(error)}); it runs unchanged"
        )

    def _once(self, key: str, build: Any) -> Any:
        """Ladders for different shapes share each program."""

        def shared(function: Any) -> Program | None:
            if key not in self._built:
                self._built[key] = None
                try:
                    self._built[key] = build(function)
                except jit.Refusal as reason:
                    note(self._subject, f"not compiled: {reason}")
                except Exception as error:
                    self._give_up(error)
            if key == "xla" and self._built[key]:
                self._compilations += 1
                if self._compilations > _MOST_COMPILATIONS:
                    note(self._subject, "not compiled again: its shapes keep changing")
                    return None
            return self._built[key]

        return shared

    def _new_ladder(self, function: Any) -> Ladder:
        steps: list[Step] = []
        if self._hands_off or self._kernel_state or self._original.context.is_async():
            return Ladder(self._subject, self._first, steps)
        compiled = self._once("xla", lambda function: Compiled(function, self._ops))
        if options.jit == "on" and (program := compiled(function)):
            note(self._subject, "compiled: --jit on")
            return Ladder(self._subject, program, steps)
        # Which program wins a contest depends on timing, and their roundings differ.
        if config.is_op_determinism_enabled():
            note(self._subject, "not compiled: the program asks for determinism")
            return Ladder(self._subject, self._first, steps)
        cost = payoff.compile_seconds(function)
        on_plugin = options.plugin_active and not self._first.bypasses_plugin
        if on_plugin and options.kernels != "off" and options.amp != "plugin":
            steps.append(
                Step(
                    cost / 4, self._once("bypass", lambda f: self._rewrite(f, self._handles, False))
                )
            )
        if options.jit == "auto":
            steps.append(Step(cost, compiled, payoff.seconds_before_compiling))
        if self._first.registered and options.kernels == "auto" and not options.amp:
            # The rules were measured on other machines: a long run checks them on this one.
            steps.append(Step(60 * cost, lambda function: self._original, is_audit=True))
        return Ladder(self._subject, self._first, steps)

    def _thaw(self, function: Any, args: Sequence[Any]) -> None:
        self.thawed, self._frozen = True, {}
        note(self._subject, "unfrozen: a weight changed")
        self._first, self._ladders, self._built = self._first_program(function, args), {}, {}

    def _run_first(self, args: Sequence[Any]) -> Any:
        try:
            return self._first(args)
        except tf.errors.OpError as error:
            failure = error
        return self._recover(self._first, failure, args)

    def _recover(self, program: Program, error: Any, args: Sequence[Any]) -> Any:
        """Runs the original if the program that failed cannot have changed anything."""
        never_started = not program.has_run and "{{node" not in error.message
        changed = program.registered or program.bypasses_plugin != self._original.bypasses_plugin
        if not changed or not (self._pure or never_started):
            # With the traced function's name, TensorFlow can add the program's own stack trace.
            error._message = error.message.replace(
                program.name.decode(), self._original.name.decode()
            )
            raise error
        outputs = self._original(args)
        self._give_up(error)
        self._first, self._ladders = self._original, {}
        return outputs

    def _run(self, function: Any, args: Sequence[Any]) -> Any:
        frozen = self._frozen
        if frozen and (
            self.thawed
            or not all(map(operator.is_, map(args.__getitem__, frozen), frozen.values()))
        ):
            self._thaw(function, args)
        shapes = tuple([args[at]._shape_tuple() for at in self._dynamic])
        if (ladder := self._ladders.get(shapes)) is None:
            if options.plugin_active and any(0 in shape for shape in shapes):
                return self._original(args)
            full = len(self._ladders) >= _MOST_SHAPES
            ladder = (
                Ladder(self._subject, self._first, ())
                if full
                else self._ladders.setdefault(shapes, self._new_ladder(function))
            )
        program, start = ladder.next(), perf_counter()
        try:
            outputs = program(args)
        except (CheckFailed, tf.errors.OpError) as error:
            failure = error
        else:
            if not ladder.settled:
                self._record(ladder, program, perf_counter() - start, function, args)
            program.has_run = True
            return outputs
        if not isinstance(program, Compiled):
            return self._recover(program, failure, args)
        # XLA writes variables only once it has succeeded.
        note(self._subject, f"no longer compiled: {brief(failure)}")
        ladder.drop(program, self._first)
        return self._run_first(args)

    def _record(
        self, ladder: Ladder, program: Program, seconds: float, function: Any, args: Sequence[Any]
    ) -> None:
        try:
            # The first call is mostly set-up, which earns nothing.
            if program.has_run:
                ladder.record(program, seconds, function, args)
        except Exception as error:
            self._give_up(error)

    def __call__(self, function: Any, args: Sequence[Any]) -> Any:
        try:
            return self._run(function, args)
        finally:
            for at, access in self._writes:
                writes.accessed(args[at], access)
