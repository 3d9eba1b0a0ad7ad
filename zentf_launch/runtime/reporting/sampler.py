"""Looks at the main thread now and then, to learn where the time goes that no row covers."""

import _thread
import collections
import functools
import gc
import itertools
import operator
import re
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..process.ownership import KERAS, Line, line_among, package_of
from .usage import Site, sites

START_UP, EAGER_OPS, INPUT, OTHER_PYTHON = PARTS = "start_up", "eager_ops", "input", "other_python"
# The pause between looks grows with the run.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SHARE_OF_THE_RUN = 0.01, 0.5, 0.002
# Every eager op lets go of Python's lock. A longer wait for it means that no ops were running.
_LONGEST_WAIT_AMONG_OPS = 0.002
_MOST_LINES = 1000
_LOADING = re.compile(r"importlib|[/\\](saving|saved_model)[/\\]")
_STARTING = ("from_pretrained", "func_graph_from_py_func")
_OF_OPS = re.compile(r"python.(ops|eager|framework|util|profiler|module|autograph)\b")
_READING = re.compile(r"tensorflow[/\\]python[/\\]data[/\\]")


def _uncollected(native: Callable[[], Any]) -> Any:
    """Python 3.11 deadlocks or crashes if it collects garbage while it reads a thread's frames.

    These iterators run no bytecode, so no other thread can see that the collector is paused.
    """
    call = operator.methodcaller("__call__")
    ways = {True: (gc.disable, native, gc.enable), False: (native,)}
    steps = itertools.chain.from_iterable(map(ways.__getitem__, map(call, [gc.isenabled])))
    return next(each for each in list(map(call, steps)) if each is not None)


def stack_of(thread: int) -> list[FrameType]:
    """From the innermost frame outwards."""
    innermost = _uncollected(sys._current_frames).get(thread)
    outwards = itertools.accumulate(itertools.repeat("f_back"), getattr, initial=innermost)
    return list(_uncollected(functools.partial(list, itertools.takewhile(bool, outwards))))


def _part_and_line(stack: list[FrameType]) -> tuple[str | None, Line | None]:
    """The part is None inside a row's call."""
    if any(frame.f_code is Site.run.__code__ for frame in stack):
        return None, None
    line = line_among(stack)
    packages = [package_of(each.f_code.co_filename) for each in stack]
    # A module of the user's may do all of the program's work while it is imported.
    below_user = [each.f_code for each in stack[: (*packages, None).index(None)]]
    is_starting = any(each.f_code.co_name in _STARTING for each in stack)
    if is_starting or any(_LOADING.search(code.co_filename) for code in below_user):
        return START_UP, line
    if any(_READING.search(code.co_filename) for code in below_user):
        return INPUT, line
    doer = next((each for each in packages if each not in ("python", "zentf_launch")), None)
    return EAGER_OPS if doer == "tensorflow" else OTHER_PYTHON, line


def _could_be_traced(stack: list[FrameType]) -> bool:
    """Whether the user's line only runs ops, in a function that has not been refused."""
    files = [each.f_code.co_filename for each in stack]
    own = [*map(package_of, files), None].index(None)
    refused = (site.refused_code for site in list(sites.values()))
    libraries = (x for x in files[:own] if package_of(x) in ("tensorflow", *KERAS))
    is_refused = own < len(stack) and any(stack[own].f_code is each for each in refused)
    return all(map(_OF_OPS.search, libraries)) and not is_refused


class Sampler:
    """Samples the main thread, from a thread that the program can neither list nor wait for."""

    def __init__(self, began: float) -> None:
        self._began, self._main = began, threading.main_thread().ident or 0
        self.seconds = dict.fromkeys(PARTS, 0.0) | {START_UP: time.perf_counter() - began}
        self.eager_lines = collections.defaultdict[Line, float](float)
        self._is_over = False

    def start(self) -> None:
        _thread.start_new_thread(self._run, ())

    def stop(self) -> None:
        self._is_over = True

    def _run(self) -> None:
        last = time.perf_counter()
        while True:
            pause = _SHARE_OF_THE_RUN * (last - self._began)
            time.sleep(pause := min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            # By now Python may be taking its modules apart.
            if self._is_over:
                return
            seconds, last = (now := time.perf_counter()) - last, now
            part, line = _part_and_line(stack := stack_of(self._main))
            if part == EAGER_OPS and seconds > pause + _LONGEST_WAIT_AMONG_OPS:
                part = OTHER_PYTHON
            if part:
                self.seconds[part] += seconds
            has_room = len(self.eager_lines) < _MOST_LINES
            if part == EAGER_OPS and line and has_room and _could_be_traced(stack):
                self.eager_lines[line] += seconds
            # The frames would keep the program's locals alive until the next look.
            del stack
