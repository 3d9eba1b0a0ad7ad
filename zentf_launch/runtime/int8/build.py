"""Runs an int8 build, and leaves to fp32 the calls that it is not fit for."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..engines.contract import Executable
from ..events import log
from ..selection.verify import Wrong
from ..state import here
from .accuracy import Accuracy
from .samples import signature

# Until this many different calls have been compared, each new one is.
_FEWEST_DIFFERENT_CALLS = 4
# A call that is declined counts 1, and one that is run takes this much off. At the limit, the
# inputs have moved for good.
_RELIEF, _MOST_DECLINED = 0.25, 8
# At most this share of the calls is left to fp32 for a close label, and so many in a row.
_SHARE_OF_CLOSE_CALLS, _CLOSE_CALLS_IN_A_ROW = 1 / 6, 8
# What counts as close narrows from this as that share is used up, so it goes to the closest calls.
_WIDEST_MARGIN = 1.5


class Int8Build:
    """An executable, and the guard that holds while its inputs are like those it was made for.

    `places` are those of the arguments that vary. `on_doubt` is called when its calibration no
    longer fits.
    """

    def __init__(
        self,
        build: Executable,
        accuracy: Accuracy,
        tolerance: float,
        places: Sequence[int],
        on_doubt: Callable[[], None],
    ) -> None:
        self._build, self.accuracy = build, accuracy
        self._tolerance, self._places, self._on_doubt = tolerance, places, on_doubt
        self._compared: set[Hashable] = set()
        self._declined, self._close_calls = 0.0, _CLOSE_CALLS_IN_A_ROW / 2
        self._has_drifted = False

    def holds(self, call: Any) -> bool:
        return not self._has_drifted

    def why(self) -> str:
        return "its inputs have left the range that it was calibrated on"

    def _signature(self, args: Sequence[Any]) -> Hashable:
        return signature([args[at] for at in self._places])

    def run(self, args: Sequence[Any]) -> list[Any] | None:
        """In int8, even if two labels are close."""
        found = self._build(args)
        self._declined = max(self._declined + (1 if found is None else -_RELIEF), 0)
        if self._declined >= _MOST_DECLINED:
            self._has_drifted = True
            self._on_doubt()
        return found

    @property
    def is_unproven(self) -> bool:
        return len(self._compared) < _FEWEST_DIFFERENT_CALLS

    def is_new(self, args: Sequence[Any]) -> bool:
        """Whether it has been compared on few calls, and not on this one."""
        return self.is_unproven and self._signature(args) not in self._compared

    def compare(self, args: Sequence[Any], found: Sequence[Any], wanted: Sequence[Any]) -> None:
        """Raises `Wrong` for a call that is far off by itself."""
        self.accuracy.add(found, wanted, self._tolerance)
        if self.is_unproven:
            self._compared.add(self._signature(args))

    def audited_error(self, args: Sequence[Any], wanted: Sequence[Any]) -> float | None:
        """The error over this call and the recent ones, or None if declined. Raises `Wrong`."""
        if (found := self.run(args)) is None:
            return None
        try:
            self.compare(args, found, wanted)
            if (error := self.accuracy.error) > self._tolerance:
                raise Wrong(f"its error grew to {error:.2g}", error)
        except Wrong as wrong:
            self._on_doubt()
            raise Wrong(f"compared with fp32, {wrong}", wrong.error, is_slight=False) from None
        return error

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        if here.needs_exact_results or (found := self.run(args)) is None:
            return None
        self._close_calls = min(self._close_calls + _SHARE_OF_CLOSE_CALLS, _CLOSE_CALLS_IN_A_ROW)
        margin = _WIDEST_MARGIN * self._close_calls / _CLOSE_CALLS_IN_A_ROW
        if self._close_calls >= 1 and self.accuracy.is_close_call(found, margin):
            self._close_calls -= 1
            return None
        log.has_lowered = True
        return found
