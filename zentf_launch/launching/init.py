"""A small init, for a launcher that is a container's PID 1 or has the last word on a status.

The kernel gives PID 1 no default signal actions and makes it the parent of every orphan, and
ordinary programs expect neither.
"""

import contextlib
import os
import signal
from collections.abc import Callable

from .start import exit_status

_FAULTS = {"SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGSYS", "SIGTRAP", "SIGKILL", "SIGSTOP"}
_JOB_CONTROL = {"SIGTSTP", "SIGTTIN", "SIGTTOU"}


def _terminal() -> int | None:
    """The descriptor of a terminal that has this process in its foreground."""
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            return descriptor if os.tcgetpgrp(descriptor) == os.getpgrp() else None
    return None


def _take_terminal() -> None:
    if (descriptor := _terminal()) is not None:
        with contextlib.suppress(OSError):
            os.setpgid(0, 0)
            os.tcsetpgrp(descriptor, os.getpid())


def stay_as_parent(final_status: Callable[[int], int] = int) -> None:
    """Returns in a child. This process forwards signals, reaps, and exits after the child."""
    is_init = os.getpid() == 1
    uncaught = _FAULTS if is_init else _FAULTS | _JOB_CONTROL
    caught = signal.valid_signals() - {getattr(signal, name) for name in uncaught}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, caught)
    child = os.fork()
    if child == 0:
        if is_init:
            _take_terminal()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        number = signal.sigwait(caught)
        if number != signal.SIGCHLD:
            # A terminal sends Ctrl-C to all of its foreground group, and so to the child too.
            if is_init or number != signal.SIGINT or _terminal() is None:
                os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if ended[0] != child:
                continue
            if not os.WIFSTOPPED(ended[1]):
                os._exit(final_status(exit_status(os.waitstatus_to_exitcode(ended[1]))))
            if is_init and os.WSTOPSIG(ended[1]) == signal.SIGTSTP:
                # No shell is there to resume it after Ctrl-Z.
                os.kill(-child if os.getpgid(child) == child else child, signal.SIGCONT)
