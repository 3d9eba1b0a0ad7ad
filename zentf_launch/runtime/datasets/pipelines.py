"""Decides, before each pass over a dataset, whether the loop gets its twin."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..compat import core
from ..events import log
from ..process.interrupts import contained
from ..reporting import usage
from ..reporting.usage import DATASET
from ..selection import audit, policy
from ..selection.verify import Wrong
from ..state import here, runtime
from . import reading
from .demand import Demand
from .maps import LIMIT
from .refusals import OP_ERRORS, Stays
from .twin import Twin, twin_of


@contextmanager
def _aside() -> Iterator[None]:
    """The runtime's own ops and iterators are no part of the program's."""
    before, here.plain = here.plain, True
    try:
        with core.record.stop_recording():
            yield
    finally:
        here.plain = before


class Pipeline:
    """What is known of one of the program's datasets. It has no reference to that."""

    def __init__(self) -> None:
        self.site, self.generation = usage.site(DATASET, DATASET), runtime.generation
        self._twin: Twin | None = None
        # The passes so far, and their number when it is next planned or audited.
        self._passes, self._plan_at, self._audit_at = 0, 1.0, 1

    def _explain(self, reason: str, cure: str = "") -> None:
        self.site.reason, self.site.advice = reason, cure

    def _plan(self, dataset: Any, demand: Demand) -> None:
        self._twin, self._plan_at = None, float("inf")
        reader = reading.Reader()
        try:
            self._twin = twin_of(dataset, demand, reader)
        except Stays as stays:
            self._explain(f"it stays as it is, as {stays}", stays.cure)
        except OP_ERRORS:
            self._explain("it stays as it is, as one of its first elements raises an error")
        except Wrong as wrong:
            self._explain(f"it stays as it is: for a whole batch, {wrong}")
        else:
            left = reader.obstacle
            done = f"its twin {', '.join(sorted(reader.done))}"
            self._explain(done + f"; {left}" * bool(left), left.cure if left else "")
        if not self._twin:
            reading.forget(dataset)
        log.add("kept" if self._twin else "refused", DATASET, self.site.reason)
        if reader.is_provisional:
            self._plan_at = policy.next_plan(self._passes)

    def _audit(self, dataset: Any, twin: Twin) -> None:
        self._audit_at = policy.next_audit_of_a_twin(self._passes)
        try:
            for check in twin.rows.checks:
                audit.count(check(self._passes), LIMIT, self.site)
        except OP_ERRORS:
            return  # The pass itself raises that, at its own batch.
        except Wrong as wrong:
            self._twin, self._plan_at = None, float("inf")
            reading.forget(dataset)
            self._explain(f"its twin was dropped: in an audit, {wrong}")
            audit.count(wrong.error, LIMIT, self.site, wrong)
            audit.warn(DATASET, "its twin", wrong, "It is dropped")

    def twin_for(self, dataset: Any, demand: Demand) -> Any:
        """None if this pass is the dataset's own."""
        self._passes, audits_all = self._passes + 1, runtime.config.audit == "all"
        with contained(DATASET, "stays as it is"), _aside():
            if self._twin and not self._twin.rows.is_current():
                log.add("expired", DATASET, "its twin was dropped: a file changed")
                # Files that keep changing are not worth reading ahead.
                self._twin, self._plan_at = None, policy.next_plan(self._passes)
            if self._passes >= self._plan_at:
                if policy.twin_pays(demand.elements(dataset), runtime.config.patience):
                    self._plan(dataset, demand)
                else:
                    self._explain("it is too short to pay for a twin")
            if self._twin and (audits_all or self._passes >= self._audit_at) and audit.may_audit():
                self._audit(dataset, self._twin)
        return self._twin.dataset if self._twin and not audits_all else None


_pipelines: "weakref.WeakKeyDictionary[Any, Pipeline]" = weakref.WeakKeyDictionary()


def pipeline_of(dataset: Any) -> Pipeline:
    found = _pipelines.get(dataset)
    if found is None or found.generation != runtime.generation:
        found = _pipelines[dataset] = Pipeline()
    return found


def forget_all() -> None:
    for dataset in list(_pipelines):
        reading.forget(dataset)
    _pipelines.clear()
