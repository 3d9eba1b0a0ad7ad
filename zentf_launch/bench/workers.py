"""The processes of one contender. They are stopped while idle, so they steal no time."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from typing import IO, Any

from ..errors import LaunchError
from ..launching.family import Family, signal_group
from ..planning.plans import Plan
from .cases import suite_folder


class Failure(Exception):
    """A worker crashed or ran out of time."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class BadModel(LaunchError):
    """No contender can run it."""


def last_words(log: IO[bytes], code: int | None) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
    lines = [
        line.strip() for line in log.read().decode(errors="replace").splitlines() if line.strip()
    ]
    telling = [line for line in lines if "rror" in line or "failed" in line] or lines
    return f"status {code}: {telling[-1][:200] if telling else 'no output'}"


class WorkerGroup:
    """A contender's running workers, one for each instance."""

    def __init__(self, family: Family, plan: Plan, python: str, timeout: float) -> None:
        self._family, self.timeout = family, timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        argv = (python, str(suite_folder() / "start_worker.py"))
        streams = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": self._log,
            "bufsize": 0,
        }
        self._workers = [
            family.start(each._replace(argv=argv), os.environ, **streams) for each in plan.instances
        ]

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            signal_group(worker, number)

    def _reply(self, worker: "subprocess.Popen[bytes]", deadline: float) -> dict[str, Any]:
        assert worker.stdout
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([worker.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                raise Failure("timeout", f"no answer within {self.timeout:.0f} s")
            if not (chunk := os.read(worker.stdout.fileno(), 1 << 20)):
                raise BrokenPipeError
            line += chunk
        reply: dict[str, Any] = json.loads(line)
        if "bad_model" in reply:
            raise BadModel(reply["bad_model"])
        return reply

    def ask(
        self, command: str, *, only_first: bool = False, **arguments: Any
    ) -> list[dict[str, Any]]:
        """One reply for each instance."""
        workers = self._workers[:1] if only_first else self._workers
        deadline = time.monotonic() + self.timeout
        self._signal(signal.SIGCONT)
        worker, replies = workers[0], []
        try:
            for worker in workers:
                assert worker.stdin
                worker.stdin.write(json.dumps([command, arguments]).encode() + b"\n")
            for worker in workers:
                replies.append(self._reply(worker, deadline))
        except BrokenPipeError:
            raise Failure("crash", last_words(self._log, worker.wait())) from None
        finally:
            self._signal(signal.SIGSTOP)
        return replies

    def close(self) -> None:
        for worker in self._workers:
            self._family.end(worker)
            for pipe in filter(None, (worker.stdin, worker.stdout)):
                pipe.close()
        self._log.close()
