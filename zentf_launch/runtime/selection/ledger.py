"""One target's entries, plans and verdicts. Only the holder of the controller's lock writes."""

from collections.abc import Sequence
from typing import Any

from ..assumptions.guards import Guard
from ..assumptions.sizes import Sizes, fits, is_exact
from ..engines.contract import Plan
from ..events import brief
from ..process.interrupts import contained
from ..state import runtime
from . import policy
from .challenge import Trial
from .dispatch import Entry, Mismatch, Route
from .recall import Recall, Remembered
from .target import Target
from .verdicts import History, Outcome, Tally, Variant, Verdict
from .verify import Wrong

_MOST_ROUTES = 1024


def _stands_in(winner: Entry, other: Entry) -> bool:
    """False if the winner leaves some calls to the other: lone ones, or those unfit for int8."""
    is_rougher = winner.variant.precision.is_int8 and not other.variant.precision.is_int8
    return winner.is_for_crowds == other.is_for_crowds and not is_rougher


class Ledger:
    """What has been tried for a target, and what runs its calls now."""

    def __init__(self, target: Target, call: Any) -> None:
        self._target, self.history = target, History()
        self.verdicts: dict[Variant, Verdict] = {}
        # The fastest first.
        self.kept: Route = ()
        # For sizes that need no further decision, the entries to try in order.
        self.routes: dict[Sizes, Route] = {}
        self._first_plans = target.first_plans(call)
        self._surveyed: list[Plan] | None = None
        # Whether a build may be due before a call, and not only beside the program.
        self.builds_at_once = bool(self._first_plans)
        self._probes: dict[Plan, Sequence[Guard]] = {}
        # Of the entries that are kept or racing.
        self._plans: dict[Variant, Plan] = {}
        self.recall: Recall | None = None
        self.remembered = Remembered()
        # Whether the last survey asked only the engines that an earlier run kept.
        self._is_narrowed = False
        self._is_timed = not any(plan.is_forced for plan in self._first_plans)
        if runtime.store.folder and self._is_timed and (self._first_plans or target.survey):
            with contained():
                self.recall = Recall(
                    target.name, target.identity(call), self.history, self.verdicts
                )
            self.remember()
        verdicts, calls, seconds = self.remembered
        wait = policy.wait_for_winner(verdicts, calls * seconds)
        self.default = self._new_default(call, freeze=True, is_brief=wait > 0)
        # The unaided run time after which a default that was put off is built.
        self._default_due = 0 if self.default else wait
        # The default runs before anything is verified, so it is compared beside the first build.
        self.unverified = self.default

    def _has_mismatched(self, choice: Plan | Variant) -> bool:
        """An engine that failed an audit in one precision is not trusted with any other sizes."""
        found = (x.variant for x in self.verdicts.values() if x.outcome == "mismatched")
        return any((x.engine, x.precision) == (choice.engine, choice.precision) for x in found)

    def _new_default(self, call: Any, **options: bool) -> Entry | None:
        default = self._target.default(call, **options)
        return None if default and self._has_mismatched(default.variant) else default

    def remember(self) -> bool:
        """Takes in what the store holds. True if that has a verdict which is new here."""
        self.remembered = self.recall.load() if self.recall else Remembered()
        new = [each for each in self.remembered.verdicts if each.variant not in self.verdicts]
        self.verdicts.update((each.variant, each) for each in new)
        if new:
            self._target.note_remembered(new)
        return bool(new)

    @property
    def is_hurried(self) -> bool:
        """Whether a build may be due at the very first calls."""
        return bool(self.remembered.calls) or not self._is_timed

    def is_settled(self, sizes: Sizes) -> bool:
        """Whether an earlier run, about as long as this one, has held a race at these sizes."""
        raced = (each for each in self.remembered.verdicts if each.ratios)
        is_alike = self.history.calls <= policy.calls_expected(
            self.remembered.calls or self.history.calls
        )
        return is_alike and any(fits(sizes, each.variant.sizes) for each in raced)

    def engines_to_survey(self, sizes: Sizes) -> set[str] | None:
        self._is_narrowed = self.is_settled(sizes)
        winners = {x.variant.engine for x in self.verdicts.values() if x.outcome == "remembered"}
        return winners if self._is_narrowed else None

    def route(self, sizes: Sizes) -> Route:
        entries = (*self.kept, self.default)
        return tuple(each for each in entries if each and each.sizes.holds(sizes))

    def remember_route(self, sizes: Sizes) -> None:
        if len(self.routes) >= _MOST_ROUTES:
            self.forget_routes()
        if sizes not in self.routes:
            self.routes[sizes] = self.route(sizes)

    def forget_routes(self) -> None:
        self.routes = {}

    def champion(self, sizes: Sizes) -> Entry:
        entries = (x for x in self.route(sizes) if self.history.is_crowded or not x.is_for_crowds)
        return next(entries, self._target.reference)

    def is_kept(self, variant: Variant) -> bool:
        return any(each.variant == variant for each in self.kept)

    def speed_up_of(self, entry: Entry) -> float:
        return (self.verdicts[entry.variant].speed_up if entry.is_kept else None) or 1.0

    def adopt(self, plans: list[Plan]) -> None:
        self._surveyed = plans

    def _has_failed(self, plan: Plan) -> bool:
        own = [each.outcome for each in self.verdicts.values() if each.variant.follows(plan)]
        return bool(own) and {"wrong", "refused", "failed"}.issuperset(own)

    def _is_stable(self, plan: Plan, call: Any) -> bool:
        """A change in what a plan assumes starts its wait again. False if it can never hold."""
        probe = self._probes.get(plan)
        if probe is None or not all(guard.holds(call) for guard in probe):
            if probe is not None:
                self.history.stable_since[plan] = self.history.seconds
            probe = self._probes[plan] = self._target.guards(plan, call)
        return all(guard.holds(call) for guard in probe)

    def open_plans(self, call: Any, sizes: Sizes) -> list[Plan]:
        """Those that the policy may choose from."""
        if self._is_narrowed and not self.is_settled(sizes):
            self._surveyed = None
        plans = [x for x in self._first_plans if x.is_capture or not self._has_failed(x)]
        plans = [x for x in plans if not self._has_mismatched(x)]
        self.builds_at_once = bool(plans)
        survey = self._target.survey
        if not plans and self._surveyed is None:
            return [survey] if survey else []
        plans = plans or [x for x in self._surveyed or () if not self._has_mismatched(x)]
        if all(self._is_stable(plan, call) for plan in plans if plan.frozen):
            return plans
        # A weight can no longer be watched, so every engine must plan without it.
        self._first_plans, self._surveyed = self._target.first_plans(call), None
        self._probes, self.history.stable_since = {}, {}
        return []

    def unchecked(self, sizes: Sizes, racing: Entry | None) -> tuple[Entry, Plan, bool] | None:
        """An entry that lacks only a check of these sizes, its plan, and whether that pays now."""
        for entry in (racing, *self.kept):
            if entry and entry.sizes.could_admit(sizes) and not entry.failure:
                plan = self._plans[entry.variant]
                speed_up = self.verdicts[entry.variant].speed_up if entry.is_kept else None
                calls = self.history.by_sizes.get(sizes, Tally()).calls
                pays = policy.check_pays(plan, speed_up, calls, runtime.config.patience)
                return entry, plan, pays or entry.sizes.is_proven
            if entry and entry.is_kept and entry.sizes.holds(sizes):
                break
        return None

    def enter_race(self, trial: Trial) -> None:
        self._plans[trial.build.variant] = trial.build.plan
        self.forget_routes()

    def _record(
        self, variant: Variant, outcome: Outcome, why: str, odds: float, **known: Any
    ) -> None:
        before = self.verdicts.get(variant) or Verdict(variant, outcome)
        known = {name: value for name, value in known.items() if value is not None}
        verdict = self.verdicts[variant] = before._replace(
            outcome=outcome,
            why=why,
            at=self.history.seconds,
            at_call=self.history.calls,
            odds=before.odds * odds,
            **known,
        )
        self.forget_routes()
        self._target.announce(verdict)

    def conclude(
        self, trial: Trial, outcome: Outcome, why: str, *, was_unlucky: bool = False, **known: Any
    ) -> None:
        plan, variant, *_ = trial.build
        if outcome == "kept" and (winner := trial.entry):
            self._plans[variant], winner.is_kept, self.history.unserved = plan, True, Tally()
            self._admit(winner, plan, has_raced="ratios" in known)
        odds = policy.odds_after(outcome, was_unlucky=was_unlucky)
        self._record(variant, outcome, why, odds, build_seconds=trial.build_seconds, **known)
        if self.recall:
            # Other workers are waiting for what a race found.
            if "ratios" in known:
                self.recall.save(is_final=False)
            self.recall.release()

    def _admit(self, winner: Entry, plan: Plan, *, has_raced: bool) -> None:
        """One that was spared its race stays behind those that beat it when they last met."""
        before = self.verdicts.get(winner.variant)
        own = before.speed_up if before and not has_raced else None
        faster = [each for each in self.kept if own and self.speed_up_of(each) > own]
        rest = winner, *self._outlasting(winner, [x for x in self.kept if x not in faster])
        # A build for exact sizes is faster than one for open sizes, so it stays in front.
        self.kept = (*faster, *sorted(rest, key=lambda each: not self._is_specialised(each, plan)))

    @staticmethod
    def _is_specialised(entry: Entry, newest: Plan) -> bool:
        return is_exact(entry.variant.sizes) and entry.variant.follows(newest)

    def _outlasting(self, winner: Entry, beaten: list[Entry]) -> list[Entry]:
        """What a winner beat stays for when its weights change, unless that holds weights too."""
        others = []
        for entry in beaten:
            sizes = entry.variant.sizes
            is_covered = winner.variant.sizes is None or (
                sizes is not None and fits(sizes, winner.variant.sizes)
            )
            is_narrower = is_exact(sizes) and sizes != winner.variant.sizes
            is_replaced = is_covered and not is_narrower and _stands_in(winner, entry)
            if is_replaced and self._plans[entry.variant].frozen:
                self.verdicts[entry.variant] = self.verdicts[entry.variant]._replace(outcome="lost")
            else:
                others.append(entry)
        return others

    def judge_default(self, error: Wrong | bool | None) -> None:
        if error is not None:
            self.unverified = None
        if isinstance(error, Wrong) and self.default:
            self._drop_default(Verdict(self.default.variant, "wrong", str(error)), None)

    def _drop_default(self, verdict: Verdict, replacement: Entry | None) -> None:
        self.default = self.unverified = replacement
        self.forget_routes()
        self._target.announce(verdict)

    def drop_mismatched(self) -> None:
        """Takes out each entry that has failed an audit for good, with those like it."""
        for entry in filter(None, (*self.kept, self.default)):
            if isinstance(failure := entry.failure, Mismatch) and failure.is_final:
                self._record(entry.variant, "mismatched", failure.why(), 0)
                self.kept = tuple(x for x in self.kept if not self._has_mismatched(x.variant))
                if self.default and self._has_mismatched(self.default.variant):
                    self.default = self.unverified = None
                for variant, verdict in list(self.verdicts.items()):
                    if verdict.outcome == "kept" and not self.is_kept(variant):
                        self.verdicts[variant] = verdict._replace(outcome="mismatched")
                if self.recall:
                    self.recall.save(is_final=False)

    def drop_failed(self, call: Any) -> None:
        """Takes out the entries that the hot path has found broken."""
        self.drop_mismatched()
        if 0 < self._default_due < self.history.unaided.seconds:
            self._default_due = 0
            self.default = self.unverified = self._new_default(call, freeze=True)
            self.forget_routes()
        if self.default and (failure := self.default.failure):
            if isinstance(failure, Exception):
                self._drop_default(Verdict(self.default.variant, "failed", brief(failure)), None)
            else:
                verdict = Verdict(self.default.variant, "expired", failure.why())
                self._drop_default(verdict, self._new_default(call, freeze=False))
        for entry in self.kept:
            if failure := entry.failure:
                self.kept = tuple(each for each in self.kept if each is not entry)
                variant, self.history.unserved = entry.variant, Tally()
                if isinstance(failure, Exception):
                    self._record(variant, "failed", brief(failure), policy.odds_after("failed"))
                    continue
                paid = policy.has_paid_off(
                    self._plans[variant], self.verdicts[variant], entry.seconds
                )
                odds = policy.odds_after("expired", paid_off=paid)
                self._record(variant, "expired", failure.why(), odds)
