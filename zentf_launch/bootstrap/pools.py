"""Divides the planned threads among the workers of a pool, as the program starts them.

The import hook loads this in the user's process, where it may not import the rest of the launcher.
"""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from ..shared.patching import Patch, registry

# NAME=VALUE for each thread variable that the launcher chose, and that is not divided yet.
VARIABLE = "ZENTF_LAUNCH_THREADS"
# In an executor's worker: what that variable was in the parent, the executor's size, and a file
# whose length is the most tasks that the executor has had at once.
_EXECUTOR = "ZENTF_LAUNCH_EXECUTOR"
_FEWEST = {"TF_NUM_INTEROP_THREADS": 2}
# A worker's first task may start while the rest are being submitted, so it waits for a pause.
_SECONDS_BETWEEN_TASKS, _MOST_WAITS = 0.01, 20
_ATTRIBUTE = "zentf_environ"
# A pool whose insides are not as expected runs its workers as plain Python would.
_MISFITS = OSError, AttributeError, LookupError, TypeError, ValueError
_STARTERS = (
    *("multiprocessing.pool", "concurrent.futures.process", "uvicorn."),
    *("loky.process_executor", "joblib.externals.loky.process_executor"),
)
_starting = threading.local()
_settled: set[int] = set()


def _parsed(planned: str) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in planned.split())


