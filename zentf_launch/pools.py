"""Divides the planned threads among the workers of a pool, as the program starts them.

The import hook loads this in the user's process, where it may not import the rest of the launcher.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .patching import Patch, registry

# NAME=VALUE for each thread variable that the launcher chose, and that is not divided yet.
VARIABLE = "ZENTF_LAUNCH_THREADS"
_FEWEST = {"TF_NUM_INTEROP_THREADS": 2}


def _shares(workers: int) -> dict[str, str]:
    """A variable that the program has changed since is the user's."""
    planned = (word.partition("=")[::2] for word in os.environ.get(VARIABLE, "").split())
    shares = {
        name: str(max(_FEWEST.get(name, 1), int(value) // workers))
        for name, value in planned
        if value.isdecimal() and os.environ.get(name) == value
    }
    return shares and shares | {VARIABLE: " ".join(map("=".join, shares.items()))}


def _pool_size(frame: FrameType | None) -> int:
    """From the code that starts a process. None of these pools tells its workers."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module == "multiprocessing.pool":
            return int(frame.f_locals.get("processes") or 1)
        if module.endswith(("concurrent.futures.process", "loky.process_executor")):
            return int(getattr(frame.f_locals.get("self"), "_max_workers", 1))
        if not module.startswith("uvicorn."):
            break
        if workers := getattr(getattr(frame.f_locals.get("self"), "config", None), "workers", 0):
            return int(workers)
        frame = frame.f_back
    return 1


@contextlib.contextmanager
def _exported(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.update(before)


def _sharing_start(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(original)
    def start(self: Any) -> None:
        shares = _shares(max(_pool_size(sys._getframe(1)), 1))
        # joblib has copied the variables already, taking ours for the user's.
        if isinstance(copied := vars(self).get("env"), dict):
            ours = {name: shares[name] for name in shares if copied.get(name) == os.environ[name]}
            self.env = copied | ours
        with _exported(shares):
            original(self)

    return start


def _sharing_setup(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def setup(self: Any, app: Any) -> None:
        # It is set up again at each reload.
        if "cfg" not in vars(self):
            os.environ.update(_shares(max(app.cfg.workers, 1)))
        original(self, app)

    return setup


def imported(module: Any) -> None:
    if module.__name__ == "multiprocessing.process":
        registry.apply("pools", [Patch(module.BaseProcess, "start", _sharing_start)])
    else:
        registry.apply("gunicorn", [Patch(module.Arbiter, "setup", _sharing_setup)])
