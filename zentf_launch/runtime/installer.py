"""Puts the hooks, shortcuts and safeguards in place as TensorFlow and Keras are imported.

Each of those modules has `patches(config, *packages)`. Its patches go on together, or are all left
out with a warning. A patch that goes on earlier runs inside one that goes on later.
"""

import atexit
from dataclasses import replace
from importlib import import_module
from typing import Any

from ..shared.patching import registry
from .assumptions.exclusions import exclusions
from .compat import keras_parts
from .config import Config
from .events import brief, log
from .process.interrupts import raise_if_interrupt
from .reporting import at_exit
from .safeguards import plugin
from .state import runtime

KERAS_PACKAGES = ("keras", "tf_keras")


class Installer:
    """Turns the runtime on, hook by hook, and off again."""

    def __init__(self, config: Config) -> None:
        runtime.turn_on(config)
        log.quiet, log.path = config.quiet, config.events
        exclusions.add_names(config.exclude)
        self._loader = plugin.Loader(config)
        self._has_tensorflow = self._catches_functions = self._can_postpone = False
        self._waiting: list[Any] = []
        # Python empties our modules as it shuts down, so finalisers must find TensorFlow unpatched.
        atexit.register(self.uninstall)
        self._cancel_report = at_exit.arrange(config)

    def _install(self, name: str, *packages: Any) -> bool:
        label = ".".join([*(each.__name__ for each in packages), name.rpartition(".")[2]])
        try:
            hook = import_module(f".{name}", __package__)
            registry.apply(label, hook.patches(runtime.config, *packages))
        except Exception as error:
            raise_if_interrupt(error)
            problem = f"does not fit this TensorFlow or Keras ({brief(error)}), and is off"
            log.add("failed", f"the hook on {label}", problem)
            return False
        return True

    def _tensorflow(self) -> None:
        config = runtime.config = replace(
            runtime.config, plugin_active=runtime.config.plugin_active or self._loader.active
        )
        if config.confines_cluster:
            self._install("safeguards.servers")
        rewrites = config.kernels != "off" or config.plugin_active or config.amp
        freezes = config.frozen_weights or config.engine != "tensorflow"
        if not (rewrites or freezes or config.jit != "off" or config.trace_models != "off"):
            return log.add(
                "info", "all functions", "left alone, as every engine and rewrite is off"
            )
        self._catches_functions = self._install("hooks.functions")
        if self._catches_functions:
            self._install("safeguards.forks")
            traces = config.trace_models != "off"
            sees_ops = (freezes or traces) and self._install("hooks.writes")
            if sees_ops and traces:
                self._install("hooks.steps")
            if sees_ops and freezes:
                runtime.weights.trust(
                    not import_module(".hooks.writes", __package__).has_unseen_writers()
                )
            if config.kernels != "off":
                self._install("shortcuts.signatures")
                self._install("shortcuts.operators")
        elif config.plugin_active:
            plugin.turn_off_its_rewrites()
        self._install("shortcuts.conversions")
        self._install("shortcuts.iterators")
        self._install("shortcuts.start_up")
        self._can_postpone = self._install("process.initial_values")
        if config.trace_models != "off":
            self._install("shortcuts.tapes")
        if config.kernels != "off" and self._install("hooks.datasets"):
            self._install("shortcuts.optionals")
        if config.plugin_active:
            self._install("safeguards.eager_ops")
        # No audit sees these two, and a trace would not round as the first does.
        if rewrites and config.audit != "all":
            if not config.repeatable or config.amp:
                self._install("shortcuts.matmuls")
            self._install("shortcuts.sessions")
        if self._catches_functions and config.engine != "tensorflow":
            self._install("hooks.session_runs")
        if config.plugin_active:
            self._install("safeguards.datasets")

    def _keras(self, keras: Any) -> None:
        if not self._catches_functions or keras.backend.backend() != "tensorflow":
            return
        if self._can_postpone:
            self._install("shortcuts.keras.initialisers", keras)
        if runtime.config.jit != "off":
            self._install("hooks.keras.jit_compile", keras)
        traces = runtime.config.trace_models != "off"
        # This shortcut goes on first, and so runs inside the hook that counts the loop.
        if traces and not runtime.config.repeatable:
            self._install("shortcuts.keras.many_rows", keras)
        if self._install("hooks.keras.loops", keras) and traces:
            loops = ["legacy_arrays"] if keras_parts.is_legacy(keras) else ["arrays", "steps"]
            for name in (*loops, "unwatched"):
                self._install(f"shortcuts.keras.{name}", keras)
            self._install("hooks.keras.parts", keras)

    def imported(self, module: Any) -> None:
        if module.__name__ == "tensorflow":
            self._tensorflow()
            self._has_tensorflow = True
        elif module.__name__ in KERAS_PACKAGES:
            # Some releases of TensorFlow import Keras before they are complete themselves.
            self._waiting.append(module)
        else:
            registry.apply("plugin", self._loader.patches(module))
        while self._has_tensorflow and self._waiting:
            self._keras(self._waiting.pop())

    def uninstall(self) -> None:
        atexit.unregister(self.uninstall)
        if runtime.config.plugin_active and self._has_tensorflow:
            plugin.turn_off_its_rewrites()
        runtime.turn_off()
        exclusions.forget_names()
        self._cancel_report()
        registry.undo()
