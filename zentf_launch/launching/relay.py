"""Copies an instance's output to ours, in whole lines behind a prefix."""

import os
import select
import threading
from typing import IO

_LONGEST_LINE = 1 << 20
# More than a pipe holds: after this much, what still comes is from a process that got away.
_LAST_BYTES = 2 << 20
# One lock for both streams, which are often the same pipe.
_writing = threading.Lock()


def write_whole(descriptor: int, data: bytes) -> None:
    with _writing:
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(descriptor, view) :]
            except BlockingIOError:
                select.select([], [descriptor], [])


class Relay(threading.Thread):
    """A thread, so that a slow reader of our output never holds up signals or a shutdown."""

    def __init__(self, source: IO[bytes], descriptor: int, prefix: bytes) -> None:
        super().__init__(daemon=True)
        self._source, self._descriptor, self._prefix = source, descriptor, prefix
        self.finishing = False

    def _emit(self, lines: bytes) -> None:
        write_whole(
            self._descriptor, self._prefix + lines.replace(b"\n", b"\n" + self._prefix) + b"\n"
        )

    def _copy(self) -> None:
        pending, allowance = b"", _LAST_BYTES
        readable = select.poll()
        readable.register(self._source, select.POLLIN)
        while allowance > 0:
            finishing = self.finishing
            if not readable.poll(0 if finishing else 100):
                if finishing:
                    break
                continue
            if not (chunk := os.read(self._source.fileno(), 65536)):
                break
            allowance -= len(chunk) if finishing else 0
            lines, newline, pending = (pending + chunk).rpartition(b"\n")
            if newline:
                self._emit(lines)
            if len(pending) > _LONGEST_LINE:
                self._emit(pending)
                pending = b""
        if pending:
            self._emit(pending)

    def run(self) -> None:
        # Closing the pipe passes a broken output on to the instance, as a shell pipeline would.
        with self._source:
            try:
                self._copy()
            except OSError:
                return
