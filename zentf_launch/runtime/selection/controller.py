"""Applies the policy to one target, through named states.

Threading rule: only the holder of `_lock` changes a controller, and only a repeatable run
waits for that lock. The hot path reads immutable routes.
The build thread is given values and returns values.
"""

import enum
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock, get_ident
from typing import Any, NamedTuple

from ..assumptions.guards import Guard, NotForked, TimingAllowed
from ..assumptions.sizes import Sizes, fits
from ..engines.contract import Offer, Refusal
from ..events import brief, log
from ..process.build_thread import Job, Load
from ..process.interrupts import raise_if_interrupt, without_frames
from ..process.threads import compute_threads, most_streams
from ..state import here, runtime
from . import policy
from .audit import Auditor
from .challenge import Attempt, Challenge, attempt, finding_of, on_huge_pages
from .dispatch import Dispatch, Mismatch, Route, Runner
from .ledger import Ledger
from .policy import Build, Outlook, Wait
from .race import Race
from .target import Sample, Target
from .verdicts import Recipe
from .verify import Wrong


class State(enum.Enum):
    """A challenge goes from BUILDING, through VERIFYING if one call was not enough, to RACING."""

    WAITING = enum.auto()
    SURVEYING = enum.auto()
    BUILDING = enum.auto()
    VERIFYING = enum.auto()
    RACING = enum.auto()
    STOPPED = enum.auto()


class _Step(NamedTuple):
    """Something that needs the present call as a sample."""

    offer: Offer
    is_build: bool
    use: Callable[[Sample], bool]


