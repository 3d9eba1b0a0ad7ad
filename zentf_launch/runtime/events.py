"""What happened and why. Warnings, -v, --events and the report are views of this log."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal[
    "rewritten", "traced", "built", "kept", "lost", "expired", "refused", "wrong", "mismatched",
    "failed", "info",
]  # fmt: skip
# What `--events` and `logging` call the kinds that they are told of.
_PUBLIC = {"traced": "traced", "built": "built", "kept": "kept", "failed": "failed"}
_PUBLIC |= {"lost": "dropped", "expired": "dropped", "mismatched": "audit_failed"}
_PUBLIC |= {"refused": "refused", "wrong": "refused"}
# The same words may tell of another build.
_RECURRING = ("traced", "built", "kept", "lost", "expired")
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


def _without_waiting(path: str, flags: int) -> int:
    """A pipe that nobody reads must not stop the program."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o666)


class Log:
    """Each distinct event once, the oldest first."""

    def __init__(self) -> None:
        self.quiet = False
        # The file of `--events`.
        self.path: str | None = None
        # Whether AMP or int8 has reached anything.
        self.has_lowered = False
        self._events: dict[Event, None] = {}
        self._warnings = 0

    def __iter__(self) -> Iterator[Event]:
        return iter(list(self._events))

    def _publish(self, event: Event) -> None:
        """One write to a file that is open for appending is never mixed with another process's."""
        name, pid = _PUBLIC[event.kind], os.getpid()
        fields = {"event": name, "name": event.subject, "detail": event.text}
        # A program's handlers hear of it only if that program has asked for INFO.
        logging.getLogger("zentf_launch").info("%s: %s", name, event, extra={"zentf": fields})
        if not (path := self.path):
            return
        line = json.dumps({"time": round(time.time(), 3), "pid": pid, **fields}) + "\n"
        try:
            with open(path.replace("%p", str(pid)), "ab", 0, opener=_without_waiting) as file:
                file.write(line.encode())
        except OSError as error:
            # The warning is an event too.
            self.path = None
            self.add("failed", "--events", f"cannot write {path}: {error.strerror}; some are lost")
            self.path = path

    def add(self, kind: Kind, subject: str, text: str) -> None:
        """Each distinct failure, and each failed audit, is also a warning."""
        event = Event(kind, subject, text)
        if kind in _PUBLIC and (kind in _RECURRING or event not in self._events):
            self._publish(event)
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
