"""Mistakes that a user can mend. The command line prints them as one line."""

from collections.abc import Iterable


class LaunchError(Exception):
    """The message names the cause and the next step."""

    status = 2


class CannotExecute(LaunchError):
    """The program is there, but cannot be run."""

    status = 126


class ProgramNotFound(LaunchError):
    """There is no such program."""

    status = 127


def nearest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return get_close_matches(word, list(known), n=1, cutoff=0)[0]
