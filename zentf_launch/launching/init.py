"""A small init, for a launcher that is a container's PID 1.

The kernel gives PID 1 no default signal actions and makes it the parent of every orphan, and
ordinary programs expect neither.
"""

import contextlib
import os
import signal

from .start import exit_status

_FAULTS = {"SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGSYS", "SIGTRAP", "SIGKILL", "SIGSTOP"}


def _take_terminal() -> None:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            was_in_front = os.tcgetpgrp(descriptor) == os.getpgrp()
            if was_in_front:
                os.setpgid(0, 0)
                os.tcsetpgrp(descriptor, os.getpid())
            return


def stay_as_init() -> None:
    """Returns in a child. This process forwards signals, reaps, and exits with its status."""
    caught = signal.valid_signals() - {getattr(signal, name) for name in _FAULTS}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, caught)
    child = os.fork()
    if child == 0:
        _take_terminal()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        number = signal.sigwait(caught)
        if number != signal.SIGCHLD:
            os.kill(child, number)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if ended[0] != child:
                continue
            if not os.WIFSTOPPED(ended[1]):
                os._exit(exit_status(os.waitstatus_to_exitcode(ended[1])))
            if os.WSTOPSIG(ended[1]) == signal.SIGTSTP:
                # No shell is there to resume it after Ctrl-Z.
                os.kill(-child if os.getpgid(child) == child else child, signal.SIGCONT)
