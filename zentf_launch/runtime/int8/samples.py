"""Some of a function's recent calls, kept in memory to calibrate on and to judge by."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..compat import core

_MOST_CALLS, _MOST_BYTES = 32, 64e6
# Calls of many rows each are enough sooner.
_FEWEST_CALLS, _ENOUGH_CALLS, _ENOUGH_ROWS = 4, 24, 64
_VALUES_IN_A_SIGNATURE = 256


def _arrays(args: Sequence[Any]) -> list[Any]:
    return [np.asarray(core.array_of(x)) for x in args if x.dtype not in (tf.resource, tf.variant)]


def signature(args: Sequence[Any]) -> Hashable:
    """Tells a call that is repeated from a new one."""
    steps = ((x, 1 + x.size // _VALUES_IN_A_SIGNATURE) for x in _arrays(args))
    return hash(tuple((x.shape, *x.flat[::step].tolist()) for x, step in steps))


def is_telling(args: Sequence[Any]) -> bool:
    """False for a blank warm-up, whose arguments each hold one value, and for NaN or infinity."""
    arrays = [x for x in _arrays(args) if x.size > 1]
    if not all(np.isfinite(x).all() for x in arrays if x.dtype.kind == "f"):
        return False
    return not arrays or any((x != x.flat[0]).any() for x in arrays)


class _Call(NamedTuple):
    """The arguments of one call that are not variables, by place."""

    values: dict[int, Any]
    rows: int
    size: int


class Samples:
    """Takes every call at first and ever fewer later, so it spans the latter half of the run."""

    def __init__(self, places: Sequence[int]) -> None:
        """`places` are those of the arguments that can differ from call to call."""
        self._places = places
        self.start_afresh()

    def start_afresh(self) -> None:
        self._calls: dict[Hashable, _Call] = {}
        self._seen = self._due = self._taken = self._rows = 0

    def consider(self, args: Sequence[Any]) -> None:
        self._seen += 1
        if self._seen >= self._due:
            self._due = self._seen + self._seen // (2 * _MOST_CALLS)
            self.add(args)

    def add(self, args: Sequence[Any]) -> None:
        values = {at: args[at] for at in self._places}
        if not is_telling(given := list(values.values())):
            return
        arrays = _arrays(given)
        rows = max((len(x) for x in arrays if x.ndim > 1), default=1)
        # Other threads may be reading, so the dictionary is replaced and never edited.
        calls = self._calls | {signature(given): _Call(values, rows, sum(x.nbytes for x in arrays))}
        while len(calls) > 2 and (
            len(calls) > _MOST_CALLS or sum(each.size for each in calls.values()) > _MOST_BYTES
        ):
            del calls[next(iter(calls))]
        self._calls, self._taken, self._rows = calls, self._taken + 1, self._rows + rows

    def __bool__(self) -> bool:
        return bool(self._calls)

    @property
    def are_enough(self) -> bool:
        has_many_rows = self._taken >= _FEWEST_CALLS and self._rows >= _ENOUGH_ROWS
        return has_many_rows or self._taken >= _ENOUGH_CALLS

    def calls(self, args: Sequence[Any]) -> list[list[Any]]:
        """With the variables of `args`, the newest first, and no more than are of use."""
        found, rows = list[list[Any]](), 0
        for call in reversed(self._calls.values()):
            if len(found) < _FEWEST_CALLS or rows < _ENOUGH_ROWS:
                found.append([call.values.get(at, x) for at, x in enumerate(args)])
                rows += call.rows
        return found
