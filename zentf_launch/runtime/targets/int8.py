"""A function that may also be built in int8."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...shared.store import Stored, digest
from .. import engines
from ..assumptions.sizes import fits
from ..config import Config
from ..engines import Lineup, inner_sizes
from ..engines.contract import Offer, Postponed
from ..graph.traced import Traced
from ..int8.accuracy import Accuracy, scores_of
from ..int8.build import Int8Build
from ..int8.calibration import Calibration, built, calibrated
from ..int8.samples import Samples
from ..process.interrupts import contained
from ..reporting.usage import Standing
from ..selection import keys
from ..selection.audit import Audit, audit_of
from ..selection.dispatch import Runner
from ..selection.verdicts import Recipe, Verdict
from ..selection.verify import Comparison, Wrong
from ..state import here, runtime
from .function import FunctionTarget

_KIND = "calibrations"
_VALUES_OF_EACH_WEIGHT = 64


class Int8Target(FunctionTarget):
    """A function that may run in int8.

    It keeps calls to calibrate on, and one calibration for each precision and set of weights.
    """

    def __init__(self, traced: Traced, lineup: Lineup, config: Config, standing: Standing) -> None:
        super().__init__(traced, lineup, config, standing)
        self._places = [at for at, spec in enumerate(traced.specs) if spec.dtype != tf.resource]
        self._samples = Samples(self._places)
        # By the name of the precision, with a digest of the weights that it was made for.
        self._known: dict[str, tuple[str, Calibration | Wrong | None]] = {}
        self._findings: dict[Recipe, Callable[[], dict[str, Any]]] = {}

    def sampling(self, run: Callable[[Sequence[Any]], Any]) -> Callable[[Sequence[Any]], Any]:
        def sampled(args: Sequence[Any]) -> Any:
            results = run(args)
            if not here.needs_exact_results:
                self._samples.consider(args)
            return results

        return sampled

    @cached_property
    def _subject(self) -> str:
        return digest(self.identity(()).outline)

    @cached_property
    def _key(self) -> dict[str, str]:
        return {"graph": self._traced.fingerprint(), **keys.context()}

    def _weights(self, offer: Offer, args: Sequence[Any]) -> str:
        """A few values of each are enough, as whatever is built is also compared on live calls."""
        values = []
        for at in self._frozen[offer.frozen]:
            dtype = self._traced.variables[at].dtype
            array = np.asarray(
                memoryview(tf.raw_ops.ReadVariableOp(resource=args[at], dtype=dtype))
            )
            values.append(array.flat[:: 1 + array.size // _VALUES_OF_EACH_WEIGHT].tobytes())
        return digest(b"".join(values))

    def _calibration(self, offer: Offer, args: Sequence[Any]) -> Calibration | Wrong | None:
        name, weights = offer.precision.name, self._weights(offer, args)
        if self._known.get(name, ("",))[0] != weights:
            self._known[name] = weights, None
            with contained():
                parts = self._key | {"weights": weights, "precision": name}
                if stored := runtime.store.get(_KIND, self._subject, parts):
                    self._known[name] = weights, Calibration(*stored.value)
        return self._known[name][1]

    def _keep(self, name: str, found: Calibration | Wrong | None) -> None:
        weights = self._known[name][0]
        self._known[name] = weights, found
        if isinstance(found, Calibration):
            parts = self._key | {"weights": weights, "precision": name}
            runtime.store.put(_KIND, self._subject, Stored(parts, found))

    def _start_afresh(self, name: str) -> None:
        self._keep(name, None)
        self._samples.start_afresh()

    def is_ready(self, offer: Offer, call: Sequence[Any]) -> bool:
        if not offer.precision.is_int8 or self._samples.are_enough:
            return True
        if not self._samples:
            self._standing.note("info", "not yet in int8: its inputs were blank, or not finite")
            return False
        name = offer.precision.name
        return bool(self._known[name][1] if name in self._known else self._calibration(offer, call))

    def build(self, offer: Offer, recipe: Recipe, sample: Comparison) -> Runner:
        if not offer.precision.is_int8:
            return super().build(offer, recipe, sample)
        name, args, graph = offer.precision.name, sample.snapshot.args(), self._graph(offer, recipe)
        if isinstance(calibration := self._calibration(offer, args), Wrong):
            raise calibration
        new_accuracy, reference = partial(Accuracy, scores_of(graph)), self._traced.original
        tolerance = self._config.int8_tolerance or 0
        engine: Any = engines.load(offer.engine, self._config)
        parts = engine.outer_parts(graph, offer, args)
        quantiser = engine.quantiser(parts.body, offer, parts.first_inputs)
        if calibration:
            build = built(parts, quantiser, calibration)
            accuracy = new_accuracy(calibration.comparisons)
        else:
            calls = [x for x in self._samples.calls(args) if fits(self.sizes_of(x), recipe.sizes)]
            try:
                calibration, build, accuracy = calibrated(
                    parts, quantiser, calls, reference, new_accuracy, tolerance
                )
            except Wrong as wrong:
                # The error's traceback would keep the builds that were tried.
                self._keep(name, Wrong(str(wrong)))
                raise
            self._keep(name, calibration)
        in_fp32 = [quantiser.layers[at].name for at in calibration.in_fp32]
        self._findings[recipe] = partial(_findings, accuracy, len(quantiser.layers), in_fp32)
        on_doubt = partial(self._start_afresh, name)
        in_int8 = Int8Build(build, accuracy, tolerance, self._places, on_doubt)
        runner = Runner(recipe, in_int8, [in_int8], is_proven=offer.is_proven)
        runner.wants_audit = in_int8.is_new
        return runner

    def audit(self, runner: Runner, call: Sequence[Any]) -> Audit | None:
        if not isinstance(in_int8 := runner.executable, Int8Build):
            return super().audit(runner, call)
        if here.needs_exact_results:
            return None
        wanted = self._traced.original(call)
        audit = audit_of(wanted, partial(in_int8.audited_error, call, wanted), lambda _: False)
        runner.wants_audit = in_int8.is_new if in_int8.is_unproven else None
        return audit

    def verify(self, runner: Runner, sample: Comparison) -> bool:
        if not isinstance(in_int8 := runner.executable, Int8Build):
            return super().verify(runner, sample)
        args = sample.snapshot.args()
        try:
            with inner_sizes.admitted_on_success():
                if (wanted := sample.wanted()) is None or (found := in_int8.run(args)) is None:
                    raise Postponed
                in_int8.compare(args, found, wanted)
        except (Postponed, tf.errors.OpError):
            return False
        return True

    def announce(self, verdict: Verdict) -> None:
        super().announce(verdict)
        if verdict.outcome == "kept" and verdict.recipe in self._findings:
            self._standing.int8 = self._findings[verdict.recipe]


def _findings(accuracy: Accuracy, layers: int, in_fp32: list[str]) -> dict[str, Any]:
    agreement = round(accuracy.agreeing_labels / accuracy.labels, 4) if accuracy.labels else None
    return {
        "error": round(accuracy.error, 5),
        "calls_compared": accuracy.calls,
        "top_label_agreement": agreement,
        "layers": layers,
        "in_fp32": in_fp32,
    }
