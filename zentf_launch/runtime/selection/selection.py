"""One function's way through wait, build, verify, race and keep."""

import math
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import tensorflow as tf

from .. import compat
from ..config import Config
from ..engines import Lineup
from ..engines.contract import Engine, Refusal
from ..events import Kind, brief, log
from ..graph.traced import Traced
from ..usage import Outcome, steps_ahead
from . import payoff
from .background import Background, background
from .candidate import Candidate, Shapes, label
from .race import Race
from .runner import Runner, watchable
from .schedule import Prospect, Schedule
from .trial import Trial, Wrong
from .verify import Snapshot

# Run time between two looks at the schedule.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
# A benchmark goes on warming up while a build is due within this much run time.
_SOON = 8.0
# After this much run time, a race for shapes that do not come back is called off.
_LONGEST_RACE = 30.0


class Selection:
    def __init__(
        self,
        traced: Traced,
        args: Sequence[Any],
        lineup: Lineup,
        config: Config,
        outcome: Outcome,
        clock: Callable[[], float] = perf_counter,
        worker: Background = background,
    ) -> None:
        self._traced, self._lineup, self._outcome = traced, lineup, outcome
        self._clock, self._worker = clock, worker
        self._patience, self._precision = config.patience, "bf16" if config.amp else "fp32"
        self._open = traced.open_shapes
        self._runner = Runner(traced, lineup.starters, args)
        self._schedule = Schedule(bool(self._open))
        self._trial: Trial | None = None
        self._deciding = threading.Lock()
        self._looked = False
        self._forced = self._prospects(lineup.forced, args)
        self._schedule.prospects = list(self._forced)
        self._due = self._patience * payoff.seconds_before_looking(traced.size)
        outcome.settling = bool(lineup.challengers)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        shapes = tuple([compat.shape_of(args[at]) for at in self._open]) if self._open else None
        if self._forced:
            self._force(shapes, args)
        trial, candidate = self._trial, self._runner.best(shapes)
        while candidate.held and candidate.held.is_stale(args):
            self._expire(candidate, args)
            candidate = self._runner.best(shapes)
        if trial and trial.race and trial.covers(shapes):
            return self._race(trial, trial.race, candidate, shapes, args)
        # The first call is mostly set-up, which earns nothing.
        earns, start = self._runner.first.has_run or candidate.has_run, self._clock()
        outputs = self._runner.run(candidate, args)
        seconds = self._clock() - start
        self._outcome.add(candidate, seconds)
        if earns and not self._worker.busy:
            candidate.seconds += seconds
            self._schedule.count(shapes, seconds, steps_ahead())
        if self._schedule.spent >= self._due or (
            not self._looked and self._schedule.foreseen > self._due
        ):
            known = outputs if self._runner.is_reference(candidate) else None
            self._decide(self._advance, shapes, args, known)
        return outputs

    def _note(self, kind: Kind, text: str) -> None:
        log.add(kind, self._runner.subject, text)
        self._outcome.note(kind, text)

    def _decide(self, step: Callable[..., None], *arguments: Any) -> None:
        """No decision is worth making another thread wait, or stopping the program."""
        if self._deciding.acquire(blocking=False):
            try:
                step(*arguments)
            except Exception as error:
                self._due, self._forced, self._trial = math.inf, [], None
                self._outcome.settling = False
                self._note("failed", f"stays as it is, after {brief(error)}")
            finally:
                self._deciding.release()

    def _prospects(self, engines: Sequence[Engine], args: Sequence[Any]) -> list[Prospect]:
        found: list[Prospect] = []
        try:
            if engines:
                graph, handles = self._traced.graph(), watchable(self._traced, args)
                self._outcome.mostly_products = payoff.is_mostly_products(
                    graph, self._schedule.quickest
                )
            for engine in engines:
                graph.fixed = {graph.args[at] for at in handles if engine.holds_weights}
                if reason := engine.refusal(graph):
                    self._note("refused", f"not on {engine.name}: {reason}")
                elif not self._is_first(engine):
                    wait = payoff.seconds_before_building(
                        engine, graph, args, self._schedule.quickest
                    )
                    holds = [at for at in handles if graph.args[at] in graph.fixed]
                    found.append(Prospect(engine, self._patience * wait, holds))
        except Exception as error:
            if self._traced.is_alive():
                self._note("failed", f"stays as it is, after {brief(error)}")
        return found

    def _is_first(self, engine: Engine) -> bool:
        """As when the plugin refused the function, and its challenger runs it already."""
        first = self._runner.first.engine
        return type(engine) is type(first) and engine.precision == first.precision

    def _force(self, shapes: Shapes, args: Sequence[Any]) -> None:
        def build_now(prospect: Prospect, target: Shapes) -> None:
            trial = self._trial or self._open_trial(prospect, target, args)
            self._attempt(trial, trial.snapshot(args))

        for prospect in self._forced:
            if self._runner.best(shapes) is not self._runner.first or (
                prospect.proven and prospect.holds
            ):
                return
            trial = self._trial
            if trial and trial.prospect is prospect and trial.covers(shapes):
                self._decide(build_now, prospect, trial.shapes)
            elif not trial and None not in prospect.tried:
                for target in self._schedule.untried(prospect, shapes)[:1]:
                    self._decide(build_now, prospect, target)

    def _open_trial(self, prospect: Prospect, shapes: Shapes, args: Sequence[Any]) -> Trial:
        self._schedule.watch(prospect, args)
        prospect.tried.add(shapes)
        self._trial = Trial(self._traced, prospect, shapes, self._schedule.spent)
        return self._trial

    def _advance(self, shapes: Shapes, args: Sequence[Any], results: list[Any] | None) -> None:
        schedule, trial = self._schedule, self._trial
        self._due = schedule.spent + self._patience * _SHORTEST_PAUSE
        if self._worker.busy:
            return
        if not self._looked:
            self._worker.start(lambda: self._look(args))
            return
        if trial and schedule.spent > trial.began + _LONGEST_RACE + 2 * trial.prospect.wait:
            trial = self._trial = None
        if trial is None:
            for each in schedule.prospects:
                if schedule.untried(each, shapes):
                    schedule.watch(each, args)
            remaining, prospect, target = schedule.next(shapes, self._runner.best(shapes).engine)
            self._outcome.settling = remaining < _SOON
            if remaining > 0 or prospect is None:
                self._due += min(remaining, _LONGEST_PAUSE)
                return
            trial = self._open_trial(prospect, target, args)
        if not trial.race and trial.covers(shapes):
            snapshot = trial.snapshot(args, results)
            self._worker.start(lambda: self._attempt(trial, snapshot))

    def _look(self, args: Sequence[Any]) -> None:
        prospects = self._prospects(self._lineup.challengers, args)
        for each in prospects:
            # Nothing is known of the weights before now.
            each.quiet_since = self._schedule.spent if each.holds and self._traced.written else 0
            self._schedule.watch(each, args)
        self._schedule.prospects += prospects
        self._looked = True

    def _attempt(self, trial: Trial, snapshot: Snapshot) -> None:
        """Builds and verifies."""
        name = label(trial.prospect.engine)
        try:
            trial.build(snapshot)
            if self._worker.program_has_ended or self._abandon_if_stale(trial, None):
                return
            if not trial.verify(snapshot, self._runner.reference, self._precision):
                return
        except Exception as error:
            if not self._abandon_if_stale(trial, None):
                self._trial = None
                self._note_failure(name, error)
            return
        prospect = trial.prospect
        if (prospect in self._forced and not self._runner.kept) or trial.shapes in prospect.proven:
            self._keep(trial, prospect.proven.get(trial.shapes), "without a race")
        elif prospect in self._forced and not prospect.engine.any_shape:
            self._keep(trial, None, "without a race")
        elif self._lineup.races:
            trial.race = Race(self._clock)
        else:
            self._trial = None

    def _note_failure(self, name: str, error: Exception) -> None:
        if isinstance(error, Wrong):
            self._note("wrong", f"not on {name}: {error}")
        elif isinstance(error, Refusal | tf.errors.OpError):
            if reason := str(error) if isinstance(error, Refusal) else brief(error):
                self._note("refused", f"not on {name}: {reason}")
        elif self._traced.is_alive():
            self._note("failed", f"not on {name}, after {brief(error)}")

    def _keep(self, trial: Trial, speed_up: float | None, why: str) -> None:
        assert trial.candidate
        trial.candidate.speed_up = trial.prospect.proven[trial.shapes] = speed_up
        self._runner.keep(trial.candidate)
        self._trial = None
        self._note("kept", f"{label(trial.prospect.engine)} kept: {why}")

    def _wait_again(self, prospect: Prospect, shapes: Shapes, *, paid_off: bool) -> None:
        prospect.tried.discard(shapes)
        prospect.wait *= 1 if paid_off else 2
        self._due = 0

    def _abandon_if_stale(self, trial: Trial, args: Sequence[Any] | None) -> bool:
        held = trial.held
        if not (held and (held.watch.tripped if args is None else held.is_stale(args))):
            return False
        self._trial = None
        self._wait_again(trial.prospect, trial.shapes, paid_off=False)
        return True

    def _expire(self, candidate: Candidate, args: Sequence[Any]) -> None:
        self._runner.drop(candidate, args)
        self._note("expired", f"{label(candidate.engine)} unfrozen: a weight changed")
        saved = candidate.seconds * ((candidate.speed_up or 2) - 1)
        for prospect in self._schedule.prospects:
            if prospect.engine is candidate.engine:
                self._wait_again(prospect, candidate.shapes, paid_off=saved >= prospect.wait)

    def _race(
        self, trial: Trial, race: Race, champion: Candidate, shapes: Shapes, args: Sequence[Any]
    ) -> list[Any]:
        if self._abandon_if_stale(trial, args):
            return self._runner.run(champion, args)
        assert trial.candidate
        challenged, epoch, start = race.enter(), self._worker.epoch, self._clock()
        candidate, finished = trial.candidate if challenged else champion, False
        try:
            outputs = self._runner.run(candidate, args)
            finished = True
        finally:
            seconds = self._clock() - start
            disturbed = not finished or self._worker.busy or epoch != self._worker.epoch
            race.leave(challenged, seconds, shapes, disturbed=disturbed)
        self._outcome.add(candidate, seconds)
        self._schedule.count(shapes, seconds, steps_ahead())
        self._decide(self._judge, trial, race, champion)
        return outputs

    def _judge(self, trial: Trial, race: Race, champion: Candidate) -> None:
        if trial is not self._trial or (wins := race.challenger_wins()) is None:
            return
        verdict = f"{race.speed_up:.2f} times the speed of {label(champion.engine)}"
        if wins:
            before = 1.0 if champion is self._runner.first else champion.speed_up
            self._keep(trial, before and before * race.speed_up, verdict)
        else:
            self._trial = None
            self._note("lost", f"{label(trial.prospect.engine)} dropped: {verdict}")
