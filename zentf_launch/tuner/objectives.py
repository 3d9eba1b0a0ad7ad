"""How a candidate is measured: a script by whole runs, a model by turns against the default."""

import itertools
import math
import os
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from ..bench.cases import Case
from ..bench.contenders import Contender
from ..bench.pairing import Method, Participant, in_turn
from ..bench.results import Measurement
from ..bench.scripts import Run, run_once, same_text
from ..bench.statistics import FEWEST_ROUNDS, of_ratios
from ..bench.workers import Failure
from ..errors import LaunchError
from ..launching.family import Family
from .search import Settings, Trial

ContenderFor = Callable[[Settings], Contender]
# A trial that takes this many times the best one's time cannot win.
_PATIENCE = 2.5
_CLEARLY_BEHIND = 0.85
_MOST_ROUNDS = 20


def gains_until_clear(gains: Iterable[float], best: float) -> list[float]:
    """Rounds are cheap beside starting a process, so a close call gets more of them."""
    found: list[float] = []
    for gain in itertools.islice(gains, _MOST_ROUNDS):
        found.append(gain)
        if len(found) >= 2 and max(found) < _CLEARLY_BEHIND * best:
            break
        so_far = of_ratios(found)
        if len(found) >= FEWEST_ROUNDS and not so_far.low <= best <= so_far.high:
            break
    return found


def _default_failed(detail: object) -> LaunchError:
    return LaunchError(
        f"the program fails with the default settings ({detail}); make it run under zentf-run first"
    )


class ScriptObjective:
    """Times whole runs of a script."""

    def __init__(
        self,
        family: Family,
        case: Case,
        contender: ContenderFor,
        budget: float,
        metric: re.Pattern[str] | None,
        maximize: bool,
        check: re.Pattern[str] | None,
    ) -> None:
        self._family, self._contender = family, contender
        self._metric, self._maximize, self._check = metric, maximize, check
        default = contender({})
        self._tolerance = Measurement(case, default).tolerance
        try:
            # The first run also fills the file cache, so the better of two stands for the default.
            runs = [run_once(family, default.plan, budget) for _ in range(2)]
            self._default_cost = min(map(self._cost, runs))
        except Failure as failure:
            if failure.status == "timeout":
                raise LaunchError(
                    "one run outlasts the whole budget; raise --budget or shorten the program"
                ) from None
            raise _default_failed(failure) from None
        self._quickest = self._default_seconds = min(run.seconds for run in runs)
        self._answers = self._answers_of(runs[0])
        if check and not self._answers:
            raise LaunchError("--check matches nothing in the program's output; mend the pattern")
        if not same_text(self._answers, self._answers_of(runs[1]), self._tolerance):
            raise LaunchError(
                "what --check captures differs between two default runs; seed the program"
            )

    def _answers_of(self, run: Run) -> str:
        return "\n".join(run.captured(self._check)) if self._check else ""

    def _cost(self, run: Run) -> float:
        """Lower is better. Instances work side by side, so their rates add up."""
        if self._metric is None:
            return run.seconds / len(run.stdout)
        figures = run.figures(self._metric, "--metric")
        return 1 / sum(each if self._maximize else 1 / each for each in figures)

    def _measure(self, settings: Settings) -> float:
        seconds = self._quickest if settings else self._default_seconds
        limit = _PATIENCE * seconds * settings.get("instances", 1) + 2
        run = run_once(self._family, self._contender(settings).plan, limit)
        if not same_text(self._answers, self._answers_of(run), self._tolerance):
            raise Failure("wrong", "--check captures other answers")
        cost = self._cost(run)
        self._quickest = min(self._quickest, run.seconds)
        return cost

    def trial(self, settings: Settings, best: float) -> Trial:
        try:
            gain = self._default_cost / self._measure(settings)
            if gain > best:
                # Only a likely winner earns a second run.
                gain = math.sqrt(gain * self._default_cost / self._measure(settings))
        except Failure as failure:
            return Trial(settings, failure.status, None, str(failure))
        return Trial(settings, "ok", gain)

    def pairs(self, settings: Settings) -> Iterator[float]:
        for round_ in itertools.count():
            try:
                costs = {
                    bool(each): self._measure(each) for each in in_turn([{}, settings], round_)
                }
            except Failure:
                return
            yield costs[False] / costs[True]


class ModelObjective:
    """Times a model in long-lived workers."""

    _METHOD = Method(turn_seconds=0.1, warm_seconds=2.0)

    def __init__(
        self, family: Family, case: Case, contender: ContenderFor, python: str, folder: str
    ) -> None:
        self._family, self._case, self._contender, self._python = family, case, contender, python
        self._method, start = self._METHOD, time.monotonic()
        self._default = self._started({})
        self._method = self._method._replace(timeout=_PATIENCE * (time.monotonic() - start) + 5)
        self._answers = os.path.join(folder, "answers.npz")
        self._default.ask("answers", path=self._answers)
        if self._default.result.status != "ok":
            raise _default_failed(self._default.result.detail)

    def _started(self, settings: Settings) -> Participant:
        participant = Participant(
            self._family, self._contender(settings), self._python, self._method
        )
        participant.prepare(self._case)
        return participant

    @staticmethod
    def _gains(default: Participant, candidate: Participant) -> Iterator[float]:
        for round_ in itertools.count():
            for participant in in_turn([default, candidate], round_):
                participant.take_turn()
            if {default.result.status, candidate.result.status} != {"ok"}:
                return
            yield default.result.rounds[-1] / candidate.result.rounds[-1]

    def trial(self, settings: Settings, best: float) -> Trial:
        with closing(self._started(settings)) as candidate:
            gains = gains_until_clear(self._gains(self._default, candidate), best)
            candidate.check_against(self._default, self._answers)
        if self._default.result.status != "ok":
            raise _default_failed(self._default.result.detail)
        result = candidate.result
        return Trial(
            settings,
            result.status,
            statistics.median(gains) if result.status == "ok" else None,
            result.detail,
        )

    def pairs(self, settings: Settings) -> Iterator[float]:
        with closing(self._started({})) as default, closing(self._started(settings)) as candidate:
            gains = self._gains(default, candidate)
            # Single turns are so short that one hiccup would lose a pair.
            while len(three := list(itertools.islice(gains, 3))) == 3:
                yield statistics.median(three)
