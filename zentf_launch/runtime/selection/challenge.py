"""One recipe on its way from an offer to a verdict."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import tensorflow as tf

from ..assumptions.guards import Guard
from ..assumptions.sizes import Sizes
from ..engines.contract import Refusal
from ..events import brief
from ..process import huge_pages
from ..process.build_thread import Job
from ..process.interrupts import without_frames
from ..state import runtime
from . import policy
from .dispatch import Runner
from .policy import Build
from .race import Race
from .target import Sample, Target
from .verdicts import Outcome
from .verify import Wrong


class Attempt(NamedTuple):
    """What a job returns: the build, and what one verification made of it and of the default."""

    runner: Runner | None
    build_seconds: float
    is_verified: bool
    error: Exception | None
    # None if the default was not compared.
    default_error: Wrong | bool | None


def attempt(
    target: Target, build: Build, runner: Runner | None, default: Runner | None, sample: Sample
) -> Attempt:
    """Changes nothing of the controller's, so it can run on the build thread."""
    default_error: Wrong | bool | None = None
    start = perf_counter()
    try:
        default_error = False if default and target.verify(default, sample) else None
    except Wrong as wrong:
        default_error = without_frames(wrong)
    try:
        runtime.build_thread.stop_if_ending()
        runner = runner or target.build(build.offer, build.recipe, sample)
        runtime.build_thread.stop_if_ending()
        is_verified = target.verify(runner, sample)
    except Exception as error:
        return Attempt(runner, perf_counter() - start, False, error, default_error)
    return Attempt(runner, perf_counter() - start, is_verified, None, default_error)


def on_huge_pages(work: Callable[[], Attempt]) -> Attempt:
    with huge_pages.for_new_memory(runtime.build_thread.stop_if_ending):
        return work()


def finding_of(error: Exception) -> tuple[Outcome, str]:
    if isinstance(error, Wrong):
        return "wrong", str(error)
    if isinstance(error, Refusal):
        return "postponed" if error.may_pass else "refused", str(error)
    return "refused" if isinstance(error, tf.errors.OpError) else "failed", brief(error)


class Challenge:
    """The controller's notes on the one recipe that it is trying."""

    def __init__(self, build: Build, guards: Sequence[Guard], began: float) -> None:
        self.build, self.guards, self.began = build, guards, began
        self.job: Job[Attempt] | None = None
        # The sizes of the call that the job was given.
        self.sizes: Sizes = ()
        self.runner: Runner | None = None
        self.race: Race | None = None
        self.build_seconds: float | None = None
        self._samples = self._wrong = 0

    def deserves_another_sample(self, error: Exception | None) -> bool:
        """After one that did not verify it."""
        self._samples += 1
        self._wrong += isinstance(error, Wrong)
        may_pass = error is None or isinstance(error, Wrong)
        is_open = self._wrong < self.build.recipe.precision.samples
        return may_pass and is_open and self._samples < policy.MOST_VERIFICATIONS
