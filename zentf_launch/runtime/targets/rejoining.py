"""Runs a function that was cut for an engine's sake in one piece again, while no engine has it."""

from collections.abc import Callable, Sequence
from typing import Any

from ..assumptions.precision import FP32
from ..compat import core
from ..config import Config
from ..engines.contract import Terms
from ..engines.tensorflow import TensorFlow
from ..events import log, subject_of
from ..graph.traced import Traced
from ..process.interrupts import contained
from ..reporting.usage import Site
from ..selection import policy
from ..selection.controller import Controller
from ..selection.dispatch import Runner
from .function import editable

Run = Callable[[Sequence[Any]], list[Any]]


class Rejoining:
    """Each part is a call of its own, which a small step notices.

    `started` holds what runs the middle part, once that has been called. Its controller still gets
    a call whenever it has a decision to make.
    """

    def __init__(self, traced: Traced, in_parts: Run, started: list[Run], config: Config) -> None:
        self._traced, self._in_parts, self._started = traced, in_parts, started
        self._config = config
        # The report times the read of a batch, which only a part of its own shows.
        self._may_rejoin = not (config.repeatable or config.audit == "all" or Site.measuring)
        self._whole: Any = None
        # The middle part's default, which has the same rewrites as the whole and is audited.
        self._default: Runner | None = None

    def _rejoin(self, default: Runner | None) -> None:
        self._may_rejoin, self._default = False, default
        if default is None:
            self._whole = self._traced.original
        elif not default.guards and default.recipe[:2] == (TensorFlow.name, FP32):
            with contained():
                engine, graph = TensorFlow(self._config), editable(self._traced, self._config)
                self._whole = engine.build(graph, engine.estimate(graph, Terms(FP32)), ())
        if self._whole:
            log.add("info", subject_of(self._traced.name), "it runs in one piece again")

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        body = self._started[0] if self._started else None
        # The moment of a switch may show in the last bits.
        if isinstance(body, Controller) and body.is_resting and not core.is_deterministic():
            ledger = body.ledger
            if self._whole and ledger.default is self._default:
                body.count_call_elsewhere()
                return self._whole(args)  # type: ignore[no-any-return]
            if self._may_rejoin and policy.rejoining_pays(ledger.history, self._config.patience):
                self._rejoin(ledger.default)
        return self._in_parts(args)
