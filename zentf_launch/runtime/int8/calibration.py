"""Calibrates on some calls, and keeps layers in fp32 until others are within the tolerance."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..engines import inner_sizes
from ..engines.contract import Executable, Postponed, Quantiser
from ..engines.partial import OuterParts
from ..selection.verify import Wrong
from ..state import runtime
from .accuracy import Accuracy, FarOff
from .bounds import Bounds, bounds_of, within

# With more of the work left in fp32, int8 would gain too little.
_MOST_WORK_IN_FP32 = 0.5
# Each group's error is measured by a build of its own. The worst is divided again, so many times.
_GROUPS, _SUBGROUPS, _REFINEMENTS, _CALLS_FOR_A_GROUP = 6, 3, 2, 3
# A few calls only estimate the error, so they must stay under this share of the tolerance.
_MARGIN = 0.85
_ONE_JUDGE_IN = 3
Calls = Sequence[Sequence[Any]]
# Calls with the results that TensorFlow gives.
Answers = Sequence[tuple[Sequence[Any], Any]]


class Calibration(NamedTuple):
    """All that it takes to build a function in int8 again, as plain data."""

    # The quantiser's own, one for each layer.
    scales: list[Any]
    in_fp32: list[int]
    bounds: Bounds
    comparisons: list[Any]


def built(parts: OuterParts, quantiser: Quantiser, calibration: Calibration) -> Executable:
    body = quantiser.build(calibration.scales, calibration.in_fp32)
    return parts.around(within(calibration.bounds, body, parts.body.name))


def _divided(layers: range, count: int) -> list[range]:
    ends = [layers.start + len(layers) * at // count for at in range(count + 1)]
    return [range(a, b) for a, b in itertools.pairwise(ends) if a < b]


def _errors_of_groups(layers: int, error_of: Callable[[range], float]) -> dict[range, float]:
    errors = {each: error_of(each) for each in _divided(range(layers), _GROUPS)}
    for _ in range(_REFINEMENTS):
        if len(worst := max(errors, key=errors.__getitem__)) > 1:
            del errors[worst]
            errors |= {each: error_of(each) for each in _divided(worst, _SUBGROUPS)}
    return errors


def _choices(errors: dict[range, float], work: list[float], limit: float) -> Iterator[list[int]]:
    """Ever more layers to leave in fp32, first those that add the most error for their work."""
    kept, left = list[int](), dict(errors)
    for group in sorted(errors, key=lambda x: -(errors[x] ** 2) / sum(work[at] for at in x)):
        kept += group
        del left[group]
        if sum(work[at] for at in kept) > _MOST_WORK_IN_FP32 * sum(work):
            return
        # The groups' errors add up like independent noise.
        if math.hypot(*left.values()) <= limit:
            yield sorted(kept)


def _compared(build: Executable, answers: Answers, accuracy: Accuracy, tolerance: float) -> float:
    for call, wanted in answers:
        runtime.build_thread.stop_if_ending()
        with inner_sizes.admitted_on_success():
            try:
                if (found := build(call)) is not None:
                    accuracy.add(found, wanted, tolerance)
            except Wrong as wrong:
                return wrong.error if isinstance(wrong, FarOff) else math.inf
    if not accuracy.calls:
        raise Postponed("it declined each call that was to judge it")
    return accuracy.error


def calibrated(
    parts: OuterParts,
    quantiser: Quantiser,
    calls: Calls,
    reference: Executable,
    new_accuracy: Callable[[], Accuracy],
    tolerance: float,
) -> tuple[Calibration, Executable, Accuracy]:
    """Raises `Wrong` if the tolerance cannot be met."""
    if not calls:
        raise Postponed("no call of these sizes is at hand to calibrate on")
    answers = [(call, reference(call)) for call in calls[::_ONE_JUDGE_IN]]
    # A program that repeats one call has no other. Its first new ones are compared instead.
    others = [call for at, call in enumerate(calls) if at % _ONE_JUDGE_IN] or calls
    scales = quantiser.calibrate(inputs := list(map(parts.inputs, others)))
    seen = [*inputs, *(parts.inputs(call) for call, _ in answers)]
    whole = Calibration(scales, [], bounds_of(seen, of_activations=quantiser.has_activations), [])
    layers, limit, least = range(len(scales)), _MARGIN * tolerance, math.inf

    def error_of(group: range) -> float:
        alone = whole._replace(in_fp32=[at for at in layers if at not in group])
        build = built(parts, quantiser, alone)
        return _compared(build, answers[:_CALLS_FOR_A_GROUP], new_accuracy(), math.inf)

    def choices() -> Iterator[list[int]]:
        yield []
        work = [each.work for each in quantiser.layers]
        yield from _choices(_errors_of_groups(len(layers), error_of), work, limit)

    for in_fp32 in choices():
        calibration, accuracy = whole._replace(in_fp32=in_fp32), new_accuracy()
        build = built(parts, quantiser, calibration)
        if (error := _compared(build, answers, accuracy, tolerance)) <= limit:
            return calibration._replace(comparisons=list(accuracy.recent)), build, accuracy
        least = min(least, error)
    raise Wrong(
        f"its error was {least:.2g}, and it cannot keep to --int8-tolerance {tolerance:g} "
        "with even half of its work in int8"
    )
