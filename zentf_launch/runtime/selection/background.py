"""Builds run beside the program, one at a time."""

import os
import threading
from collections.abc import Callable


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
                work()
            finally:
                self.epoch += 1
                self._lock.release()

        if self.program_has_ended or not self._lock.acquire(blocking=False):
            return False
        self.epoch += 1
        try:
            # Not a daemon: exiting under a compiler crashes.
            threading.Thread(target=run, name="zentf-build", daemon=False).start()
        except RuntimeError:
            self._lock.release()
            return False
        return True


background = Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: Background.__init__(background))
