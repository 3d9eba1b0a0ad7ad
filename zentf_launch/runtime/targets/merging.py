"""Runs the calls that are waiting for one function as one batch."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..compat import core
from ..compat.tensors import tensor_of
from ..engines.contract import Engine, Executable, Offer, Postponed, Refusal
from ..graph import rows
from ..graph.editable import Graph
from ..graph.reshaping import with_shapes
from ..process.interrupts import contained
from ..selection.verify import compare_results

# A prime, as `graph.rows` needs, that no layer's width is likely to be a multiple of.
_ROWS_OF_THE_PROOF = 1021


def places_of_rows(args: Sequence[Any]) -> list[int]:
    """The arguments whose first size is that of the first one."""
    shaped = ((at, x.shape) for at, x in enumerate(args) if x.dtype != tf.resource)
    leading = {at: shape[0] for at, shape in shaped if shape.rank}
    return [at for at, size in leading.items() if size == next(iter(leading.values()))]


def _shapes(graph: Graph, args: Sequence[Any], count: int | None) -> dict[str, Any]:
    return {graph.args[at]: (count, *args[at].shape[1:]) for at in places_of_rows(args)}


class _Call:
    """One caller's arguments, and then its results. None sends it on to run by itself."""

    def __init__(self, args: Sequence[Any], key: Hashable) -> None:
        self.args, self.key, self.thread = args, key, threading.get_ident()
        self.results: list[Any] | None = None
        self.is_over = False


class Merged:
    """A caller that finds the build idle runs at once, for itself and for all that are waiting."""

    def __init__(self, build: Executable, places: Sequence[int], most_calls: int) -> None:
        self._build, self._places, self._most_calls = build, places, most_calls
        self._changed, self._waiting = threading.Condition(), list[_Call]()
        self._leader: _Call | None = None

    def together(self, calls: Sequence[Sequence[Any]]) -> list[list[Any]] | None:
        args = list(calls[0])
        if len(calls) == 1:
            return None if (results := self._build(args)) is None else [results]
        for at in self._places:
            args[at] = tensor_of(np.concatenate([core.array_of(call[at]) for call in calls]))
        if (results := self._build(args)) is None:
            return None
        arrays, count = list(map(core.array_of, results)), len(calls[0][self._places[0]])
        starts = range(0, count * len(calls), count)
        return [[tensor_of(x[start : start + count]) for x in arrays] for start in starts]

    def _key(self, args: Sequence[Any]) -> Hashable:
        """Calls can be merged if they have their other arguments in common."""
        return tuple(
            id(x) if x.dtype == tf.resource or core.shape_of(x) else core.array_of(x)
            for at, x in enumerate(args)
            if at not in self._places
        )

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        own, batch = _Call(args, self._key(args)), list[_Call]()
        try:
            with self._changed:
                # A signal handler must not wait for the call that it interrupted.
                if self._leader and self._leader.thread == own.thread:
                    return None
                self._waiting.append(own)
                self._changed.wait_for(lambda: own.is_over or not self._leader)
                if own.is_over:
                    return own.results
                others = [x for x in self._waiting if x is not own and x.key == own.key]
                self._leader, batch = own, [own, *others[: self._most_calls - 1]]
            # After one caller's bad input or error, each runs by itself and gets its own.
            with contained():
                for call, results in zip(
                    batch, self.together([x.args for x in batch]) or (), strict=False
                ):
                    call.results = results
            return own.results
        finally:
            if not own.is_over:
                self._end(batch or [own])

    def _end(self, batch: list[_Call]) -> None:
        with self._changed:
            for call in batch:
                call.is_over = True
            self._waiting = [call for call in self._waiting if not call.is_over]
            if self._leader in batch[:1]:
                self._leader = None
            self._changed.notify_all()


def merged(
    engine: Engine, graph: Graph, offer: Offer, args: Sequence[Any], reference: Executable
) -> Merged:
    """Each number of calls is compared with `reference`. Raises `Refusal` or `Wrong`."""
    places, shapes = places_of_rows(args), _shapes(graph, args, _ROWS_OF_THE_PROOF)
    if not (places and rows.batched(graph, shapes, _ROWS_OF_THE_PROOF)):
        raise Refusal("its rows may affect each other, or their number is built in")
    # With their last axis reversed, the sample's arguments make a second, different call.
    other = [tf.reverse(x, [-1]) if at in places else x for at, x in enumerate(args)]
    try:
        pair = [(each, reference(each)) for each in (args, other)]
    except tf.errors.OpError:
        raise Postponed("its sample was a bad request") from None
    build = engine.build(with_shapes(graph, _shapes(graph, args, None)), offer, args)
    found = Merged(build, places, offer.sharing.merged_calls)
    for count in range(2, offer.sharing.merged_calls + 1):
        calls, wanted = zip(*(pair[at.bit_count() % 2] for at in range(count)), strict=True)
        if (results := found.together(calls)) is None:
            raise Postponed("its checks declined the call")
        for ours, theirs in zip(results, wanted, strict=True):
            compare_results(ours, theirs, offer.precision)
    return found
