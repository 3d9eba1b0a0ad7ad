"""A child forked after TensorFlow has run has none of its threads, and hangs without a word."""

import os
from typing import Any

import tensorflow as tf

from .. import compat
from ..config import Config
from ..events import log

_WARNING = (
    "this process was forked after TensorFlow had run, and may hang now, as under plain Python; "
    "load the model in each worker (no --preload for gunicorn), or start workers with 'spawn'"
)


def _warn_at_first_op() -> None:
    module = compat.pywrap_tfe
    originals = {name: getattr(module, name) for name in compat.OP_ENTRIES}

    def warning(name: str) -> Any:
        def execute(*args: Any) -> Any:
            # A child that merely exits still frees its variables.
            op = tf.compat.as_str(args[compat.OP_ENTRIES[name]])
            if not op.startswith(("Destroy", "Delete")):
                vars(module).update(originals)
                log.add("failed", "fork", _WARNING)
            return originals[name](*args)

        return execute

    vars(module).update({name: warning(name) for name in originals})


def _after_fork() -> None:
    if compat.has_run():
        _warn_at_first_op()
        # Freeing a function that read an iterator signals a thread that is gone, and can crash.
        setattr(compat.pywrap_tfe, compat.REMOVE_FUNCTION, lambda context, name: None)


def install(config: Config) -> None:
    compat.require("pywrap_tfe")
    compat.has_run()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
