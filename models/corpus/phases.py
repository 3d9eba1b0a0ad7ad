"""Divides a workload's time into phases, by looks at the main thread's stack."""

import _thread
import contextlib
import functools
import json
import sys
import threading
from collections.abc import Iterator
from time import perf_counter
from types import CodeType, FrameType

_SECONDS_BETWEEN_LOOKS = 0.01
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
    seconds, main, is_over = dict.fromkeys(_PHASES, 0.0), threading.get_ident(), threading.Event()

    def watch() -> None:
        last = perf_counter()
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            rank, before, last = len(_PHASES) - 1, last, perf_counter()
            frame: FrameType | None = sys._current_frames()[main]
            while frame:
                rank, frame = min(rank, _rank(frame.f_code)), frame.f_back
            seconds[_PHASES[rank]] += last - before

    # A thread that `threading` knew of would keep the hook from pausing the collector.
    _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        is_over.set()
    print("\nphases:", json.dumps(seconds))
