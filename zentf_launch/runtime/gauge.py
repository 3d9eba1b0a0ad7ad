"""Measures a gain, by now and then letting a few of the program's calls run plain."""

import statistics
from collections import deque
from collections.abc import Hashable

# A run of plain calls lasts for this many and this long. Its first only warms up.
_PLAIN_CALLS, _PLAIN_SECONDS = 3, 0.03
_SECONDS_FOR_EACH_PLAIN_SECOND = 300
_MOST_SHAPES, _MOST_SAMPLES = 256, 400


class _Calls:
    """With one set of shapes."""

    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self.plain: deque[float] = deque(maxlen=_MOST_SAMPLES)


class Gauge:
    def __init__(self) -> None:
        # Whether the next call should run plain.
        self.wants_plain = True
        self.plain_seconds = 0.0
        self._until_plain, self._run = 0.0, list[float]()
        self._calls: dict[Hashable, _Calls] = {}

    def add(self, shapes: Hashable, seconds: float, plain: bool) -> None:
        if (calls := self._calls.get(shapes)) is None:
            calls = _Calls()
            if len(self._calls) < _MOST_SHAPES:
                self._calls[shapes] = calls
        if plain:
            self._add_plain(calls, seconds)
            return
        calls.count += 1
        calls.seconds += seconds
        self._until_plain -= seconds
        self.wants_plain = self._until_plain <= 0

    def _add_plain(self, calls: _Calls, seconds: float) -> None:
        self.plain_seconds += seconds
        if self._run:
            calls.plain.append(seconds)
        self._run.append(seconds)
        timed = self._run[1:]
        if len(self._run) >= _PLAIN_CALLS and sum(timed) >= _PLAIN_SECONDS:
            # The warm-up may have set the plain function up, which the next run need not do.
            self._until_plain = (sum(timed) + timed[0]) * _SECONDS_FOR_EACH_PLAIN_SECOND
            self._run, self.wants_plain = [], False

    def compared(self) -> tuple[float, float]:
        """What the calls with sampled shapes took, and what they would have taken plain."""
        # One sample alone may have been a trace.
        sampled = [each for each in list(self._calls.values()) if len(each.plain) > 1]
        plain = sum(each.count * statistics.median_low(each.plain) for each in sampled)
        return sum(each.seconds for each in sampled), plain
