"""Moves a build's memory to huge pages, in a process that started on small ones."""

import contextlib
import ctypes
import os
import re
from collections.abc import Callable, Iterator

_MADV_COLLAPSE, _HUGE_PAGE = 25, 2 << 20
# Between two pieces, an exit can end the work.
_PIECE = 64 << 20
# A thread's stack is smaller, and mostly unused.
_SMALLEST_REGION = 16 << 20
_ANONYMOUS = re.compile(r"^(\w+)-(\w+) rw-p \w+ \S+ 0 *(?:\[heap\])?$", re.MULTILINE)


def _regions() -> Iterator[range]:
    """The process's large private regions, in whole huge pages."""
    with open("/proc/self/maps", errors="replace") as file:
        bounds = [[int(each, 16) for each in found] for found in _ANONYMOUS.findall(file.read())]
    for start, end in bounds:
        if end - start >= _SMALLEST_REGION:
            yield range(start + -start % _HUGE_PAGE, end - end % _HUGE_PAGE, _HUGE_PAGE)


def _collapse(pages: list[int], between_pieces: Callable[[], None]) -> None:
    """A kernel before 6.1 refuses, and so does any for a page that is not in use."""
    madvise = ctypes.CDLL(None).madvise
    for at, page in enumerate(pages):
        if not at % (_PIECE // _HUGE_PAGE):
            between_pieces()
        madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)


@contextlib.contextmanager
def for_new_memory(between_pieces: Callable[[], None]) -> Iterator[None]:
    """Unless the user has said what pages the allocator is to take."""
    if "hugetlb" in os.environ.get("GLIBC_TUNABLES", "") or not os.path.exists("/proc/self/maps"):
        yield
        return
    before = {page for region in _regions() for page in region}
    yield
    _collapse([x for region in _regions() for x in region if x not in before], between_pieces)
