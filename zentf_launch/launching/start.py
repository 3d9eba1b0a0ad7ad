"""Starts one instance: in place of this process, or as a child."""

import os
import signal
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from ..errors import CannotExecute, LaunchError, ProgramNotFound
from ..planning.plans import Instance
from .binding import bind

if TYPE_CHECKING:
    from subprocess import Popen


def _cannot_start(instance: Instance, error: OSError) -> LaunchError:
    if isinstance(error, FileNotFoundError):
        return ProgramNotFound(
            f"cannot run {instance.argv[0]}: it or its #! interpreter is missing"
        )
    return CannotExecute(
        f"cannot run {instance.argv[0]}: {error.strerror}; check its format and #! line"
    )


def exit_status(code: int) -> int:
    """A shell's spelling of subprocess's return code."""
    return 128 - code if code < 0 else code


def replace_process(instance: Instance, environ: Mapping[str, str]) -> NoReturn:
    bind(instance)
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.flush()
    try:
        if os.name == "nt":
            # Windows has no exec: its imitation would return to the shell at once.
            import subprocess

            signal.signal(signal.SIGINT, lambda number, frame: None)
            sys.exit(subprocess.call(instance.argv, env=instance.environment(environ)))
        # Python ignores these two, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(instance.argv[0], list(instance.argv), instance.environment(environ))
    except OSError as error:
        raise _cannot_start(instance, error) from None


def spawn(instance: Instance, environ: Mapping[str, str], **streams: Any) -> "Popen[bytes]":
    """A child in a session of its own, so that its whole process group can be signalled."""
    import subprocess

    streams.setdefault("stdin", subprocess.DEVNULL)
    if instance.memory_nodes:
        import ctypes  # noqa: F401  An import after the fork could deadlock.
    try:
        return subprocess.Popen(
            instance.argv,
            env=instance.environment(environ),
            start_new_session=True,
            preexec_fn=(lambda: bind(instance)) if instance.pinned else None,
            **streams,
        )
    except OSError as error:
        raise _cannot_start(instance, error) from None
