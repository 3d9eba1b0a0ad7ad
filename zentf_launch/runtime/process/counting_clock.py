"""The clock of a repeatable run, which goes by the work that a thread has done."""

import threading

# An eager op takes about this long, with the Python around it.
_SECONDS_FOR_AN_OP = 80e-6


class CountingClock(threading.local):
    """It is the counter of eager ops too. Each thread has its own, as their order is a race."""

    _ops = 0

    def __iter__(self) -> "CountingClock":
        return self

    def __next__(self) -> int:
        self._ops += 1
        return self._ops

    def __call__(self) -> float:
        return self._ops * _SECONDS_FOR_AN_OP
