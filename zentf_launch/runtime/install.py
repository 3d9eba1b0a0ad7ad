"""Applies each patch as its module arrives. One that does not fit is left out, with a warning."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import plugin
from .options import brief, note, options, warn_once


def _attempt(what: str, patch: Callable[[], None]) -> bool:
    try:
        patch()
    except Exception as error:
        warn_once(
            "patch",
            f"the hook does not fit this TensorFlow or Keras ({what}: {brief(error)}); "
            "that part runs unpatched",
        )
        return False
    return True


def _install(name: str) -> bool:
    return _attempt(name, lambda: import_module(f".{name}", __package__).install())


def _patch_tensorflow(tf: Any) -> None:
    set_options = tf.config.optimizer.set_experimental_options
    if options.amp == "plugin" and not options.plugin_active:
        options.amp = "casts"
    if options.amp == "tensorflow":
        set_options({"auto_mixed_precision_onednn_bfloat16": True})
    if options.frozen_weights:
        options.frozen_weights = _install("writes")
    rewrites = options.kernels != "off" or options.plugin_active or options.amp == "casts"
    if rewrites or options.jit != "off" or options.frozen_weights:
        if not _install("functions") and options.plugin_active:
            # Without the repairs, the plugin would stop programs that plain TensorFlow runs.
            set_options({"use_plugin_optimizers": False})
    else:
        note("all functions", "left alone: --kernels off and --jit off")
    if rewrites or options.amp:
        _install("eager")
        _install("sessions")
    if options.kernels != "off":
        _install("signatures")
    if options.plugin_active:
        _install("datasets")


def _watch_keras(keras: Any) -> None:
    """Keras turns its default, jit_compile="auto", into False, which looks like a refusal."""
    # On the class that defines it: Keras does not recompile a loaded model that overrides it.
    owner = next(each for each in keras.Model.__mro__ if "compile" in vars(each))
    original = owner.compile

    @functools.wraps(original)
    def compile(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("jit_compile") is False:
            options.keras_forbids_jit = True
        return original(*args, **kwargs)

    owner.compile = compile


def imported(module: Any) -> None:
    patches = {"tensorflow": _patch_tensorflow, "keras": _watch_keras}
    patch = patches.get(module.__name__, plugin.guard_loading)
    if not _attempt(module.__name__, lambda: patch(module)) and module.__name__ == "keras":
        options.keras_forbids_jit = True
