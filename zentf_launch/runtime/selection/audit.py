"""Compares a replacement with the program's own way on live calls, for as long as it is in use.

An audited call is run by the reference, whose answer the program gets. The replacement runs beside
it on copies of whatever it writes, so nothing is applied twice.
"""

import math
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from ..compat import core
from ..events import log
from ..process.interrupts import contained
from ..reporting import usage
from ..state import runtime
from . import policy
from .dispatch import Entry, Mismatch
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
                return Audit(outputs, wrong.error, wrong)
    return Audit(outputs)


def may_audit() -> bool:
    """The reference rounds in its own way, so the moment of an audit shows in the last bits."""
    return runtime.config.audit != "off" and not core.is_deterministic()


def count(error: float) -> None:
    """For the row of the report that is running."""
    if site := usage.running.site:
        site.audits, site.largest_error = site.audits + 1, max(site.largest_error, error)


def warn(name: str, replacement: str, wrong: Wrong, outcome: str) -> None:
    line = usage.running.site.line if usage.running.site else None
    subject = f"{name} at {line.where}" if line else name
    text = f"{replacement} failed an audit, as {wrong}. {outcome}; earlier answers may be off too"
    log.add("mismatched", subject, text)


class Auditor:
    """Decides which of one target's calls are audited, and acts on what they show.

    `audit` is the target's. `on_failure` is called once an entry has been found wrong.
    """

    def __init__(
        self,
        name: str,
        audit: Callable[[Entry, Any], Audit | None],
        history: History,
        on_failure: Callable[[Entry], None],
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self._name, self._audit, self._history = name, audit, history
        self._on_failure, self._clock = on_failure, clock
        # What a call of the reference took in an earlier run, for when it has not run in this one.
        self.remembered_seconds = 0.0
        self._has_run_reference = False

    def _reference_seconds(self, entry: Entry) -> float:
        unaided = self._history.unaided
        if unaided.calls > 1:
            return unaided.seconds / (unaided.calls - 1)
        return self.remembered_seconds or entry.seconds / entry.calls

    def _is_due(self, entry: Entry, call: Any) -> bool:
        """Also sets when the entry is looked at next."""
        state, reference_seconds = entry.audits, self._reference_seconds(entry)
        # TensorFlow sets a graph up at its first call, and a default build has spared it that.
        is_set_up = entry.is_kept or self._has_run_reference
        set_up = 0 if is_set_up else self._history.first_seconds
        cost = state.cost or policy.audit_cost(reference_seconds, set_up)
        is_early = entry.calls >= state.at_call
        if is_early:
            state.at_call = policy.next_early_audit(entry.calls)
        state.at_seconds = state.since + policy.run_time_between_audits(cost)
        pays = policy.early_audit_pays(
            entry.calls, runtime.config.patience * cost, reference_seconds
        )
        return (
            entry.seconds >= state.at_seconds
            or state.doubt > 0
            or (is_early and pays)
            or bool(entry.wants_audit and entry.wants_audit(call))
        )

    def __call__(self, entry: Entry, call: Any) -> Any:
        """The reference's answer, or None if this call is not audited after all."""
        state = entry.audits
        if not may_audit():
            state.at_call = state.at_seconds = math.inf
            return None
        if not self._is_due(entry, call):
            return None
        start = self._clock()
        runtime.worker.note_other_work()
        audit = self._audit(entry, call)
        state.since, self._has_run_reference = entry.seconds, True
        if audit:
            state.cost = self._clock() - start
            self._judge(entry, audit)
        wait = policy.run_time_between_audits(state.cost or self._reference_seconds(entry))
        state.at_seconds = state.since + (0 if state.doubt > 0 and audit else wait)
        return audit and audit.outputs

    def _judge(self, entry: Entry, audit: Audit) -> None:
        state, wrong = entry.audits, audit.wrong
        if audit.error is not None:
            count(audit.error)
        state.doubt = policy.doubt_after(state.doubt, wrong.is_slight if wrong else None)
        if wrong and state.doubt > entry.variant.precision.samples and not entry.failure:
            entry.failure = Mismatch(str(wrong), is_final=not entry.variant.precision.is_int8)
            engine = "its trace" if entry.variant.engine == policy.TRACE else None
            outcome = "It is dropped" if entry.failure.is_final else "It is calibrated again"
            warn(self._name, engine or f"its build on {entry.variant}", wrong, outcome)
            self._on_failure(entry)