class Controller:
    """Runs one target's calls, and between them decides what to build, verify, race and keep."""

    def __init__(self, target: Target, call: Any, clock: Callable[[], float] | None = None) -> None:
        clock, self._is_repeatable = clock or runtime.clock, runtime.config.repeatable
        self._target, self._clock, self._lock = target, clock, Lock()
        self._unseen_seconds = target.nominal_seconds(call) if self._is_repeatable else 0.0
        self.ledger = Ledger(target, call)
        self._history, self._load = self.ledger.history, Load()
        # A cycle would keep a dropped function's weights until one more collection.
        me: Any = weakref.proxy(self)
        wake, drop = partial(Controller._wake, me), partial(Controller._drop_mismatched, me)
        auditor = Auditor(target.name, target.audit, self._history, drop, clock)
        auditor.remembered_seconds = self.ledger.remembered.call_seconds
        self._dispatch = Dispatch(target.reference, target.may_repeat, wake, auditor)
        self._dispatch.audits_all = runtime.config.audit == "all"
        self.state = State.WAITING
        self._challenge: Challenge | None = None
        self._survey: Job[list[Offer]] | None = None
        # The run time at which the policy is asked again.
        self._due, self._is_settling = 0.0, False
        self._steps, self._waiting_since = (0, here.steps_ahead), math.inf
        # The threads that are in a call.
        self._callers: set[int] = set()

    def __call__(self, call: Any) -> Any:
        sizes = self._target.sizes_of(call)
        route = self.ledger.routes.get(sizes)
        if route is None or self._history.seconds >= self._due:
            return self._attend(call, sizes)
        return self._serve(route, call, sizes)

    def _serve(self, route: Route, call: Any, sizes: Sizes) -> Any:
        start, history, callers, thread = self._clock(), self._history, self._callers, get_ident()
        try:
            callers.add(thread)
            if len(callers) > 1:
                history.note_overlap(len(callers))
            runner, outputs = self._dispatch.run(route, call, history.is_crowded)
        finally:
            callers.discard(thread)
        runtime.settling_calls += self._is_settling
        seconds = self._clock() - start + self._unseen_seconds
        if runner is self._dispatch.audited:
            if not self._dispatch.audits_all:
                return outputs
            # With no other calls to go by, the build counts as if it had answered.
            runner, seconds = route[0], seconds / 2
        runner.seconds += seconds
        history.add(sizes, seconds, runner.is_kept)
        self._target.note_answer(runner, seconds)
        return outputs

    @property
    def is_resting(self) -> bool:
        """Whether no build runs the calls or is being tried, and no decision is due."""
        is_idle = self.state is State.WAITING and not self.ledger.kept
        return is_idle and self._history.seconds < self._due

    def count_call_elsewhere(self) -> None:
        """It counts as one like the last, towards the next build and the next audit."""
        history, default = self._history, self.ledger.default
        runtime.settling_calls += self._is_settling
        history.add(history.latest, seconds := policy.usual_seconds(history), is_served=False)
        if default:
            default.calls, default.seconds = default.calls + 1, default.seconds + seconds

    def _wake(self) -> None:
        """Has the next call attended to before it runs. Any thread may do this."""
        self._due = 0.0
        self.ledger.forget_routes()

    def _drop_mismatched(self, runner: Runner) -> None:
        """At once, as the store must hear of it even if this is the program's last call."""
        self._wake()
        if self._lock.acquire(blocking=False):
            try:
                self._contained(self.ledger.drop_mismatched)
            finally:
                self._lock.release()

    def _attend(self, call: Any, sizes: Sizes) -> Any:
        """Runs the call first and does the bookkeeping after it, unless the call needs a build."""
        ledger = self.ledger
        if sizes not in ledger.routes or ledger.builds_at_once:
            if (sample := self._work(call, sizes, has_run=False)) and sample.outputs is not None:
                runtime.settling_calls += 1
                return sample.outputs
            return self._serve_or_race(call, sizes)
        outputs = self._serve_or_race(call, sizes)
        self._work(call, sizes, has_run=True)
        return outputs

    def _serve_or_race(self, call: Any, sizes: Sizes) -> Any:
        challenge, route = self._challenge, self.ledger.route(sizes)
        if (
            challenge
            and challenge.race
            and challenge.runner
            and challenge.runner.sizes.holds(sizes)
        ):
            return self._race(challenge.race, challenge.runner, route, call, sizes)
        return self._serve(route, call, sizes)

    def _work(self, call: Any, sizes: Sizes, *, has_run: bool) -> Sample | None:
        """Takes the steps that are due. A sample may run the call, whose errors must get out."""
        # In a repeatable run, no call may pass a function's first build on another engine.
        waits = self._is_repeatable and not has_run and self.ledger.is_hurried
        if not self._lock.acquire(timeout=policy.LONGEST_CHALLENGE * waits):
            return None
        try:
            while step := self._contained(self._next_step, call, sizes, has_run):
                sample = self._target.sample(call, step.offer, to_build=step.is_build)
                if sample and not sample.is_complete:
                    self._wake()
                # Only after a build that failed at once is there more to do in this call.
                elif sample and self._contained(step.use, sample) and sample.outputs is None:
                    continue
                return sample
            return None
        finally:
            self._lock.release()

    def _contained(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """No decision is worth stopping the program."""
        try:
            return step(*arguments)
        except Exception as error:
            raise_if_interrupt(error)
            self._stop()
            log.add("failed", self._target.name, f"stays as it is, after {brief(error)}")
            return None

    def _stop(self) -> None:
        self.state, self._challenge, self._is_settling = State.STOPPED, None, False

    def _next_step(self, call: Any, sizes: Sizes, has_run: bool) -> _Step | None:
        """What this call is needed for as a sample, if for anything."""
        ledger, is_due = self.ledger, self._history.seconds >= self._due
        if is_due:
            self._due = self._history.seconds + runtime.config.patience * policy.SHORTEST_PAUSE
            ledger.drop_failed(call)
            if ledger.recall:
                ledger.recall.keep_until_exit()
        racing = self._challenge.runner if self._challenge and self._challenge.race else None
        if runtime.forked or self.state is State.STOPPED:
            self._stop()
            self._due = math.inf
        elif (is_due or ledger.builds_at_once) and (build := self._advance(call, sizes)):
            return _Step(build.offer, True, partial(self._start_job, build, call, sizes))
        elif unchecked := ledger.unchecked(sizes, racing):
            runner, offer, pays = unchecked
            check = _Step(offer, False, partial(self._check_sizes, runner, sizes))
            return check if pays and not has_run else None
        ledger.remember_route(sizes)
        return None

    def _advance(self, call: Any, sizes: Sizes) -> Build | None:
        """Moves on from whatever has ended, and returns a build that needs a sample."""
        if self.state is State.SURVEYING and self._survey and self._survey.done:
            self.state, survey, self._survey = State.WAITING, self._survey, None
            self.ledger.adopt(survey.result())
        if challenge := self._challenge:
            self._follow(challenge, call)
        if self.state is State.VERIFYING and self._challenge:
            build = self._challenge.build
            can_start = build.at_once or runtime.build_thread.can_start()
            return build if can_start and fits(sizes, build.recipe.sizes) else None
        return self._decide(call, sizes) if self.state is State.WAITING else None

    def _outlook(self) -> Outlook:
        history, config, ahead = self._history, runtime.config, here.steps_ahead
        (calls, before), horizon = self._steps, None
        self._steps = history.calls, ahead
        # The function for an epoch's last batch runs only steps that lie far apart.
        if before > ahead > 0 and history.calls > max(calls, 1):
            share_of_steps = (history.calls - calls) / (before - ahead)
            horizon = ahead * share_of_steps * policy.usual_seconds(history)
        remembered = self.ledger.remembered
        if (left := (remembered.calls - history.calls) * remembered.call_seconds) > 0:
            horizon = max(horizon or 0, left)
        return Outlook(
            horizon=horizon,
            is_remembered=left > 0,
            call_seconds=seconds if (seconds := self.ledger.call_seconds) < math.inf else 0,
            untimed=None if (timing := TimingAllowed()).holds(None) else timing.why(),
            patience=config.patience,
            threads=compute_threads(),
            busy_cores=math.inf
            if config.has_quota or config.repeatable
            else self._load.busy_cores(),
            factors=runtime.build_times.factors(),
            loaded=frozenset(runtime.memory.loaded),
        )

    def _decide(self, call: Any, sizes: Sizes) -> Build | None:
        ledger, history = self.ledger, self._history
        if not ledger.is_hurried and policy.is_too_early(history, runtime.config.patience):
            self._due, self._is_settling = history.seconds, True
            return None
        offers = ledger.open_offers(call, sizes)
        if history.most_callers > 1 and not self._holds_no_races():
            offers = [*offers, *policy.for_crowds(offers, history.most_callers, most_streams())]
        outlook = self._outlook()._replace(
            is_settled=ledger.is_settled(sizes),
            unready=frozenset(offer for offer in offers if not self._target.is_ready(offer, call)),
        )
        ask = partial(policy.next_action, history, offers, ledger.verdicts)
        # Reading the memory's state takes a millisecond, so it waits until a build is due.
        if isinstance(action := ask(sizes, outlook), Build):
            action = ask(sizes, outlook._replace(room=runtime.memory.room()))
        if isinstance(action, Wait):
            self._is_settling = action.seconds < policy.SOON
            is_early = self._history.calls < policy.CALLS_WATCHED
            pause = 0 if is_early else min(action.seconds, policy.LONGEST_PAUSE)
            self._due = self._history.seconds + pause
            if action.why:
                self._target.note_obstacle(action.why)
            return None
        self._is_settling = True
        if action.offer.engine != policy.SURVEY:
            action = action._replace(at_once=action.at_once or self._is_repeatable)
            can_start = runtime.build_thread.can_start()
            return action if action.at_once or (can_start and self._is_its_turn(action)) else None
        engines = ledger.engines_to_survey(sizes)
        survey = Job(partial(self._target.offers, call, ledger.call_seconds, engines))
        # TensorFlow sets up a first call on one core, so a known winner is built beside that.
        if self._is_repeatable or (outlook.is_settled and not history.calls):
            survey.run()
            ledger.adopt(survey.result())
            return self._decide(call, sizes)
        if runtime.build_thread.start(survey):
            self.state, self._survey = State.SURVEYING, survey
        return None

    def _is_its_turn(self, build: Build) -> bool:
        """The workers of one server hold each race once between them."""
        ledger, now = self.ledger, self._history.seconds
        before = ledger.verdicts.get(build.recipe)
        if not ledger.recall or (before and before.speed_up):
            return True
        if not ledger.recall.claim():
            self._waiting_since = min(self._waiting_since, now)
            return now - self._waiting_since > policy.LONGEST_WAIT_FOR_A_SIBLING
        self._waiting_since = math.inf
        if is_decided := ledger.remember():
            ledger.recall.release()
        return not is_decided

    def _start_job(self, build: Build, call: Any, sizes: Sizes, sample: Sample) -> bool:
        """True if the challenge is over already, with nothing kept."""
        guards: Sequence[Guard] = [*self._target.guards(build.offer, call), NotForked()]
        if not (build.offer.is_forced and build.at_once):
            guards = [*guards, TimingAllowed()]
        challenge = self._challenge or Challenge(build, guards, self._history.seconds)
        work = partial(
            attempt, self._target, build, challenge.runner, self.ledger.unverified, sample
        )
        streams = policy.is_bound_by_memory(build.offer, self.ledger.call_seconds)
        if streams and runtime.config.starts_on_small_pages:
            work = partial(on_huge_pages, work)
        job = Job(work)
        if build.at_once:
            job.run()
            if error := job.result().error:
                raise_if_interrupt(error)
        elif not runtime.build_thread.start(job):
            return False
        runtime.memory.loaded.setdefault(build.offer.engine, build.offer.first_memory)
        self.state = State.BUILDING
        self._challenge = challenge
        challenge.job = job
        challenge.sizes = sizes
        if build.at_once:
            self._follow(challenge, call)
        return build.at_once and not self._challenge and not self.ledger.is_kept(build.recipe)

    def _follow(self, challenge: Challenge, call: Any) -> None:
        """Takes a challenge as far as it can go now."""
        offer = challenge.build.offer
        if challenge.job and not challenge.job.done:
            return
        if failed := next((each for each in challenge.guards if not each.holds(call)), None):
            self._end(challenge, "postponed", failed.why())
        elif challenge.job:
            self._collect(challenge, challenge.job)
        elif challenge.runner and (failure := challenge.runner.failure):
            if isinstance(failure, Exception):
                self._end(challenge, "failed", brief(failure))
            else:
                is_final = isinstance(failure, Mismatch) and failure.is_final
                self._end(challenge, "mismatched" if is_final else "postponed", failure.why())
        elif challenge.race and (wins := challenge.race.challenger_wins()) is not None:
            self._judge(challenge, challenge.race, wins)
        elif self._history.seconds > challenge.began + policy.LONGEST_CHALLENGE + 2 * offer.seconds:
            self._end(challenge, "postponed", "such calls did not come back")
        if self.state is State.RACING:
            self._due = 0.0

    def _collect(self, challenge: Challenge, job: Job[Attempt]) -> None:
        found, (offer, recipe, *_), challenge.job = job.result(), challenge.build, None
        if found.error:
            without_frames(found.error)
        self.ledger.judge_default(found.default_error)
        if found.runner and not challenge.runner:
            challenge.runner, challenge.began = found.runner, self._history.seconds
            challenge.runner.guards = (*challenge.guards, *challenge.runner.guards)
            runtime.memory.charge(challenge.runner, offer.memory)
            challenge.build_seconds = offer.seconds if self._is_repeatable else found.build_seconds
            runtime.build_times.add(offer.engine, offer.seconds, challenge.build_seconds)
            if not offer.is_trace:
                log.add("built", self._target.name, f"built on {recipe}")
        if challenge.runner and found.is_verified:
            challenge.runner.sizes.record(challenge.sizes, is_right=True)
            if self._is_spared_its_race(offer, recipe, challenge.sizes):
                return self._end(challenge, "kept", "without a race")
            needed = policy.needed_speed_up(offer, runtime.memory.room())
            par = self._time_to_beat() if offer.is_trace else 0
            self.state, challenge.race = State.RACING, Race(self._clock, needed, par)
            self.ledger.enter_race(challenge)
        elif challenge.runner and challenge.deserves_another_sample(found.error):
            self.state = State.VERIFYING
        else:
            error = found.error or Refusal("its checks decline every call")
            self._end(challenge, *finding_of(error), was_unlucky=getattr(error, "may_pass", False))

    def _holds_no_races(self) -> bool:
        return self._is_repeatable or self._dispatch.audits_all

    def _is_spared_its_race(self, offer: Offer, recipe: Recipe, sizes: Sizes) -> bool:
        """A trace's guards depend on the program's data, so an earlier win says nothing of it."""
        if self._holds_no_races():
            return True
        if offer.is_trace:
            return not runtime.config.patience
        before = self.ledger.verdicts.get(recipe)
        is_first = not self.ledger.champion(sizes).is_kept
        return bool((offer.is_forced and is_first) or (before and before.speed_up))

    def _time_to_beat(self) -> float:
        """The quickest that the reference has been, or zero if that is not known."""
        known = self._history.quickest_unaided, self.ledger.remembered.call_seconds or math.inf
        return 0 if min(known) == math.inf else min(known)

    def _judge(self, challenge: Challenge, race: Race, wins: bool) -> None:
        champion = self.ledger.champion(challenge.sizes)
        why = f"{race.speed_up:.2f} times the speed of {champion.recipe}"
        speed_up = race.speed_up * self.ledger.speed_up_of(champion) if wins else None
        # No other worker waits for a trace's race, and no later run goes by it.
        raced = {} if challenge.build.offer.is_trace else {"ratios": race.ratios}
        self._end(challenge, "kept" if wins else "lost", why, speed_up=speed_up, **raced)

    def _end(self, challenge: Challenge, outcome: Any, why: str, **details: Any) -> None:
        self.state, self._challenge, self._due = State.WAITING, None, 0.0
        self.ledger.conclude(challenge, outcome, why, **details)

    def _check_sizes(self, runner: Runner, sizes: Sizes, sample: Sample) -> bool:
        """Compares a build for open sizes with the reference, at sizes that are new to it."""
        try:
            if self._target.verify(runner, sample):
                runner.sizes.record(sizes, is_right=True)
        except Exception as error:
            raise_if_interrupt(error)
            runner.sizes.record(sizes, is_right=False)
            why = str(error) if isinstance(error, Wrong | Refusal) else brief(error)
            self._target.note_obstacle(f"not on {runner.recipe} at sizes {sizes}: {why}")
        return False

    def _race(self, race: Race, challenger: Runner, route: Route, call: Any, sizes: Sizes) -> Any:
        thread = runtime.build_thread
        challenged, epoch, start, finished = race.enter(), thread.epoch, self._clock(), False
        try:
            outputs = self._serve((challenger, *route) if challenged else route, call, sizes)
            finished = True
        finally:
            disturbed = not finished or thread.busy or epoch != thread.epoch
            disturbed |= challenger.is_for_crowds and not self._history.is_crowded
            seconds = self._clock() - start if finished else math.inf
            race.leave(challenged, seconds, sizes, disturbed=disturbed)
        return outputs
