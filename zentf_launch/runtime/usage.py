"""What each hot function, model, predict and fit has cost, for the report."""

from typing import TYPE_CHECKING

from .events import Kind

if TYPE_CHECKING:
    from .selection.candidate import Candidate

_MOST_NOTES = 12


class Outcome:
    """Of one traced function."""

    # Calls so far that a faster candidate might soon replace. A benchmark warms up while it grows.
    settling_calls = 0

    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self.engine, self.precision = "tensorflow", "fp32"
        self.speed_up: float | None = None
        self.notes: dict[str, Kind] = {}
        self.settling = False

    def add(self, candidate: "Candidate", seconds: float) -> None:
        self.count += 1
        self.seconds += seconds
        self.engine, self.precision = candidate.engine.name, candidate.engine.precision
        self.speed_up = candidate.speed_up
        Outcome.settling_calls += self.settling

    def note(self, kind: Kind, text: str) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes[text] = kind
