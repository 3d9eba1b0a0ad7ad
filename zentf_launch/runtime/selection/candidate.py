"""One engine's build of a function."""

import operator
from collections.abc import Sequence
from typing import Any

from ..engines.contract import Engine, Executable
from ..weights import Watch

# The shapes of the arguments whose shapes are open, or None for all shapes.
Shapes = tuple[tuple[int, ...], ...] | None
_LONGEST_REST = 64


class Held:
    """Variables whose values are built in, by their position among the arguments."""

    def __init__(self, handles: dict[int, Any]) -> None:
        self.positions, self._handles = list(handles), list(handles.values())
        self.watch = Watch(self._handles)

    def is_stale(self, args: Sequence[Any]) -> bool:
        """A function that takes variables as arguments may also be given other ones."""
        given = map(args.__getitem__, self.positions)
        return self.watch.tripped or not all(map(operator.is_, given, self._handles))


def label(engine: Engine) -> str:
    return engine.name + (" in bf16" if engine.precision == "bf16" else "")


class Candidate:
    def __init__(
        self, engine: Engine, executable: Executable, shapes: Shapes, held: Held | None
    ) -> None:
        self.engine, self.executable, self.shapes, self.held = engine, executable, shapes, held
        self.has_run = False
        # Over the function's first candidate, if races have measured it.
        self.speed_up: float | None = None
        self.seconds = 0.0
        self._declined = self._rest = 0

    def __call__(self, args: Sequence[Any]) -> list[Any] | None:
        """A declined call is paid for twice, so after several in a row the engine rests."""
        if self._rest > 0:
            self._rest -= 1
            return None
        outputs = self.executable(args)
        if outputs is None:
            self._declined += 1
            self._rest = min(self._declined // 4 * self._declined, _LONGEST_REST)
        else:
            self._declined = 0
        return outputs
