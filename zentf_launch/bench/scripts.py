"""Measures a whole script by wall time, or by a time that the script prints."""

import contextlib
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..launching.family import Family
from ..planning.plans import Plan
from .cases import Case
from .contenders import Contender
from .pairing import Method, in_turn
from .results import Measurement
from .workers import Failure, last_words

_NUMBER = re.compile(r"([-+]?(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?)")


class Run(NamedTuple):
    """What one whole run of a script took and printed."""

    seconds: float
    peak_bytes: int
    # For each instance.
    stdout: list[str]
    stderr: list[str]

    def captured(self, pattern: re.Pattern[str], instance: int = 0) -> list[str]:
        """Group 1 of each match, or the whole match, in standard output or else standard error."""
        found = list(pattern.finditer(self.stdout[instance])) or pattern.finditer(
            self.stderr[instance]
        )
        return [match[min(1, pattern.groups)] or "" for match in found]

    def figures(self, pattern: re.Pattern[str], flag: str) -> list[float]:
        """The last number that the pattern captures in each instance. `flag` gave the pattern."""
        with contextlib.suppress(ValueError, IndexError):
            found = [float(self.captured(pattern, at)[-1]) for at in range(len(self.stdout))]
            if all(0 < each < math.inf for each in found):
                return found
        raise Failure("crash", f"{flag} captures no positive number; check it against the output")


class Reading(NamedTuple):
    """How a script's output is read. Without patterns, all of it is the answer."""

    answers: re.Pattern[str] | None = None
    # Captures the seconds to compare, in place of the whole process's time.
    seconds: re.Pattern[str] | None = None
    tolerance: float | None = None

    def timed(self, run: Run) -> Run:
        times = run.figures(self.seconds, "--time") if self.seconds else [run.seconds]
        return run._replace(seconds=max(times))


def _reap(child: "subprocess.Popen[bytes]", deadline: float) -> int:
    """Waits for a child and returns its peak memory, which only wait4 reports."""
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.003)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    return ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_once(family: Family, plan: Plan, timeout: float) -> Run:
    with contextlib.ExitStack() as stack:
        logs = [
            [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
            for _ in plan.instances
        ]
        start, peak, children = time.monotonic(), 0, []
        for instance, (out, err) in zip(plan.instances, logs, strict=True):
            children.append(family.start(instance, os.environ, stdout=out, stderr=err))
            stack.callback(family.end, children[-1])
        for child, (_, err) in zip(children, logs, strict=True):
            try:
                peak += _reap(child, start + timeout)
            except TimeoutError:
                raise Failure("timeout", f"not done within {timeout:.0f} s") from None
            if child.returncode:
                raise Failure("crash", last_words(err, child.returncode))
        seconds, texts = time.monotonic() - start, []
        for log in (each for pair in logs for each in pair):
            log.seek(0)
            texts.append(log.read().decode(errors="replace"))
        return Run(seconds, peak, texts[::2], texts[1::2])


def same_text(wanted: str, found: str, tolerance: float) -> bool:
    """Equal, but for rounding in the numbers. Whole numbers, such as labels, must be equal."""
    left, right = _NUMBER.split(wanted), _NUMBER.split(found)
    if [part.strip() for part in left[::2]] != [part.strip() for part in right[::2]]:
        return False
    return all(
        a == b
        or (
            not (a + b).replace("-", "").isdecimal()
            and math.isclose(float(a), float(b), rel_tol=tolerance, abs_tol=1e-6)
        )
        for a, b in zip(left[1::2], right[1::2], strict=True)
    )


def record(result: Measurement, run: Run, *, is_timed: bool = True) -> None:
    result.peak_bytes = max(result.peak_bytes or 0, run.peak_bytes)
    result.first_seconds = result.first_seconds or run.seconds
    if is_timed:
        result.samples.append(run.seconds)
        result.rounds.append(run.seconds / len(run.stdout))


def measure_script(
    case: Case,
    contenders: Sequence[Contender],
    method: Method,
    reading: Reading,
    step: Callable[[str], None],
) -> list[Measurement]:
    results = [Measurement(case, contender) for contender in contenders]
    answers: dict[str, list[str]] = {contender.name: [] for contender in contenders}
    with Family() as family:
        # Round 0 only fills the file cache, and the store of the contender that keeps one.
        for round_ in range(method.rounds + 1):
            step(f"round {round_} of {method.rounds}")
            for result in (each for each in in_turn(results, round_) if each.status == "ok"):
                try:
                    run = reading.timed(run_once(family, result.contender.plan, method.timeout))
                except Failure as failure:
                    result.fail(failure)
                    continue
                answers[result.contender.name].append(
                    "\n".join(run.captured(reading.answers)) if reading.answers else run.stdout[0]
                )
                record(result, run, is_timed=round_ > 0)
    wanted = answers[contenders[0].name]
    steady = len(set(wanted)) == 1 and bool(wanted[0])
    for result in (each for each in results[1:] if each.status == "ok"):
        if not steady:
            result.detail = (
                "not checked: plain output is empty or varies; pick the answers with --check"
            )
        elif not all(
            same_text(wanted[0], found, reading.tolerance or result.tolerance)
            for found in answers[result.contender.name]
        ):
            result.judge(None)
    return results
