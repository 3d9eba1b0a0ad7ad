"""Which engine a function's run time has earned a build on, and for which shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..engines.contract import Engine
from .candidate import Held, Shapes

# Ever-changing shapes must cost neither memory nor compilations without end.
MOST_SHAPES, _MOST_BUILDS_FOR_ONE_SHAPE = 64, 8
# An engine that already serves every shape gains little from knowing one, and least on long calls.
_WAITS_FOR_ONE_SHAPE, _WAITS_FOR_EACH_SECOND_OF_A_CALL, _DOMINANT_SHARE = 3, 400, 0.6
# An engine that has beaten TensorFlow is seldom beaten by those after it.
_WAITS_AFTER_A_WIN = 10
# A wait only guesses how long the program will go on. A Keras loop says so, and a build that
# shares its cores pays if this many waits are left.
_WAITS_TO_PAY, _CALLS_BEFORE_FORESEEING = 4, 3


@dataclass(eq=False)
class Prospect:
    """An engine that can take the function."""

    engine: Engine
    wait: float
    # The positions of the variables that its builds hold.
    holds: list[int]
    tried: set[Shapes] = field(default_factory=set)
    # The speed-ups of earlier builds, which later ones with new weights need not race for again.
    proven: dict[Shapes, float | None] = field(default_factory=dict)
    # Watches the weights while it waits, from the run time in `quiet_since`.
    held: Held | None = None
    quiet_since: float = 0.0


class Schedule:
    def __init__(self, has_open_shapes: bool) -> None:
        self._has_open_shapes = has_open_shapes
        self.prospects: list[Prospect] = []
        self.calls, self.spent, self.quickest = 0, 0.0, math.inf
        self.spent_on: dict[Shapes, float] = {}
        # The longest wait that the rest of the running loop would make up for, or 0 outside one.
        self.foreseen, self._steps_ahead = 0.0, 0

    def count(self, shapes: Shapes, seconds: float, steps_ahead: int) -> None:
        self.calls += 1
        self.spent += seconds
        self.quickest = min(self.quickest, seconds)
        if shapes in self.spent_on or len(self.spent_on) < MOST_SHAPES:
            self.spent_on[shapes] = self.spent_on.get(shapes, 0) + seconds
        # The function for an epoch's last batch runs only steps that lie far apart.
        apart, self._steps_ahead = self._steps_ahead - steps_ahead, steps_ahead
        self.foreseen = 0
        if steps_ahead > 0 and apart > 0 and self.calls >= _CALLS_BEFORE_FORESEEING:
            self.foreseen = steps_ahead / apart * self.spent / self.calls / _WAITS_TO_PAY

    def untried(self, prospect: Prospect, shapes: Shapes) -> list[Shapes]:
        """What it could be built for, in a call with these shapes."""
        engine, found = prospect.engine, list[Shapes]()
        if engine.any_shape or not self._has_open_shapes:
            found.append(None)
        room = len(prospect.tried) < _MOST_BUILDS_FOR_ONE_SHAPE
        if engine.one_shape and self._has_open_shapes and room:
            found.append(shapes)
        return [each for each in found if each not in prospect.tried]

    def watch(self, prospect: Prospect, args: Sequence[Any]) -> None:
        """A write to its weights starts its wait again."""
        if prospect.holds and (not prospect.held or prospect.held.is_stale(args)):
            if prospect.held:
                prospect.quiet_since = self.spent
            prospect.held = Held({at: args[at] for at in prospect.holds})

    def _remaining(self, prospect: Prospect, shapes: Shapes, wait: float) -> float:
        quiet, pays = self.spent - prospect.quiet_since, wait < self.foreseen
        if self.foreseen and not pays:
            # Only more such loops could make it pay.
            wait *= _WAITS_TO_PAY
        if shapes is None:
            return 0 if pays else wait - quiet
        earned = self.spent_on.get(shapes, -math.inf)
        if prospect.engine.any_shape:
            waits = _WAITS_FOR_ONE_SHAPE + _WAITS_FOR_EACH_SECOND_OF_A_CALL * min(self.quickest, 1)
            wait = max(waits * wait, _DOMINANT_SHARE * self.spent)
            return max(wait - earned, prospect.wait * _WAITS_FOR_ONE_SHAPE - quiet)
        is_dominant = earned > _DOMINANT_SHARE * self.spent
        return 0 if pays and is_dominant else wait - min(earned, quiet)

    def next(self, shapes: Shapes, kept: Engine) -> tuple[float, Prospect | None, Shapes]:
        """The run time until the next build is due, and that build."""
        soonest: tuple[float, Prospect | None, Shapes] = (math.inf, None, None)
        factor = 1
        for prospect in self.prospects:
            for target in self.untried(prospect, shapes)[:1]:
                remaining = max(self._remaining(prospect, target, factor * prospect.wait), 0)
                if remaining < soonest[0]:
                    soonest = remaining, prospect, target
            if prospect.engine is kept and kept.one_shape:
                factor = _WAITS_AFTER_A_WIN
        return soonest
