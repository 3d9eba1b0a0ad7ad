"""A child forked after TensorFlow has run has none of its threads, and hangs without a word."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, registry
from ..compat import core
from ..config import Config
from ..events import log
from ..state import runtime

_WARNING = (
    "this process was forked after TensorFlow had run, and may hang now, as under plain Python; "
    "load the model in each worker (no --preload for gunicorn), or start workers with 'spawn'"
)


def _warning(name_at: int, original: Callable[..., Any]) -> Callable[..., Any]:
    def execute(*args: Any) -> Any:
        # A child that merely exits still frees its variables.
        if not tf.compat.as_str(args[name_at]).startswith(("Destroy", "Delete")):
            registry.undo("fork warning")
            log.add("failed", "fork", _WARNING)
        return original(*args)

    return execute


def _after_fork() -> None:
    if runtime.is_on and core.has_run():
        runtime.forked, module = True, core.pywrap_tfe
        entries = core.OP_ENTRIES.items()
        registry.apply(
            "fork warning", [Patch(module, x, functools.partial(_warning, at)) for x, at in entries]
        )
        # Freeing a function that read an iterator signals a thread that is gone, and can crash.
        registry.apply("fork", [Patch(module, core.REMOVE_FUNCTION, lambda _: lambda *_: None)])


def patches(config: Config) -> list[Patch]:
    """Returns no patch now, as these are applied only in a forked child."""
    for name in (*core.OP_ENTRIES, core.REMOVE_FUNCTION):
        getattr(core.pywrap_tfe, name)
    core.has_run()
    runtime.after_fork["tensorflow"] = _after_fork
    return []
