"""One target's runners, offers and verdicts. Only the holder of the controller's lock writes."""

import math
from collections.abc import Sequence
from typing import Any

from ..assumptions.guards import Guard
from ..assumptions.sizes import Sizes, fits, is_exact
from ..engines.contract import Offer
from ..events import brief
from ..process.interrupts import contained
from ..state import runtime
from . import policy
from .challenge import Challenge
from .dispatch import Mismatch, Route, Runner
from .recall import Recall, Remembered
from .target import Target
from .verdicts import History, Outcome, Recipe, Tally, Verdict
from .verify import Wrong

_MOST_ROUTES = 1024


def _stands_in(winner: Runner, other: Runner) -> bool:
    """False if the winner leaves some calls to the other: lone ones, or those unfit for int8."""
    is_rougher = winner.recipe.precision.is_int8 and not other.recipe.precision.is_int8
    return winner.is_for_crowds == other.is_for_crowds and not is_rougher


class Ledger:
    """What has been tried for a target, and what runs its calls now."""

    def __init__(self, target: Target, call: Any) -> None:
        self._target, self.history = target, History()
        self.verdicts: dict[Recipe, Verdict] = {}
        # The fastest first.
        self.kept: Route = ()
        # For sizes that need no further decision, the runners to try in order.
        self.routes: dict[Sizes, Route] = {}
        self._first_offers = target.first_offers(call)
        self._surveyed: list[Offer] | None = None
        # Whether a build may be due before a call, and not only beside the program.
        self.builds_at_once = bool(self._first_offers)
        self._probes: dict[Offer, Sequence[Guard]] = {}
        # The offers behind the runners that are kept or racing.
        self._offers: dict[Recipe, Offer] = {}
        self.recall: Recall | None = None
        self.remembered = Remembered()
        # Whether the last survey asked only the engines that an earlier run kept.
        self._is_narrowed = False
        self._is_timed = not any(offer.is_forced for offer in self._first_offers)
        if runtime.store.folder and self._is_timed and (self._first_offers or target.survey):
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

    def _has_mismatched(self, choice: Offer | Recipe) -> bool:
        """An engine that failed an audit in one precision is not trusted with any other sizes."""
        found = (x.recipe for x in self.verdicts.values() if x.outcome == "mismatched")
        return any((x.engine, x.precision) == (choice.engine, choice.precision) for x in found)

    def _new_default(self, call: Any, **options: bool) -> Runner | None:
        default = self._target.default(call, **options)
        return None if default and self._has_mismatched(default.recipe) else default

    def remember(self) -> bool:
        """Takes in what the store holds. True if that has a verdict which is new here."""
        self.remembered = self.recall.load() if self.recall else Remembered()
        new = [each for each in self.remembered.verdicts if each.recipe not in self.verdicts]
        self.verdicts.update((each.recipe, each) for each in new)
        if new:
            self._target.note_remembered(new)
        return bool(new)

    @property
    def is_hurried(self) -> bool:
        """Whether a build may be due at the very first calls."""
        return bool(self.remembered.calls) or not self._is_timed

    @property
    def call_seconds(self) -> float:
        """Of the quickest call, or a usual one in the last run. Infinite until one is known."""
        return min(self.history.quickest, self.remembered.call_seconds or math.inf)

    def is_settled(self, sizes: Sizes) -> bool:
        """Whether an earlier run, about as long as this one, has held a race at these sizes."""
        raced = (each for each in self.remembered.verdicts if each.ratios)
        is_alike = self.history.calls <= policy.calls_expected(
            self.remembered.calls or self.history.calls
        )
        return is_alike and any(fits(sizes, each.recipe.sizes) for each in raced)

    def engines_to_survey(self, sizes: Sizes) -> set[str] | None:
        self._is_narrowed = self.is_settled(sizes)
        winners = {x.recipe.engine for x in self.verdicts.values() if x.outcome == "remembered"}
        return winners if self._is_narrowed else None

    def route(self, sizes: Sizes) -> Route:
        runners = (*self.kept, self.default)
        return tuple(each for each in runners if each and each.sizes.holds(sizes))

    def remember_route(self, sizes: Sizes) -> None:
        if len(self.routes) >= _MOST_ROUTES:
            self.forget_routes()
        if sizes not in self.routes:
            self.routes[sizes] = self.route(sizes)

    def forget_routes(self) -> None:
        self.routes = {}

    def champion(self, sizes: Sizes) -> Runner:
        runners = (x for x in self.route(sizes) if self.history.is_crowded or not x.is_for_crowds)
        return next(runners, self._target.reference)

    def is_kept(self, recipe: Recipe) -> bool:
        return any(each.recipe == recipe for each in self.kept)

    def speed_up_of(self, runner: Runner) -> float:
        return (self.verdicts[runner.recipe].speed_up if runner.is_kept else None) or 1.0

    def adopt(self, offers: list[Offer]) -> None:
        self._surveyed = offers

    def _has_failed(self, offer: Offer) -> bool:
        own = [each.outcome for each in self.verdicts.values() if each.recipe.follows(offer)]
        return bool(own) and {"wrong", "refused", "failed"}.issuperset(own)

    def _is_stable(self, offer: Offer, call: Any) -> bool:
        """A change in what an offer assumes starts its wait again. False if it can never hold."""
        probe = self._probes.get(offer)
        if probe is None or not all(guard.holds(call) for guard in probe):
            if probe is not None:
                self.history.stable_since[offer] = self.history.seconds
            probe = self._probes[offer] = self._target.guards(offer, call)
        return all(guard.holds(call) for guard in probe)

    def open_offers(self, call: Any, sizes: Sizes) -> list[Offer]:
        """The offers that the policy may choose from."""
        if self._is_narrowed and not self.is_settled(sizes):
            self._surveyed = None
        offers = [x for x in self._first_offers if x.is_trace or not self._has_failed(x)]
        offers = [x for x in offers if not self._has_mismatched(x)]
        self.builds_at_once = bool(offers)
        survey = self._target.survey
        if not offers and self._surveyed is None:
            return [survey] if survey else []
        offers = offers or [x for x in self._surveyed or () if not self._has_mismatched(x)]
        if all(self._is_stable(offer, call) for offer in offers if offer.frozen):
            return offers
        # A weight can no longer be watched, so every engine must make a new offer without it.
        self._first_offers, self._surveyed = self._target.first_offers(call), None
        self._probes, self.history.stable_since = {}, {}
        return []

    def unchecked(self, sizes: Sizes, racing: Runner | None) -> tuple[Runner, Offer, bool] | None:
        """A runner that lacks only a check of these sizes, its offer, and whether that pays now."""
        for runner in (racing, *self.kept):
            if runner and runner.sizes.could_admit(sizes) and not runner.failure:
                offer = self._offers[runner.recipe]
                speed_up = self.verdicts[runner.recipe].speed_up if runner.is_kept else None
                calls = self.history.by_sizes.get(sizes, Tally()).calls
                pays = policy.check_pays(offer, speed_up, calls, runtime.config.patience)
                return runner, offer, pays or runner.sizes.is_proven
            if runner and runner.is_kept and runner.sizes.holds(sizes):
                break
        return None

    def enter_race(self, challenge: Challenge) -> None:
        self._offers[challenge.build.recipe] = challenge.build.offer
        self.forget_routes()

    def _record(
        self, recipe: Recipe, outcome: Outcome, why: str, odds: float, **known: Any
    ) -> None:
        before = self.verdicts.get(recipe) or Verdict(recipe, outcome)
        known = {name: value for name, value in known.items() if value is not None}
        verdict = self.verdicts[recipe] = before._replace(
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
        self,
        challenge: Challenge,
        outcome: Outcome,
        why: str,
        *,
        was_unlucky: bool = False,
        **known: Any,
    ) -> None:
        offer, recipe, *_ = challenge.build
        if outcome == "kept" and (winner := challenge.runner):
            self._offers[recipe], winner.is_kept, self.history.unserved = offer, True, Tally()
            self._admit(winner, offer, has_raced="ratios" in known)
        odds = policy.odds_after(outcome, was_unlucky=was_unlucky)
        self._record(recipe, outcome, why, odds, build_seconds=challenge.build_seconds, **known)
        if self.recall:
            # Other workers are waiting for what a race found.
            if "ratios" in known:
                self.recall.save(is_final=False)
            self.recall.release()

    def _admit(self, winner: Runner, offer: Offer, *, has_raced: bool) -> None:
        """One that was spared its race stays behind those that beat it when they last met."""
        before = self.verdicts.get(winner.recipe)
        own = before.speed_up if before and not has_raced else None
        faster = [each for each in self.kept if own and self.speed_up_of(each) > own]
        rest = winner, *self._outlasting(winner, [x for x in self.kept if x not in faster])
        # A build for exact sizes is faster than one for open sizes, so it stays in front.
        self.kept = (*faster, *sorted(rest, key=lambda each: not self._is_specialised(each, offer)))

    @staticmethod
    def _is_specialised(runner: Runner, newest: Offer) -> bool:
        return is_exact(runner.recipe.sizes) and runner.recipe.follows(newest)

    def _outlasting(self, winner: Runner, beaten: list[Runner]) -> list[Runner]:
        """What a winner beat stays for when its weights change, unless that holds weights too."""
        others = []
        for runner in beaten:
            sizes = runner.recipe.sizes
            is_covered = winner.recipe.sizes is None or (
                sizes is not None and fits(sizes, winner.recipe.sizes)
            )
            is_narrower = is_exact(sizes) and sizes != winner.recipe.sizes
            is_replaced = is_covered and not is_narrower and _stands_in(winner, runner)
            if is_replaced and self._offers[runner.recipe].frozen:
                self.verdicts[runner.recipe] = self.verdicts[runner.recipe]._replace(outcome="lost")
            else:
                others.append(runner)
        return others

    def judge_default(self, error: Wrong | bool | None) -> None:
        if error is not None:
            self.unverified = None
        if isinstance(error, Wrong) and self.default:
            self._drop_default(Verdict(self.default.recipe, "wrong", str(error)), None)

    def _drop_default(self, verdict: Verdict, replacement: Runner | None) -> None:
        self.default = self.unverified = replacement
        self.forget_routes()
        self._target.announce(verdict)

    def drop_mismatched(self) -> None:
        """Takes out each runner that has failed an audit for good, with those like it."""
        for runner in filter(None, (*self.kept, self.default)):
            if isinstance(failure := runner.failure, Mismatch) and failure.is_final:
                self._record(runner.recipe, "mismatched", failure.why(), 0)
                self.kept = tuple(x for x in self.kept if not self._has_mismatched(x.recipe))
                if self.default and self._has_mismatched(self.default.recipe):
                    self.default = self.unverified = None
                for recipe, verdict in list(self.verdicts.items()):
                    if verdict.outcome == "kept" and not self.is_kept(recipe):
                        self.verdicts[recipe] = verdict._replace(outcome="mismatched")
                if self.recall:
                    self.recall.save(is_final=False)

    def drop_failed(self, call: Any) -> None:
        """Takes out the runners that the hot path has found broken."""
        self.drop_mismatched()
        if 0 < self._default_due < self.history.unaided.seconds:
            self._default_due = 0
            self.default = self.unverified = self._new_default(call, freeze=True)
            self.forget_routes()
        if self.default and (failure := self.default.failure):
            if isinstance(failure, Exception):
                self._drop_default(Verdict(self.default.recipe, "failed", brief(failure)), None)
            else:
                verdict = Verdict(self.default.recipe, "expired", failure.why())
                self._drop_default(verdict, self._new_default(call, freeze=False))
        for runner in self.kept:
            if failure := runner.failure:
                self.kept = tuple(each for each in self.kept if each is not runner)
                recipe, self.history.unserved = runner.recipe, Tally()
                if isinstance(failure, Exception):
                    self._record(recipe, "failed", brief(failure), policy.odds_after("failed"))
                    continue
                paid = policy.has_paid_off(
                    self._offers[recipe], self.verdicts[recipe], runner.seconds
                )
                odds = policy.odds_after("expired", paid_off=paid)
                self._record(recipe, "expired", failure.why(), odds)
