"""Children that end with this process, even if it is killed with SIGKILL."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from ..planning.plans import Instance
from .start import spawn

# Reads "+PID" and "-PID" lines until its parent is gone, then kills the groups still listed.
# PR_SET_PDEATHSIG would not do: it reaches one process, not its group.
_GUARD = """
import os, sys
groups = set()
for line in sys.stdin:
    (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
for group in groups:
    try:
        os.killpg(group, 9)
    except OSError:
        pass
"""


def signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


class Family:
    """Starts children, and a guard process that ends them when this one is gone."""

    def __enter__(self) -> "Family":
        self._children: list[subprocess.Popen[bytes]] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )
        return self

    def _tell(self, line: str) -> None:
        assert self._guard.stdin
        with contextlib.suppress(BrokenPipeError):
            self._guard.stdin.write(f"{line}\n".encode())

    def start(
        self, instance: Instance, environ: Mapping[str, str], **streams: Any
    ) -> "subprocess.Popen[bytes]":
        child = spawn(instance, environ, **streams)
        self._tell(f"+{child.pid}")
        self._children.append(child)
        return child

    def end(self, child: "subprocess.Popen[bytes]") -> None:
        """Kills whatever is left of its process group."""
        if child in self._children:
            signal_group(child, signal.SIGKILL)
            child.wait()
            self._tell(f"-{child.pid}")
            self._children.remove(child)

    def __exit__(self, *exception: object) -> None:
        try:
            for child in list(self._children):
                self.end(child)
        finally:
            self._guard.communicate()
