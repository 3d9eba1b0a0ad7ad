"""What happened and why. Warnings, -v and the report are views of this log."""

import re
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal[
    "rewritten", "refused", "wrong", "mismatched", "kept", "lost", "expired", "failed", "info"
]
# A program that makes functions without end must not fill the memory or the terminal.
_MOST_EVENTS, _MOST_WARNINGS = 2000, 10
NOT_INSTALLED = "it is not installed"
FOR_INFERENCE = "it is for inference, and most of this is training"


class Event(NamedTuple):
    """One line of the log."""

    kind: Kind
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}"


class Log:
    """Each distinct event once, the oldest first."""

    def __init__(self) -> None:
        self.quiet = False
        # Whether AMP or int8 has reached anything.
        self.has_lowered = False
        self._events: dict[Event, None] = {}
        self._warnings = 0

    def __iter__(self) -> Iterator[Event]:
        return iter(list(self._events))

    def add(self, kind: Kind, subject: str, text: str) -> None:
        """Each distinct failure, and each failed audit, is also a warning."""
        event = Event(kind, subject, text)
        if event in self._events:
            return
        if len(self._events) >= _MOST_EVENTS:
            self._events.pop(next(iter(self)), None)
        self._events[event] = None
        if kind in ("failed", "mismatched") and not self.quiet and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            print(f"zentf-run: warning: {event}", file=sys.stderr)


log = Log()


def subject_of(function_name: str) -> str:
    """The name that the user gave it."""
    return re.sub(r"^__\w+?_|zentf(eager|naming)_|_\d+$", "", function_name)


def brief(error: BaseException) -> str:
    lines = str(getattr(error, "message", error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200] if lines else ''}"
