"""The one place where a user's mistake becomes a line of text and an exit status."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence

from ..errors import LaunchError


def say(command: str, text: str) -> None:
    """One line on standard error. Control characters in a user's text are shown, not obeyed."""
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"{command}: {line}", file=sys.stderr, flush=True)


def guarded(command: str, body: Callable[[list[str]], int], argv: Sequence[str] | None) -> int:
    try:
        status = body(list(sys.argv[1:] if argv is None else argv))
        if sys.stdout:
            sys.stdout.flush()
        return status
    except LaunchError as error:
        say(command, f"error: {error}")
        return error.status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Or Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
