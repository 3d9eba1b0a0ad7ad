"""Builds run beside the program, one at a time."""

import atexit
import os
import threading
from collections.abc import Callable

from .. import exits


class Background:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Changes whenever work starts or ends, so that a call can tell that it was disturbed.
        self.epoch = 0

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    @property
    def program_has_ended(self) -> bool:
        return not threading.main_thread().is_alive()

    def start(self, work: Callable[[], None]) -> bool:
        """False if other work is running, or the program is past starting threads."""

        def run() -> None:
            try:
                with exits.parked_at_shutdown():
                    work()
            finally:
                self.epoch += 1
                self._lock.release()

        if self.program_has_ended or not self._lock.acquire(blocking=False):
            return False
        self.epoch += 1
        try:
            threading.Thread(target=run, name="zentf-build", daemon=exits.ARE_POSSIBLE).start()
        except RuntimeError:
            self._lock.release()
            return False
        return True

    def abandon(self) -> None:
        """A compiler cannot be stopped, and crashes if its libraries are taken down under it."""
        if self.busy:
            exits.skip_native_destructors()
            exits.release_programs_globals()


background = Background()
atexit.register(background.abandon)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: Background.__init__(background))
