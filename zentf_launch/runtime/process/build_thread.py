"""Builds run beside the program, one at a time, and end before Python does."""

import atexit
import contextlib
import sys
import threading
from collections.abc import Callable
from time import perf_counter, process_time
from typing import Generic, TypeVar

from .interrupts import raise_if_interrupt

Result = TypeVar("Result")


class _Ending(BaseException):
    """Ends a job because the program is ending. No `except Exception` on the way can catch it."""


class Job(Generic[Result]):
    """One piece of work. Its result or error may be read once it is `done`."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self.done, self.seconds = False, 0.0
        self._error: Exception | None = None

    def run(self) -> None:
        work, self._work, start = self._work, None, perf_counter()
        assert work
        try:
            self._result = work()
        except Exception as error:
            self._error = error
        self.seconds, self.done = perf_counter() - start, True

    def result(self) -> Result:
        if self._error:
            raise self._error
        return self._result


class Load:
    """How many cores the process has kept busy, on average, since this was made."""

    def __init__(self) -> None:
        self._began, self._used = perf_counter(), process_time()

    def busy_cores(self) -> float:
        return (process_time() - self._used) / max(perf_counter() - self._began, 1e-9)


def _dies_of_ctrl_c() -> bool:
    """Python then shuts down and kills itself with the signal, so no native destructor runs."""
    is_interactive = sys.flags.inspect or hasattr(sys, "ps1")
    return getattr(sys, "last_type", None) is KeyboardInterrupt and not is_interactive


class BuildThread:
    """The build thread."""

    def __init__(self) -> None:
        self.is_ending = False
        # Whether the process is about to die in a way that a running compiler cannot disturb.
        self.may_leave_a_compiler = False
        self.forget()
        atexit.register(self._end)

    def forget(self) -> None:
        """A forked child has none of its parent's threads."""
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        # Changes whenever work starts or ends, so that a call can tell that it was disturbed.
        self.epoch = 0

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    @property
    def is_calling(self) -> bool:
        """Whether the caller is the build thread, and not a thread of the program's."""
        return threading.current_thread() is self._thread

    def can_start(self) -> bool:
        return not (self.is_ending or self.busy)

    def note_other_work(self) -> None:
        """The calls that are running now did more than their own work, so a race ignores them."""
        self.epoch += 1

    def stop_if_ending(self) -> None:
        """A job calls this between its long steps, so that an exit waits for only one."""
        if self.is_ending and self.is_calling:
            raise _Ending

    def _run(self, job: Job[Result]) -> None:
        try:
            with contextlib.suppress(_Ending):
                job.run()
        finally:
            self.epoch += 1
            self._lock.release()

    def start(self, job: Job[Result]) -> bool:
        """False if other work is running, or the program is past starting threads."""
        if not (self.can_start() and self._lock.acquire(blocking=False)):
            return False
        self.epoch += 1
        # Python would wait for any other thread before its exit handlers could stop the job.
        self._thread = threading.Thread(None, self._run, "zentf-build", [job], daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise_if_interrupt(error)
            self._lock.release()
            return False
        return True

    def _end(self) -> None:
        """A thread that outlived Python would crash it, and keep the program's objects alive."""
        self.may_leave_a_compiler, self.is_ending = _dies_of_ctrl_c(), True
        wait_for(self._thread)


def wait_for(thread: threading.Thread | None) -> None:
    """At exit. A signal cannot cut this short, as the exit would then crash."""
    while thread in threading.enumerate():
        with contextlib.suppress(BaseException):
            threading.Event().wait(0.005)