def _shares(workers: int, whole: str | None = None) -> dict[str, str]:
    """A variable that the program has changed since is the user's."""
    ours = _parsed(os.environ.get(VARIABLE, ""))
    shares = {
        name: str(max(_FEWEST.get(name, 1), int(value) // max(workers, 1)))
        for name, value in (_parsed(whole) if whole else ours).items()
        if value.isdecimal() and os.environ.get(name, "") == ours.get(name)
    }
    return shares and shares | {VARIABLE: " ".join(map("=".join, shares.items())), _EXECUTOR: ""}


def _take_share() -> None:
    """In an executor's worker, before each task and when TensorFlow starts."""
    with contextlib.suppress(OSError, ValueError):
        whole, size, path = (executor := os.environ.get(_EXECUTOR, "")).split("\n", 2)
        for _ in range(0 if os.getpid() in _settled else _MOST_WAITS):
            if (before := os.stat(path)).st_size >= int(size):
                break
            time.sleep(_SECONDS_BETWEEN_TASKS)
            if os.stat(path).st_size == before.st_size:
                break
        _settled.add(os.getpid())
        os.environ.update(_shares(os.stat(path).st_size, whole) | {_EXECUTOR: executor})


def _for_workers_of(executor: Any) -> dict[str, str]:
    """An executor's size is only a limit, so its workers follow the number of tasks."""
    if not (path := vars(executor).get("zentf_tasks")):
        return {}
    shares = _shares(os.path.getsize(path))
    described = f"{os.environ.get(VARIABLE, '')}\n{executor._max_workers}\n{path}"
    return shares and shares | {_EXECUTOR: described}


def _for_child(frame: FrameType | None) -> dict[str, str]:
    """From the code that starts a process. None of these pools tells its workers."""
    while frame:
        # Reading a frame's locals keeps them alive, so none but a pool's own are read.
        if not (module := frame.f_globals.get("__name__", "")).startswith(_STARTERS):
            break
        starter = frame.f_locals.get("self")
        if module == "multiprocessing.pool":
            return _shares(int(frame.f_locals.get("processes") or 1))
        if module == "concurrent.futures.process":
            # From Python 3.14 a function starts the worker, for an executor further out.
            kind = frame.f_globals["ProcessPoolExecutor"]
            for executor in (x for x in list(frame.f_locals.values()) if isinstance(x, kind)):
                return _for_workers_of(executor)
        if module.endswith("loky.process_executor"):
            return _shares(int(getattr(starter, "_max_workers", 1)))
        if not module.startswith(("uvicorn.", "concurrent.futures.process")):
            break
        if workers := getattr(getattr(starter, "config", None), "workers", 0):
            return _shares(int(workers))
        frame = frame.f_back
    return _shares(1)


def _sharing_start(original: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(original)
    def start(self: Any) -> None:
        shares: dict[str, str] = {}
        with contextlib.suppress(*_MISFITS):
            shares = _for_child(sys._getframe(1))
        # loky starts its workers with these, and they may hold the user's own wishes.
        if isinstance(theirs := vars(self).get("env"), dict):
            self.env, shares = _with_shares(theirs, shares), {}
        _starting.shares = shares
        try:
            original(self)
        finally:
            _starting.shares = {}

    return start


def _with_shares(environ: Mapping[str, str], shares: Mapping[str, str]) -> dict[str, str]:
    """joblib copies thread variables, taking ours for the user's."""
    theirs = {name: x for name, x in environ.items() if x != os.environ.get(name)}
    return {**environ, **shares, **theirs}


def _before(step: Callable[..., object]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def run(*args: Any, **kwargs: Any) -> Any:
            step(*args)
            return original(*args, **kwargs)

        return run

    return wrap


def _apply(given: Mapping[str, Any]) -> None:
    os.environ.update(given.get(_ATTRIBUTE, {}))


def _apply_in_fork(*unused: Any) -> None:
    """A forked child goes on in the thread that was starting it."""
    os.environ.update(getattr(_starting, "shares", {}))


def _preparing(original: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """A fork server's children have its environment, and run the main module before all else."""

    @functools.wraps(original)
    def get_preparation_data(*args: Any) -> dict[str, Any]:
        return original(*args) | {_ATTRIBUTE: getattr(_starting, "shares", {})}

    return get_preparation_data


def _count_task(executor: Any, *unused: Any) -> None:
    import tempfile
    import weakref

    with contextlib.suppress(*_MISFITS):
        if VARIABLE in os.environ and "zentf_tasks" not in vars(executor):
            descriptor, executor.zentf_tasks = tempfile.mkstemp(prefix="zentf-tasks-")
            os.close(descriptor)
            weakref.finalize(executor, _remove, executor.zentf_tasks, os.getpid())
        tasks = min(len(executor._pending_work_items) + 1, executor._max_workers)
        if tasks > vars(executor).get("zentf_most_tasks", 0) and "zentf_tasks" in vars(executor):
            executor.zentf_most_tasks = tasks
            os.truncate(executor.zentf_tasks, tasks)


def _remove(path: str, owner: int) -> None:
    with contextlib.suppress(OSError):
        if owner == os.getpid():
            os.remove(path)


def _taking_shares(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def work(calls: Any, *args: Any) -> None:
        def get(*args: Any, wait: Callable[..., Any] = calls.get, **kwargs: Any) -> Any:
            if (call := wait(*args, **kwargs)) is not None:
                _take_share()
            return call

        calls.get = get
        original(calls, *args)

    return work


def _sharing_jobs(original: Callable[..., dict[str, str]]) -> Callable[..., dict[str, str]]:
    """joblib keeps its workers for as long as their environment would be the same."""

    @functools.wraps(original)
    def environment(self: Any, n_jobs: int) -> dict[str, str]:
        return _with_shares(original(self, n_jobs), _shares(n_jobs))

    return environment


def _set_up_gunicorn(arbiter: Any, app: Any) -> None:
    # gunicorn calls this again at each reload.
    if "cfg" not in vars(arbiter):
        os.environ.update(_shares(app.cfg.workers))


_PATCHES: dict[str, Callable[[Any], list[Patch]]] = {
    "multiprocessing.process": lambda module: [
        Patch(module.BaseProcess, "start", _sharing_start),
        Patch(module.BaseProcess, "_bootstrap", _before(_apply_in_fork)),
    ],
    "multiprocessing.spawn": lambda module: [
        Patch(module, "get_preparation_data", _preparing),
        Patch(module, "prepare", _before(_apply)),
    ],
    "concurrent.futures.process": lambda module: [
        Patch(module.ProcessPoolExecutor, "submit", _before(_count_task)),
        Patch(module, "_process_worker", _taking_shares),
    ],
    "joblib._parallel_backends": lambda module: [
        Patch(module.ParallelBackendBase, "_prepare_worker_env", _sharing_jobs)
    ],
    # TensorFlow reads its variables when it makes its context, perhaps in an initializer.
    "tensorflow.python.pywrap_tfe": lambda module: [
        Patch(module, "TFE_NewContext", _before(lambda *_: _take_share()))
    ],
    "gunicorn.arbiter": lambda module: [Patch(module.Arbiter, "setup", _before(_set_up_gunicorn))],
}


def imported(module: Any) -> None:
    # A release without one of these names runs its workers as plain Python would.
    with contextlib.suppress(AttributeError):
        registry.apply(module.__name__, _PATCHES[module.__name__](module))
