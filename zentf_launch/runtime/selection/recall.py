"""What earlier runs learned about one target, and what this run leaves for later ones.

A record only says what to try and when. Whatever is built is still verified on this run's calls.
"""

import atexit
import contextlib
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from ...shared.store import Stored, digest
from ..assumptions.precision import BY_NAME
from ..engines.contract import Sharing
from ..events import log
from ..process.interrupts import contained
from ..state import runtime
from . import keys, policy
from .verdicts import History, Recipe, Verdict

_KIND = "verdicts"
_MOST_PROGRAMS, _MOST_PENDING = 8, 2000
# A trace is dropped and made again as the program edits its model, but it did pay.
_STORED_AS = {"kept": "kept", "expired": "kept", "lost": "lost", "wrong": "lost", "refused": "lost"}
_STORED_AS["mismatched"] = "mismatched"
_READ_AS = {"kept": "remembered", "lost": "lost", "mismatched": "mismatched"}


class Identity(NamedTuple):
    """`outline` is quick to compute and seldom shared. `details` tells the rest apart."""

    outline: str
    details: Callable[[], str]


class Remembered(NamedTuple):
    """A record, as this program can use it."""

    verdicts: tuple[Verdict, ...] = ()
    # How often this program called it last time, and the time of a call with no build.
    calls: int = 0
    call_seconds: float = 0.0


def _stored(verdict: Verdict) -> dict[str, Any]:
    recipe = verdict.recipe
    return {
        "engine": recipe.engine,
        "precision": recipe.precision.name,
        "sizes": recipe.sizes,
        "sharing": recipe.sharing,
        "outcome": _STORED_AS.get(verdict.outcome, "postponed"),
        "ratios": verdict.ratios,
        "speed_up": verdict.speed_up,
        "build_seconds": verdict.build_seconds,
    }


def _verdict(stored: dict[str, Any]) -> Verdict:
    sizes = stored["sizes"] and tuple(map(tuple, stored["sizes"]))
    precision, sharing = BY_NAME[stored["precision"]], Sharing(*stored["sharing"])
    recipe = Recipe(stored["engine"], precision, () if sizes == [] else sizes, sharing)
    outcome: Any = _READ_AS.get(stored["outcome"], "postponed")
    known = {name: stored[name] for name in ("speed_up", "build_seconds")}
    odds = policy.odds_after(outcome, was_unlucky=outcome == "postponed")
    return Verdict(recipe, outcome, ratios=tuple(stored["ratios"]), odds=odds, **known)


class Recall:
    """One target's record. It holds neither the target nor its builds, so it can outlive them."""

    def __init__(
        self, name: str, identity: Identity, history: History, verdicts: dict[Recipe, Verdict]
    ) -> None:
        self._name = name
        self._identity = identity
        self._history = history
        self._verdicts = verdicts
        self._store, self._subject, self._program = runtime.store, "", keys.program()
        self._claim: contextlib.ExitStack | None = None
        self._record: dict[str, Any] = {}
        self._is_due_for_a_race = self._is_pending = False

    @cached_property
    def _parts(self) -> dict[str, str]:
        return {"graph": self._identity.details(), **keys.context()}

    def load(self) -> Remembered:
        if not self._store.folder:
            return Remembered()
        with contained():
            self._subject = self._subject or digest(self._identity.outline)
            if not self._store.knows(_KIND, self._subject):
                return Remembered()
            if stored := self._store.get(_KIND, self._subject, self._parts):
                return self._read(stored.value)
            if runtime.config.verbose and (
                parts := self._store.why_missed(_KIND, self._subject, self._parts)
            ):
                log.add(
                    "info", self._name, f"not in the store: the {' and the '.join(parts)} changed"
                )
        return Remembered()

    def _read(self, record: dict[str, Any]) -> Remembered:
        verdicts = tuple(map(_verdict, record["verdicts"]))
        calls, seconds = record["programs"].get(self._program, (0, 0))
        self._record = record
        if verdicts and policy.is_due_for_a_race(record["uses"], time.time() - record["raced"]):
            # Noise may have decided a race, but not an audit.
            self._is_due_for_a_race = True
            verdicts = tuple(each for each in verdicts if each.outcome == "mismatched")
        return Remembered(verdicts, int(calls), float(seconds))

    def claim(self) -> bool:
        """Whether this process may hold the next race. Its siblings wait for the verdict."""
        if self._store.folder and self._subject and not self._claim:
            with contained():
                self._claim = self._store.claim(_KIND, self._subject, self._parts)
                return self._claim is not None
        return True

    def release(self) -> None:
        if self._claim:
            self._claim.close()
        self._claim = None

    def keep_until_exit(self) -> None:
        """Once the target is hot. Its key is made now, while its graph is still there."""
        is_hot = self._subject and policy.is_worth_storing(self._history)
        if is_hot and not self._is_pending and len(_pending) < _MOST_PENDING:
            self._is_pending = True
            with contained():
                if self._parts:
                    _pending.append(self)

    def save(self, *, is_final: bool) -> None:
        history, record = self._history, self._record
        with contained():
            if not (self._subject and self._parts) or runtime.forked:
                return
            programs = dict(record.get("programs", {}))
            calls, seconds = programs.pop(self._program, (0, 0))
            if history.unaided.calls > policy.CALLS_FOR_A_MEAN or not seconds:
                seconds = history.unaided.seconds / max(history.unaided.calls - 1, 1)
            # A server may be killed and never get to say how long it ran.
            calls = history.calls if is_final else max(calls, policy.calls_expected(history.calls))
            programs = dict([*programs.items()][1 - _MOST_PROGRAMS :]) | {
                self._program: (calls, seconds)
            }
            is_fresh = self._is_due_for_a_race or not record
            found = [
                x
                for x in self._verdicts.copy().values()
                if x.outcome != "postponed" or x.recipe.engine == policy.TRACE
            ]
            verdicts = [
                _stored(x._replace(outcome="kept") if x.outcome == "remembered" else x)
                for x in found
            ]
            if not verdicts and record:
                verdicts, is_fresh = record["verdicts"], False
            value = {
                "verdicts": verdicts,
                "programs": programs,
                "uses": 0 if is_fresh else record["uses"] + 1,
                "raced": time.time() if is_fresh else record["raced"],
            }
            self._store.put(_KIND, self._subject, Stored(self._parts, value))


_pending: list[Recall] = []
runtime.after_fork["store"] = _pending.clear


@atexit.register
def save_all() -> None:
    while _pending:
        _pending.pop().save(is_final=True)
