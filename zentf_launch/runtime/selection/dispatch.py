"""The hot path: runs a call on the first runner whose guards hold. It takes no lock."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..assumptions.guards import Guard, SizeGuard
from ..engines.contract import ALONE
from ..process.interrupts import raise_if_interrupt, without_frames
from . import policy
from .verdicts import Recipe


class Mismatch(NamedTuple):
    """An audit found a runner wrong. Unless that is final, its engine may build it again."""

    text: str
    is_final: bool

    def holds(self, call: Any) -> bool:
        return False

    def why(self) -> str:
        return self.text


class Audits:
    """When a runner is next looked at for an audit, and what its audits have cost and shown."""

    def __init__(self) -> None:
        self.at_call, self.at_seconds = policy.next_early_audit(0), math.inf
        # The runner's run time at its last audit, and what that audit took.
        self.since = self.cost = 0.0
        self.doubt = 0.0


class Runner:
    """An executable and all that it assumes. It returns None for a call that it declines."""

    def __init__(
        self,
        recipe: Recipe,
        executable: Callable[[Any], Any],
        guards: Sequence[Guard] = (),
        *,
        is_proven: bool = True,
    ) -> None:
        self.recipe, self.executable, self.guards = recipe, executable, tuple(guards)
        self.sizes = SizeGuard(recipe.sizes, is_proven=is_proven)
        # The guard that failed or the error that it raised. It never runs again after either.
        self.failure: Guard | Exception | None = None
        self.is_for_crowds = recipe.sharing != ALONE
        self.has_run = self.is_kept = False
        self.calls, self.seconds, self.audits = 0, 0.0, Audits()
        # Says whether a call is one that should be audited, whatever the schedule says.
        self.wants_audit: Callable[[Any], bool] | None = None
        self.declined = self.rest = 0

    def holds(self, call: Any) -> bool:
        for guard in self.guards:
            if not guard.holds(call):
                self.failure = self.failure or guard
                break
        return self.failure is None


Route = tuple[Runner, ...]


class Dispatch:
    """Runs routes, and falls back on `reference`, which is the program's own way.

    `may_repeat` says whether a call can be run again after a runner's error. `audit` gives the
    reference's answer to a call that it chose to audit, and otherwise None.
    """

    def __init__(
        self,
        reference: Runner,
        may_repeat: Callable[[Runner, Exception], bool],
        on_failure: Callable[[], None],
        audit: Callable[[Runner, Any], Any],
    ) -> None:
        # The runner that is said to have answered an audited call, whose time is not a usual one.
        self.audited, self._audit = Runner(reference.recipe, reference.executable), audit
        self.reference, self._may_repeat, self._on_failure = reference, may_repeat, on_failure
        # Whether the program gets nothing but the reference's answers.
        self.audits_all = False

    def run(self, route: Route, call: Any, is_crowded: bool) -> tuple[Runner, Any]:
        """The runner that answered, and its answer."""
        for runner in route:
            if not runner.holds(call):
                self._on_failure()
                continue
            if runner.is_for_crowds and not is_crowded:
                continue
            if runner.rest > 0:
                runner.rest -= 1
                continue
            runner.calls, due = runner.calls + 1, runner.audits
            is_due = runner.calls >= due.at_call or runner.seconds >= due.at_seconds
            if is_due or runner.wants_audit or self.audits_all:
                if (outputs := self._audit(runner, call)) is not None:
                    return self.audited, outputs
                if self.audits_all:
                    break
                if runner.failure:
                    continue
            try:
                outputs = runner.executable(call)
            except Exception as error:
                raise_if_interrupt(error)
                if not self._may_repeat(runner, error):
                    raise
                failure = without_frames(error)
            else:
                runner.has_run = True
                if outputs is not None:
                    runner.declined = 0
                    return runner, outputs
                runner.declined += 1
                runner.rest = policy.rest_after(runner.declined)
                continue
            # If the reference raises too, the error is the program's, and the runner stays.
            outputs = self.reference.executable(call)
            runner.failure = failure
            self._on_failure()
            return self.reference, outputs
        return self.reference, self.reference.executable(call)
