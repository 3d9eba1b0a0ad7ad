"""The error of a result's channels, each beside its own size, so that large ones hide no others.

A detector's boxes are in pixels, and its scores beside them between 0 and 1. One channel gives too
few values for a figure, so channels of about one size are judged together.
"""

import collections
import math
from typing import Any

import numpy as np

# With fewer values, a channel may be small by chance.
_FEWEST_VALUES = 8
# Channels are judged together if their mean squares lie within this factor.
_WIDTH_OF_A_GROUP = 16
# What earlier calls count for after each new one, which weighs about the last 32.
_FADING = 31 / 32
_RESULTS_REMEMBERED = 64


class _Axis:
    """For each place along one axis: the sums of its squared errors and values, and counts."""

    def __init__(self, size: int) -> None:
        self.sums, self.count = np.zeros((3, size)), 0.0

    def add(self, errors: Any, wanted: Any, axis: int) -> None:
        others = tuple(at for at in range(wanted.ndim) if at != axis)
        parts = np.square(errors), np.square(wanted), wanted != 0
        self.sums = _FADING * self.sums + [each.sum(others, dtype=float) for each in parts]
        self.count = _FADING * self.count + wanted.size / wanted.shape[axis]

    @property
    def error(self) -> float:
        errors, sizes, nonzero = self.sums
        # A channel that is mostly zero, as after a ReLU, has no size of its own.
        has_size = (2 * nonzero > self.count) & (sizes > 0)
        if self.count < _FEWEST_VALUES or not has_size.any():
            return 0.0
        errors, sizes = errors[has_size], sizes[has_size]
        groups = (np.log(sizes.max() / sizes) / math.log(_WIDTH_OF_A_GROUP)).astype(int)
        pooled_errors, pooled_sizes = (np.bincount(groups, each) for each in (errors, sizes))
        return math.sqrt((pooled_errors / np.maximum(pooled_sizes, 1e-300)).max())


class Channels:
    """Of a function's results. Any axis but the first may hold the channels."""

    def __init__(self) -> None:
        self._axes: dict[tuple[int, int], _Axis] = {}
        self._recent = collections.deque[int](maxlen=_RESULTS_REMEMBERED)

    def add(self, result: int, found: Any, wanted: Any) -> None:
        # A request that comes again adds no values, however often it is compared.
        if (key := hash((result, wanted.tobytes()))) in self._recent:
            return
        self._recent.append(key)
        errors = found - wanted
        for axis, size in list(enumerate(wanted.shape))[1:] if wanted.size else ():
            known = self._axes.get((result, axis))
            if size > 1:
                if known is None or known.sums.shape[1] != size:
                    known = self._axes[result, axis] = _Axis(size)
                known.add(errors, wanted, axis)

    @property
    def error(self) -> float:
        """The error of the group of channels that is furthest off."""
        return max((each.error for each in list(self._axes.values())), default=0.0)
