"""Compares a replacement with the program's own way on live calls, for as long as it is in use.

An audited call is run by the reference, whose answer the program gets. The replacement runs beside
it on copies of whatever it writes, so nothing is applied twice. In a repeatable run an audit leaves
all as it was, and the replacement answers.
"""

import contextlib
import math
import os
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from ..assumptions.precision import allowed_by
from ..compat import core
from ..events import log
from ..process.interrupts import contained, without_frames
from ..reporting.usage import Site
from ..state import here, runtime
from . import policy
from .dispatch import Mismatch, Runner
from .verdicts import History
from .verify import Wrong


class Audit(NamedTuple):
    """One audited call."""

    # The reference's answer.
    outputs: Any
    # How far the replacement was off. None if this call could show nothing.
    error: float | None = None
    wrong: Wrong | None = None


def audit_of(
    outputs: Any, compare: Callable[[], float | None], is_excused: Callable[[Wrong], bool]
) -> Audit:
    """`compare` gives the error or raises `Wrong`. No failure of either stops the program."""
    with contained():
        try:
            return Audit(outputs, compare())
        except Wrong as wrong:
            if not is_excused(wrong):
                return Audit(outputs, wrong.error, without_frames(wrong))
    return Audit(outputs)


def may_audit() -> bool:
    """The reference rounds in its own way, so the moment of an audit shows in the last bits."""
    config = runtime.config
    if config.audit == "auto":
        return config.repeatable or not core.is_deterministic()
    return config.audit == "all"


def is_unseen() -> bool:
    """Whether an audit must leave all as it was, for the replacement to answer."""
    return runtime.config.repeatable and runtime.config.audit != "all"


def count(error: float, limit: float, site: Site | None, wrong: Wrong | None = None) -> None:
    """For a row of the report."""
    if wrong and (path := runtime.config.failed_audits):
        with contextlib.suppress(OSError):
            # A size needs no room on a full disk.
            os.truncate(path, 1)
    if site:
        site.audits, site.largest_error = site.audits + 1, max(site.largest_error, error)
        site.limit = max(site.limit, limit)
        site.failed_audit = site.failed_audit or (str(wrong) if wrong else "")


def warn(name: str, replacement: str, wrong: Wrong, outcome: str) -> None:
    line = here.site.line if here.site else None
    subject = f"{name} at {line.where}" if line else name
    text = f"{replacement} failed an audit, as {wrong}. {outcome}"
    has_answered = runtime.config.audit != "all"
    log.add("mismatched", subject, text + "; earlier answers may be off too" * has_answered)


class Auditor:
    """Decides which of one target's calls are audited, and acts on what they show.

    `audit` is the target's. `on_failure` is called once a runner has been found wrong.
    """

    def __init__(
        self,
        name: str,
        audit: Callable[[Runner, Any], Audit | None],
        history: History,
        on_failure: Callable[[Runner], None],
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self._name, self._audit, self._history = name, audit, history
        self._on_failure, self._clock = on_failure, clock
        # What a call of the reference took in an earlier run, for when it has not run in this one.
        self.remembered_seconds = 0.0
        self._has_run_reference = False

    def _reference_seconds(self, runner: Runner) -> float:
        unaided = self._history.unaided
        if unaided.calls > 1:
            return unaided.seconds / (unaided.calls - 1)
        return self.remembered_seconds or runner.seconds / runner.calls

    def _least_cost(self, runner: Runner) -> float:
        """A counting clock does not see the time of a graph."""
        return policy.audit_cost(self._reference_seconds(runner), 0) * runtime.config.repeatable

    def _is_due(self, runner: Runner, call: Any) -> bool:
        """Also sets when the runner is looked at next."""
        state, reference_seconds = runner.audits, self._reference_seconds(runner)
        # TensorFlow sets a graph up at its first call, and a default build has spared it that.
        is_set_up = runner.is_kept or self._has_run_reference
        set_up = 0 if is_set_up else self._history.first_seconds
        cost = state.cost or policy.audit_cost(reference_seconds, set_up)
        is_early = runner.calls >= state.at_call
        if is_early:
            state.at_call = policy.next_early_audit(runner.calls)
        state.at_seconds = state.since + policy.run_time_between_audits(cost)
        pays = policy.early_audit_pays(
            runner.calls, runtime.config.patience * cost, reference_seconds
        )
        return (
            runtime.config.audit == "all"
            or runner.seconds >= state.at_seconds
            or state.doubt > 0
            or (is_early and pays)
            or bool(runner.wants_audit and runner.wants_audit(call))
        )

    def __call__(self, runner: Runner, call: Any) -> Any:
        """The reference's answer, or None if this call is not audited after all."""
        state = runner.audits
        if not may_audit():
            state.at_call = state.at_seconds = math.inf
            return None
        if not self._is_due(runner, call):
            return None
        start = self._clock()
        runtime.build_thread.note_other_work()
        audit = self._audit(runner, call)
        state.since, self._has_run_reference = runner.seconds, True
        if audit:
            state.cost = max(self._clock() - start, self._least_cost(runner))
            self._judge(runner, audit)
        wait = policy.run_time_between_audits(state.cost or self._reference_seconds(runner))
        state.at_seconds = state.since + (0 if state.doubt > 0 and audit else wait)
        return None if is_unseen() or not audit else audit.outputs

    @staticmethod
    def _limit(runner: Runner) -> float:
        precision, config = runner.recipe.precision, runtime.config
        if runner.recipe.engine == policy.TRACE:
            precision = allowed_by(config)[0]
        return (config.int8_tolerance or 0) if precision.is_int8 else precision.tolerance

    def _judge(self, runner: Runner, audit: Audit) -> None:
        state, wrong = runner.audits, audit.wrong
        if audit.error is not None:
            count(audit.error, self._limit(runner), here.site, wrong)
        state.doubt = policy.doubt_after(state.doubt, wrong.is_slight if wrong else None)
        if wrong and state.doubt > runner.recipe.precision.samples and not runner.failure:
            runner.failure = Mismatch(str(wrong), is_final=not runner.recipe.precision.is_int8)
            engine = "its trace" if runner.recipe.engine == policy.TRACE else None
            outcome = "It is dropped" if runner.failure.is_final else "It is calibrated again"
            warn(self._name, engine or f"its build on {runner.recipe}", wrong, outcome)
            self._on_failure(runner)
