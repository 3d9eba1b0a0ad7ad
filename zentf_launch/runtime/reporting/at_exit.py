"""Prints and writes the report however the program ends, short of KILL."""

import atexit
import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from ..assumptions.exclusions import exclusions
from ..config import Config
from ..events import log
from . import audits, program
from .findings import report
from .report import Report
from .usage import Site

# The kinds of event that say why nothing ran in int8, the most telling first.
_WHY_NOT = ("wrong", "lost", "failed", "info", "refused")


def _write(found: Report, pattern: str, began: float) -> None:
    path = pattern.replace("%p", str(os.getpid()))
    try:
        # A parent that only waited must not replace the report of the child that worked.
        if found.calls or not os.path.exists(path) or os.path.getmtime(path) < began:
            with open(path, "w") as file:
                file.write(json.dumps(found.as_dict(), indent=2) + "\n")
    except OSError as error:
        log.add("failed", "--report", f"cannot write {path}: {error.strerror}; name another file")


def arrange(config: Config) -> Callable[[], None]:
    """Returns what undoes it."""
    began = time.time()
    program.begin()

    def finish() -> None:
        # Under `--audit all`, the program gets no answer in a lower precision.
        is_unused = not log.has_lowered and config.audit != "all"
        if config.amp and is_unused:
            step = "call a model or a tf.function that has matmuls or convolutions"
            log.add("failed", "--amp", f"nothing ran in bf16; {step}")
        if config.int8_tolerance and is_unused:
            found = (x for kind in _WHY_NOT for x in log if x.kind == kind and " in int8" in x.text)
            # Where weights alone were refused, the other variant may only have lacked time.
            found = (x for x in found if x.kind != "refused" or " in int8 weights" not in x.text)
            why = next(found, "no inference ran for long enough")
            log.add("failed", "--int8", f"nothing ran in int8 ({why}); -v says more")
        if config.report:
            _write(report(config), config.report, began)
        for name in exclusions.unmatched():
            log.add("failed", "--exclude", f"{name} matched nothing; `--report -` shows the names")
        lines = [f"zentf-run: {event}" for event in log if config.verbose]
        lines += [str(report(config))] if config.verbose or config.shows_report else []
        lines += [audits.table()] if config.audit == "all" else []
        if lines:
            print(*lines, sep="\n", file=sys.stderr, flush=True)
        program.stop_sampling()

    def finish_and_die(number: int, frame: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            finish()
        finally:
            os.kill(os.getpid(), number)

    atexit.register(finish)
    if config.report or config.verbose or config.shows_report:
        Site.measuring = True
        program.start_sampling()
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(signal.SIGTERM, finish_and_die)

    def cancel() -> None:
        atexit.unregister(finish)
        program.stop_sampling()
        if signal.getsignal(signal.SIGTERM) is finish_and_die:
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    return cancel
