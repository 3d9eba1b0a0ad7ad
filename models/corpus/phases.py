"""Divides a workload's time into phases, by looks at the main thread's stack."""

import contextlib
import functools
import json
import signal
from collections.abc import Iterator
from time import perf_counter
from types import CodeType, FrameType

_SECONDS_BETWEEN_LOOKS = 0.005
# A stack counts for the first phase here that has one of its functions or files.
_SIGNS = {
    "import": ("_find_and_load",),
    "load": (
        *("from_pretrained", "load_model", "load_partial", "export_saved_model"),
        "keras/src/applications/",
    ),
    "trace": ("trace_function", "func_graph_from_py_func", "transform_function"),
    # Under zentf-run, the making and verifying of engines, where that holds up the program.
    "build": ("selection/challenge.py", "selection/ledger.py"),
    "run": (),
}
_PHASES = list(_SIGNS)


@functools.cache
def _rank(code: CodeType) -> int:
    def shows(sign: str) -> bool:
        return sign in code.co_filename if "/" in sign else sign == code.co_name

    ranks = (at for at, signs in enumerate(_SIGNS.values()) if any(map(shows, signs)))
    return next(ranks, len(_PHASES) - 1)


@contextlib.contextmanager
def printed() -> Iterator[None]:
    """A look that was due during a native call comes at its end, and counts for all of it."""
    seconds, last = dict.fromkeys(_PHASES, 0.0), perf_counter()

    def look(number: int, frame: FrameType | None) -> None:
        nonlocal last
        rank, before, last = len(_PHASES) - 1, last, perf_counter()
        while frame:
            rank, frame = min(rank, _rank(frame.f_code)), frame.f_back
        seconds[_PHASES[rank]] += last - before

    signal.signal(signal.SIGALRM, look)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_LOOKS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    print("\nphases:", json.dumps(seconds))
