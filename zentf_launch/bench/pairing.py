"""Measures models: long-lived workers take turns, in an order that alternates."""

import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..launching.family import Family
from .cases import Case
from .contenders import BF16_PEER, EXPERT, NNCF_PEERS, PEERS, Contender
from .results import Measurement
from .workers import Failure, WorkerGroup

T = TypeVar("T")


class Method(NamedTuple):
    """How long and how often each contender is timed."""

    rounds: int = 10
    turn_seconds: float = 0.25
    warm_seconds: float = 2.5
    timeout: float = 300


def in_turn(entrants: Sequence[T], round_: int) -> Sequence[T]:
    return entrants[::-1] if round_ % 2 else entrants


class Participant:
    """A contender's workers and what they have measured. After a failure, every step is skipped."""

    def __init__(self, family: Family, contender: Contender, python: str, method: Method) -> None:
        self._start = partial(WorkerGroup, family, contender.plan, python, method.timeout)
        self._workers: WorkerGroup | None = None
        self.contender, self._method = contender, method

    def ask(self, command: str, **arguments: Any) -> list[dict[str, Any]]:
        if self.result.status != "ok":
            return []
        try:
            self._workers = self._workers or self._start()
            return self._workers.ask(command, **arguments)
        except Failure as failure:
            self.result.fail(failure)
            self.close()
            return []

    def prepare(self, case: Case) -> None:
        self.result = Measurement(case, self.contender)
        fresh = self._workers is None
        start = time.monotonic()
        wanted = {
            "model": case.model,
            "batch": case.batch,
            "shapes": case.shapes,
            "kind": case.kind,
            "expert": self.contender.name == EXPERT,
        }
        name = self.contender.name
        port = {"bf16": name == BF16_PEER, "nncf": name if name in NNCF_PEERS else None}
        for reply in self.ask("load", openvino=name in PEERS, **port, **wanted):
            self.result.items = reply["items"]
            self.result.first_seconds = time.monotonic() - start if fresh else None
        self.ask("warm", seconds=self._method.warm_seconds)

    def take_turn(self) -> None:
        if replies := self.ask("time", seconds=self._method.turn_seconds):
            self.result.rounds.append(
                1 / sum(1 / statistics.median(each["samples"]) for each in replies)
            )
            self.result.samples += [sample for each in replies for sample in each["samples"]]
            self.result.peak_bytes = sum(each["peak_bytes"] for each in replies)
            self.result.extra["engine"] = replies[0]["engine"]

    def check_against(self, baseline: "Participant", wanted: str) -> None:
        """`wanted` is the file of the baseline's answers."""
        found = f"{wanted}.found.npz"
        if self.ask("answers", only_first=True, path=found):
            for reply in baseline.ask("compare", only_first=True, ours=wanted, theirs=found):
                self.result.extra |= reply if self.result.case.has("pretrained") else {}
                self.result.judge(reply["error"])

    def close(self) -> None:
        if self._workers:
            self._workers.close()
            self._workers = None


def _measure(
    case: Case, participants: Sequence[Participant], method: Method, step: Callable[[str], None]
) -> None:
    for participant in participants:
        step(f"starting {participant.contender.name}")
        participant.prepare(case)
    baseline, in_numpy = participants[0], []
    for round_ in range(method.rounds):
        step(f"round {round_ + 1} of {method.rounds}")
        for participant in in_turn(participants, round_):
            participant.take_turn()
    if case.kind:
        # Afterwards, because OpenBLAS's threads spin on into the next turn.
        in_numpy = baseline.ask("time_numpy", seconds=3 * method.turn_seconds)
    for reply in in_numpy:
        speed = 2e-9 * math.prod(case.shapes[0]) / statistics.median(reply["samples"])
        for participant in participants:
            participant.result.extra["numpy_gflops"] = speed
    step("comparing outputs")
    with tempfile.TemporaryDirectory() as folder:
        wanted = os.path.join(folder, "wanted.npz")
        baseline.ask("answers", path=wanted)
        for participant in participants[1:]:
            if baseline.result.status == "ok":
                participant.check_against(baseline, wanted)
            elif participant.result.status == "ok":
                participant.result.detail = "not checked: plain TensorFlow failed"


def measure_models(
    cases: Sequence[Case],
    contenders: Sequence[Contender],
    python: str,
    method: Method,
    step: Callable[[str], None],
) -> Iterator[list[Measurement]]:
    """The cases share their processes. The first contender is the baseline."""
    with Family() as family:
        participants = [Participant(family, contender, python, method) for contender in contenders]
        for case in cases:
            _measure(case, participants, method, step)
            yield [participant.result for participant in participants]
        for participant in participants:
            participant.close()
