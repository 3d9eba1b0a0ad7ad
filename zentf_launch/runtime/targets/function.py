"""A traced function as a controller's target, for which the engines make offers and builds."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from .. import engines
from ..assumptions.guards import FrozenWeights, Guard
from ..assumptions.precision import FP32
from ..assumptions.sizes import Pattern, Sizes
from ..compat import core
from ..config import Config
from ..engines import Choice, Lineup
from ..engines.contract import Executable, Offer, Refusal, Terms
from ..events import subject_of
from ..graph import analysis, costs, effects
from ..graph.editable import Graph
from ..graph.effects import Access
from ..graph.emit import NamedFunction
from ..graph.passes import grouped
from ..graph.passes.gathers import share_reads
from ..graph.traced import Traced
from ..process.interrupts import contained
from ..process.memory import Memory
from ..reporting.usage import Standing
from ..selection import policy
from ..selection.audit import Audit, audit_of, is_unseen
from ..selection.dispatch import Runner
from ..selection.recall import Identity
from ..selection.target import Target
from ..selection.verdicts import Recipe, Verdict
from ..selection.verify import Comparison, Snapshot, Wrong, are_identical
from ..state import runtime
from . import by_rule
from .merging import merged


def with_sizes(graph: Graph, places: Sequence[int], sizes: Pattern) -> Graph:
    """Narrows the shapes of the arguments at these places."""
    for at, shape in zip(places, sizes or (), strict=False):
        node = graph.nodes[graph.args[at]]
        node.proto.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        node.tensors = [tf.TensorSpec(shape, node.tensors[0].dtype)]
    return graph


def editable(traced: Traced, config: Config) -> Graph:
    graph = traced.graph()
    if config.kernels != "off":
        grouped.inline(graph)
    return graph


def with_traced_names(error: BaseException) -> None:
    """With the traced function's name, TensorFlow can add the program's own stack trace."""
    if isinstance(error, tf.errors.OpError):
        setattr(error, core.ERROR_MESSAGE, re.sub(r"_zentf\d+\b", "", error.message))


class FunctionTarget(Target):
    """A traced function. A call is a list of tensors: the arguments, then the captured ones."""

    def __init__(self, traced: Traced, lineup: Lineup, config: Config, standing: Standing) -> None:
        self._traced, self._lineup, self._config, self._standing = traced, lineup, config, standing
        self.name, self._open = subject_of(traced.name), traced.open_shapes
        self._is_pure = effects.is_pure(traced.ops)
        self.reference = Runner(Recipe("tensorflow", FP32), traced.original)
        self.survey = policy.survey_of(traced.size) if lineup.challengers else None
        self._default: Choice | None = None
        # The places of the arguments that an offer freezes, by their names.
        self._frozen: dict[frozenset[str], list[int]] = {}

    def identity(self, call: Sequence[Any]) -> Identity:
        traced = self._traced
        specs = [
            (each.dtype.name, str(each.shape))
            for each in (*traced.specs, *traced.variables.values())
        ]
        return Identity(repr((sorted(traced.ops), traced.size, specs)), traced.fingerprint)

    def note_remembered(self, verdicts: Sequence[Verdict]) -> None:
        self._standing.cached = True
        for each in verdicts:
            if each.outcome == "lost":
                self._standing.note(
                    "lost", f"not on {each.recipe}: it did not pay in an earlier run"
                )
            elif each.outcome == "mismatched":
                text = f"not on {each.recipe}: it failed an audit in an earlier run"
                self._standing.note("wrong", text)

    def sizes_of(self, call: Sequence[Any]) -> Sizes:
        return tuple([core.shape_of(call[at]) for at in self._open]) if self._open else ()

    def nominal_seconds(self, call: Sequence[Any]) -> float:
        # Only a function that may yet change its engine is worth reading for this.
        flops = costs.matmul_flops(self._traced.graph(), call) if self._lineup.challengers else 0
        return costs.nominal_seconds(self._traced.size, flops, self._config.avx512)

    def _freezable(self, graph: Graph, call: Sequence[Any]) -> frozenset[str]:
        """The variables that the function only reads, and whose writes will be seen."""
        traced = self._traced
        read = {at: call[at] for at in traced.variables if traced.access[at] == Access.READ}
        watchable = runtime.weights.watchable(read, (call[at] for at in traced.written))
        return frozenset(graph.args[at] for at in watchable)

    def _offer(self, graph: Graph, name: str, terms: Terms) -> Offer | None:
        runtime.build_thread.stop_if_ending()
        offer = engines.load(name, self._config).offer(graph, terms)
        if isinstance(offer, Refusal):
            where = Recipe(name, terms.precision) if terms.precision.is_int8 else name
            self._standing.note("refused", f"not on {where}: {offer}")
            return None
        self._frozen[offer.frozen] = [at for at, x in enumerate(graph.args) if x in offer.frozen]
        return offer

    def _can_run_as_traced(self) -> bool:
        """For a few calls. After one gather from a tied table, every read of it makes a copy."""
        gathers_rows = "ResourceGather" in self._traced.ops
        return not (self._config.amp or (gathers_rows and share_reads(self._traced.graph())))

    def default(
        self, call: Sequence[Any], *, freeze: bool, is_brief: bool = False
    ) -> Runner | None:
        if analysis.HEAVY.isdisjoint(self._traced.ops):
            return None
        with contained(self.name, "runs unchanged"):
            if is_brief and self._can_run_as_traced():
                return None
            graph = editable(self._traced, self._config)
            # A second copy of a seeded random op would start its stream again.
            freeze &= self._config.frozen_weights and not effects.kernel_state(self._traced.ops)
            freezable = self._freezable(graph, call) if freeze else frozenset()
            for name, precision in self._lineup.defaults:
                if offer := self._offer(graph, name, Terms(precision, freezable)):
                    self._default, guards = (name, precision), self.guards(offer, call)
                    engine = engines.load(name, self._config)
                    executable = engine.build(graph.freezing(offer.frozen), offer, call)
                    if type(executable) is NamedFunction and name == self.reference.recipe.engine:
                        return None
                    return Runner(Recipe(name, precision), executable, guards)
        return None

    def _offers(
        self, choices: Sequence[Choice], call: Sequence[Any], call_seconds: float, *, forced: bool
    ) -> list[Offer]:
        if not (choices := [each for each in choices if each != self._default]):
            return []
        graph = editable(self._traced, self._config)
        self._standing.mostly_matmuls = costs.is_mostly_matmuls(graph, call_seconds)
        freezable = self._freezable(graph, call)
        saturation = costs.saturation(graph, call, call_seconds, avx512=self._config.avx512)
        # A verification runs beside the program's own call, on copies of what it writes or gathers.
        gathered = {node.inputs[0][0] for node in graph.find("ResourceGather")} & {*graph.variables}
        size = costs.activation_bytes(graph, call) + costs.bytes_of(graph, gathered)
        size += 4 * costs.bytes_of(graph, graph.written)
        found = (self._offer(graph, x, Terms(each, freezable, saturation)) for x, each in choices)
        if self._config.repeatable:
            found = by_rule.chosen(found, self._is_pure)
        return [
            offer._replace(
                verifying_memory=offer.verifying_memory.plus(Memory(size, size)),
                # int8 cannot be built before there are calls to calibrate on.
                is_forced=forced and not offer.precision.is_int8,
                takes_merged_calls=offer.takes_merged_calls and self._is_pure,
            )
            for offer in found
            if offer
        ]

    def first_offers(self, call: Sequence[Any]) -> list[Offer]:
        with contained(self.name, "stays as it is"):
            return self._offers(self._lineup.forced, call, float("inf"), forced=True)
        return []

    def offers(
        self, call: Sequence[Any], call_seconds: float, only: Collection[str] | None
    ) -> list[Offer]:
        choices = [each for each in self._lineup.challengers if only is None or each[0] in only]
        return self._offers(choices, call, call_seconds, forced=False)

    def guards(self, offer: Offer, call: Sequence[Any]) -> Sequence[Guard]:
        handles = {at: call[at] for at in self._frozen[offer.frozen]}
        return [FrozenWeights(handles)] if handles else []

    def sample(self, call: Sequence[Any], offer: Offer, *, to_build: bool) -> Comparison | None:
        traced = self._traced
        if self._is_pure and not (to_build or self._config.repeatable):
            return Comparison(Snapshot(call, {}), traced.original, [], traced.original(call))
        # A variable that was never given a value cannot be read, as the call itself will say.
        with contained():
            snapshot = Snapshot(call, traced.variables, set(self._frozen[offer.frozen]))
            return Comparison(snapshot, traced.original, traced.written)
        return None

    def _graph(self, offer: Offer, recipe: Recipe) -> Graph:
        graph = with_sizes(editable(self._traced, self._config), self._open, recipe.sizes)
        return graph.freezing(offer.frozen)

    def build(self, offer: Offer, recipe: Recipe, sample: Comparison) -> Runner:
        graph, args = self._graph(offer, recipe), sample.snapshot.args()
        engine = engines.load(offer.engine, self._config)
        if offer.sharing.merged_calls > 1:
            executable: Executable = merged(engine, graph, offer, args, self._traced.original)
        else:
            executable = engine.build(graph, offer, args)
        return Runner(recipe, executable, is_proven=offer.is_proven)

    def verify(self, runner: Runner, sample: Comparison) -> bool:
        return sample.verify(runner.executable, runner.recipe.precision)

    def _has_room_for_an_audit(self) -> bool:
        """An audit copies the variables that are written, and TensorFlow those that it gathers."""
        traced, gathers = self._traced, "ResourceGather" in self._traced.ops
        copied = (x for at, x in traced.variables.items() if gathers or at in traced.written)
        size = sum(x.dtype.size * (x.shape.num_elements() or 0) for x in copied)
        return runtime.memory.has_room_for(3 * size)

    def audit(self, runner: Runner, call: Sequence[Any]) -> Audit | None:
        traced, precision, sample = self._traced, runner.recipe.precision, None
        read_only = [at for at in traced.variables if at not in traced.written]
        with contained():
            if traced.is_repeatable and self._has_room_for_an_audit():
                snapshot = Snapshot(call, traced.variables, read_only)
                before = snapshot.values(call, read_only)
                sample = Comparison(snapshot, traced.original, traced.written)
                sample.wanted()
        if sample is None or (wanted := sample.wanted()) is None:
            return None

        def is_excused(wrong: Wrong) -> bool:
            """Another thread may have changed a weight between the two runs."""
            is_still = all(map(are_identical, before, snapshot.values(call, read_only)))
            return not is_still or sample.is_only_rounding(wrong, precision)

        audit = audit_of(wanted, partial(sample.error_of, runner.executable, precision), is_excused)
        if self._is_pure or is_unseen():
            return audit
        # A gather would slow down the program's own variable for good, so it gets a copy.
        copies = snapshot.args(frozen=True) if "ResourceGather" in traced.ops else call
        args = [x if at in traced.written else copies[at] for at, x in enumerate(call)]
        return audit._replace(outputs=traced.original(args))

    def may_repeat(self, runner: Runner, error: Exception) -> bool:
        """Only if the call cannot have changed anything, as no step may be taken twice."""
        is_op_error = isinstance(error, tf.errors.OpError)
        never_started = is_op_error and not runner.has_run and "{{node" not in str(error)
        return self._is_pure or never_started

    def announce(self, verdict: Verdict) -> None:
        recipe, outcome, why = verdict[:3]
        if outcome == "kept":
            self._standing.start_afresh(verdict.speed_up)
            self._standing.note("kept", f"{recipe} kept: {why}")
        elif outcome == "lost":
            self._standing.note("lost", f"{recipe} dropped: {why}")
        elif outcome == "failed":
            self._standing.note("failed", f"{recipe} dropped, after {why}")
        elif outcome == "expired":
            self._standing.start_afresh()
            self._standing.note("expired", f"{recipe} dropped for now: {why}")
        elif outcome == "mismatched":
            self._standing.start_afresh()
            self._standing.note("wrong", f"{recipe} dropped: in an audit, {why}")
        elif (outcome == "wrong" or outcome == "refused") and why:
            self._standing.note(outcome, f"not on {recipe}: {why}")

    def note_answer(self, runner: Runner, seconds: float) -> None:
        self._standing.add(runner, seconds)

    def note_obstacle(self, why: str) -> None:
        self._standing.note("refused", why)
