"""Which line of the user's program led to a call."""

import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LIBRARY_FOLDERS = (_PACKAGE + os.sep, os.path.dirname(os.__file__) + os.sep, "<frozen")
_LIBRARY_MARKS = ("site-packages", "dist-packages", "__autograph_generated_")


def frames() -> Iterator[FrameType]:
    """From the caller outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def users_line(places: Iterable[tuple[str, int]]) -> str | None:
    """The first of these files and lines that is no library's."""
    for file, line in places:
        if not (file.startswith(_LIBRARY_FOLDERS) or any(m in file for m in _LIBRARY_MARKS)):
            return f"{file}:{line}"
    return None


def calling_line() -> str | None:
    return users_line((frame.f_code.co_filename, frame.f_lineno) for frame in frames())
