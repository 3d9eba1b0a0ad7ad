"""Gives the hot runs of a v1 Session that only read, such as inference, to the engines."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..assumptions.exclusions import exclusions
from ..compat import v1
from ..compat.lookup import require
from ..config import Config
from ..graph import analysis
from ..graph.pruned import Pruned
from ..process.interrupts import contained
from ..selection import policy
from ..selection.verdicts import Tally
from ..state import here, runtime
from ..targets.session import SessionRun, Writes, as_tensorflow_2
from ..targets.stages import cpu_only

_MOST_KINDS = 64


class _Kind:
    """The runs of a session that have the same feeds and fetches."""

    def __init__(self) -> None:
        self.tally, self.is_known, self.only_reads = Tally(), False, False
        self.engines: SessionRun | None = None


class _Runs:
    """What is known of one session's runs."""

    def __init__(self) -> None:
        self.generation, self.writes = runtime.generation, Writes()
        self.kinds: dict[Any, _Kind] = {}


def _runs_of(session: Any) -> _Runs:
    found: _Runs | None = vars(session).get("zentf_runs")
    if found is None or found.generation != runtime.generation:
        found = session.zentf_runs = _Runs()
    return found


def _reading(run: Callable[..., Any], *args: Any) -> Any:
    try:
        here.session_only_reads = True
        return run(*args)
    finally:
        here.session_only_reads = False


def _is_local(session: Any) -> bool:
    """Others may write a remote session's variables, and its own thread count would be ignored."""
    config = v1.session_config_of(session)
    return not (v1.target_of(session) or (config and config.intra_op_parallelism_threads))


def _with_integer_sizes(original: Any) -> property:
    return property(lambda shape: here.has_integer_sizes or original.fget(shape))


def _classify(kind: _Kind, session: Any, pruned: Pruned, original: Callable[..., Any]) -> None:
    kind.only_reads, weak = pruned.only_reads, weakref.ref(session)

    def run(arrays: Sequence[Any], fetches: Sequence[Any]) -> Any:
        feeds = {x.ref(): array for x, array in zip(pruned.feeds, arrays, strict=False)}
        return _reading(original, weak(), None, [], fetches, feeds, None, None)

    is_heavy = not analysis.HEAVY.isdisjoint(pruned.ops)
    if kind.only_reads and is_heavy and pruned.is_a_function and _is_local(session) and cpu_only():
        # Every use of a shape pays for this patch, so only such programs get it.
        with as_tensorflow_2():
            has_dimensions = not isinstance(tf.TensorShape([1])[0], int)
        if has_dimensions:
            registry.apply("shapes", [Patch(tf.TensorShape, v1.V2_SHAPES, _with_integer_sizes)])
        kind.engines = SessionRun(pruned, run, _runs_of(session).writes, runtime.config)


def _dispatching(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def do_run(session: Any, *args: Any) -> Any:
        handle, targets, fetches, feeds, options, metadata = args
        if handle or targets or options or metadata or runtime.forked or not runtime.is_on:
            return original(session, *args)
        if exclusions.any and exclusions.covers(session, "Session.run"):
            return original(session, *args)
        kinds = _runs_of(session).kinds
        key = tuple(map(id, fetches)), tuple([id(each.deref()) for each in feeds])
        if (kind := kinds.get(key)) is None:
            if len(kinds) >= _MOST_KINDS:
                kinds.pop(min(list(kinds.items()), key=lambda x: x[1].tally.seconds)[0], None)
            kind = kinds[key] = _Kind()
        if not kind.is_known and policy.is_worth_a_look(kind.tally, runtime.config.patience):
            kind.is_known = True
            with contained("Session.run", "runs unchanged"):
                _classify(kind, session, Pruned([x.deref() for x in feeds], fetches), original)
        if kind.engines:
            if site := here.site:
                site.attach(kind.engines.standing)
            return kind.engines(list(feeds.values()))
        start = runtime.clock()
        results = (
            _reading(original, session, *args) if kind.only_reads else original(session, *args)
        )
        kind.tally.seconds += (runtime.clock() - start) * bool(kind.tally.calls)
        kind.tally.calls += 1
        return results

    return do_run


def _noting(session_of: Callable[[Any], Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if here.session_only_reads:
            return original(self, *args, **kwargs)
        with _runs_of(session_of(self)).writes.noted():
            return original(self, *args, **kwargs)

    return run


def patches(config: Config) -> list[Patch]:
    require(v1.SessionCallable, v1.session_of, v1.target_of, v1.session_config_of)
    of_session = functools.partial(_noting, lambda session: session)
    return [
        Patch(v1.BaseSession, v1.SESSION_RUN, _dispatching),
        *(Patch(v1.BaseSession, name, of_session) for name in v1.SESSION_CALLS),
        Patch(v1.SessionCallable, "__call__", functools.partial(_noting, v1.session_of)),
    ]
