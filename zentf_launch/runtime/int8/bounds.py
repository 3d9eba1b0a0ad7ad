"""The range of values that a build was calibrated and judged on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import core
from ..engines.contract import Executable
from ..engines.partial import note_declined

# A call may reach beyond the samples by this share of their span. Activations are cut off a little
# further out, while weights alone only grow less exact.
_SLACK_OF_ACTIVATIONS, _SLACK_OF_WEIGHTS = 0.125, 2
# Much smaller values would fall between the steps of the integers.
_SMALLEST_SHARE = 0.25
# For each input that holds amounts and not ids: its place, its limits, and its least span.
Bounds = list[tuple[int, float, float, float]]


def bounds_of(calls: Sequence[Sequence[Any]], *, of_activations: bool) -> Bounds:
    found = []
    for at, first in enumerate(calls[0]):
        if first.dtype in (tf.float32, tf.uint8):
            arrays = [x for call in calls if (x := np.asarray(core.array_of(call[at]))).size]
            lows, highs = np.array([(x.min(), x.max()) for x in arrays] or [(0, 0)], float).T
            span = max(highs.max() - lows.min(), 0.01 * np.abs(highs).max())
            slack = span * (_SLACK_OF_ACTIVATIONS if of_activations else _SLACK_OF_WEIGHTS)
            least = _SMALLEST_SHARE * (highs - lows).min() * of_activations
            found.append((at, float(lows.min() - slack), float(highs.max() + slack), float(least)))
    return found


def within(bounds: Bounds, body: Executable, name: str) -> Executable:
    def run(args: Sequence[Any]) -> list[Any] | None:
        for at, lowest, highest, least in bounds:
            if (values := core.array_of(args[at])).size:
                low, high = float(values.min()), float(values.max())
                if not (lowest <= low and high <= highest and high - low >= least):
                    note_declined(name, "a value is outside the range that int8 knows")
                    return None
        return body(args)

    return run
