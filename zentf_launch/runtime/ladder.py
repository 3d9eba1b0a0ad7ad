"""Tries costlier programs for one function and one set of shapes, as its run time earns them."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .contest import Contest
from .options import brief, note
from .programs import Compiled, Program


class Step(NamedTuple):
    # Seconds that the function must have run for before this is worth its set-up.
    after: float
    # Takes the traced function. Returns None if there is nothing to try.
    build: Callable[[Any], Program | None]
    # Asked once, at `after`, for a later time. Takes the function, its arguments and a call's time.
    postpone: Callable[[Any, Sequence[Any], float], float] | None = None
    # Expected to change nothing.
    is_audit: bool = False


class Ladder:
    # Calls so far that a faster program might yet replace. A benchmark warms up while this grows.
    provisional_calls = 0

    def __init__(self, subject: str, champion: Program, steps: Sequence[Step]) -> None:
        self.champion, self._subject = champion, subject
        self._steps = list(steps)
        self._spent, self._quickest = 0.0, math.inf
        self._contest: Contest[Program] | None = None
        self._compiling = False
        self._lock = threading.Lock()

    @property
    def settled(self) -> bool:
        return not (self._steps or self._contest or self._compiling)

    def next(self) -> Program:
        # In this order, as the compiler's thread opens the contest before it ends.
        compiling, contest, upcoming = self._compiling, self._contest, self._steps[:1]
        if compiling or contest or (upcoming and not upcoming[0].is_audit):
            Ladder.provisional_calls += 1
        return contest.next() if contest else self.champion

    def drop(self, program: Program, fallback: Program) -> None:
        if self._contest and program in (self._contest.challenger, self._contest.champion):
            self._contest = None
        if self.champion is program:
            self.champion = fallback

    def _compile(self, challenger: Compiled, rehearsal: Callable[[], Any]) -> None:
        try:
            rehearsal()
            self._contest = Contest(self.champion, challenger)
        except Exception as error:
            note(self._subject, f"not compiled: {brief(error)}")
        finally:
            self._compiling = False

    def _climb(self, function: Any, args: Sequence[Any]) -> None:
        step = self._steps.pop(0)
        after = step.postpone(function, args, self._quickest) if step.postpone else 0
        if after > self._spent:
            note(self._subject, f"XLA waits for {after:.1f} s of calls: they are mostly products")
            self._steps.insert(0, step._replace(after=after, postpone=None))
            return
        challenger = step.build(function)
        if isinstance(challenger, Compiled):
            # The program carries on meanwhile. Not a daemon: exiting under the compiler crashes.
            arguments = (challenger, challenger.rehearsal(args))
            thread = threading.Thread(
                target=self._compile, args=arguments, name="zentf-compile", daemon=False
            )
            self._compiling = True
            thread.start()
        elif challenger:
            self._contest = Contest(self.champion, challenger)

    def record(self, program: Program, seconds: float, function: Any, args: Sequence[Any]) -> None:
        # A sample is not worth making another of the program's threads wait.
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._spent, self._quickest = self._spent + seconds, min(self._quickest, seconds)
            if contest := self._contest:
                contest.record(program, seconds)
                if winner := contest.winner():
                    verdict = "kept" if winner is contest.challenger else "dropped"
                    note(
                        self._subject,
                        f"{contest.challenger.label} {verdict}: "
                        f"{contest.speed_up:.2f} times the speed of {contest.champion.label}",
                    )
                    self.champion, self._contest = winner, None
            elif self._steps and not self._compiling and self._spent >= self._steps[0].after:
                self._climb(function, args)
        finally:
            self._lock.release()
