"""Runs an int8 build, and compares a call with fp32 now and then for as long as it runs."""

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

from ..engines.contract import Executable
from ..events import log
from ..selection.verify import Wrong
from ..state import here, runtime
from .accuracy import Accuracy
from .samples import signature

# Comparisons take one part in this many of the build's run time.
_RUN_TIME_FOR_EACH_AUDIT = 50
# Until this many different calls have been compared, each new one is.
_FEWEST_DIFFERENT_CALLS = 4
# A call that is declined counts 1, and one that is run takes this much off. At the limit, the
# inputs have moved for good.
_RELIEF, _MOST_DECLINED = 0.25, 8
# At most this share of the calls is left to fp32 for a close label, and so many in a row.
_SHARE_OF_CLOSE_CALLS, _CLOSE_CALLS_IN_A_ROW = 1 / 6, 8
# What counts as close narrows from this as that share is used up, so it goes to the closest calls.
_WIDEST_MARGIN = 1.5


class Audited:
    """An executable, and the guard that holds while it has been right.

    `places` are those of the arguments that vary. `on_doubt` is called when the guard fails.
    """

    def __init__(
        self,
        build: Executable,
        reference: Executable,
        accuracy: Accuracy,
        tolerance: float,
        places: Sequence[int],
        on_doubt: Callable[[], None],
    ) -> None:
        self._build, self._reference, self.accuracy = build, reference, accuracy
        self._tolerance, self._places, self._on_doubt = tolerance, places, on_doubt
        self._compared: set[Hashable] = set()
        self._until_audit = self._declined = 0.0
        self._close_calls = _CLOSE_CALLS_IN_A_ROW / 2
        self._failure = ""

    def holds(self, call: Any) -> bool:
        return not self._failure

    def why(self) -> str:
        return self._failure

    def _fail(self, why: str) -> None:
        self._failure = why
        self._on_doubt()

    def _signature(self, args: Sequence[Any]) -> Hashable:
        return signature([args[at] for at in self._places])

    def run(self, args: Sequence[Any]) -> list[Any] | None:
        """With no comparison."""
        found = self._build(args)
        self._declined = max(self._declined + (1 if found is None else -_RELIEF), 0)
        if self._declined >= _MOST_DECLINED:
            self._fail("its inputs have left the range that it was calibrated on")
        return found

    def compare(self, args: Sequence[Any], found: Sequence[Any], wanted: Sequence[Any]) -> None:
        """Raises `Wrong`."""
        self.accuracy.add(found, wanted, self._tolerance)
        if len(self._compared) < _FEWEST_DIFFERENT_CALLS:
            self._compared.add(self._signature(args))

    def _audit(self, args: Sequence[Any], found: Sequence[Any]) -> list[Any] | None:
        start, wanted = perf_counter(), self._reference(args)
        assert wanted is not None
        runtime.worker.note_other_work()
        try:
            self.compare(args, found, wanted)
            if (error := self.accuracy.error) > self._tolerance:
                raise Wrong(f"its error grew to {error:.2g}")
        except Wrong as wrong:
            self._fail(f"compared with fp32, {wrong}")
        self._until_audit = _RUN_TIME_FOR_EACH_AUDIT * (perf_counter() - start)
        return wanted

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        start = perf_counter()
        if here.needs_exact_results or (found := self.run(args)) is None:
            return None
        self._until_audit -= perf_counter() - start
        is_unproven = len(self._compared) < _FEWEST_DIFFERENT_CALLS
        if self._until_audit < 0 or (is_unproven and self._signature(args) not in self._compared):
            return self._audit(args, found)
        self._close_calls = min(self._close_calls + _SHARE_OF_CLOSE_CALLS, _CLOSE_CALLS_IN_A_ROW)
        margin = _WIDEST_MARGIN * self._close_calls / _CLOSE_CALLS_IN_A_ROW
        if self._close_calls >= 1 and self.accuracy.is_close_call(found, margin):
            self._close_calls -= 1
            return None
        log.has_lowered = True
        return found
