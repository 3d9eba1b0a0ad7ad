"""Applies each hook as its module arrives. One that does not fit is left out, with a warning."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from .. import compat
from ..config import Config
from ..events import brief, log
from ..reporting import at_exit
from . import plugin

KERAS_PACKAGES = ("keras", "tf_keras")


class Installer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._loader = plugin.Loader(config)
        log.quiet = config.quiet
        self._has_tensorflow = self._catches_functions = False
        self._waiting: list[Any] = []
        at_exit.arrange(config)

    def _install(self, name: str, *modules: Any) -> bool:
        try:
            import_module(f".{name}", __package__).install(self.config, *modules)
        except Exception as error:
            problem = f"does not fit this TensorFlow or Keras ({brief(error)}), and is off"
            log.add("failed", f"the hook on {name}", problem)
            return False
        return True

    def _tensorflow(self, tf: Any) -> None:
        config = self.config = replace(
            self.config, plugin_active=self.config.plugin_active or self._loader.active
        )
        rewrites = config.kernels != "off" or config.plugin_active or config.amp
        holds_weights = config.frozen_weights or config.engine != "tensorflow"
        if not (rewrites or holds_weights or config.jit != "off" or config.trace_models != "off"):
            return log.add(
                "info", "all functions", "left alone, as every engine and rewrite is off"
            )
        self._catches_functions = self._install("functions")
        if self._catches_functions:
            self._install("forks")
            if holds_weights:
                self._install("writes")
            if config.kernels != "off":
                self._install("signatures")
        elif config.plugin_active:
            # Without the repairs, the plugin would stop programs that plain TensorFlow runs.
            tf.config.optimizer.set_experimental_options({"use_plugin_optimizers": False})
        if rewrites:
            self._install("eager")
            self._install("sessions")
        if config.plugin_active:
            self._install("datasets")

    def _keras(self, keras: Any) -> None:
        if not self._catches_functions or keras.backend.backend() != "tensorflow":
            return
        if self.config.jit != "off":
            self._install("keras.jit_compile", keras)
        if self._install("keras.loops", keras) and self.config.trace_models != "off":
            loops = ["legacy_arrays"] if compat.is_legacy(keras) else ["arrays", "steps"]
            for name in (*loops, "model_calls"):
                self._install(f"keras.{name}", keras)

    def imported(self, module: Any) -> None:
        if module.__name__ == "tensorflow":
            self._tensorflow(module)
            self._has_tensorflow = True
        elif module.__name__ in KERAS_PACKAGES:
            # Some releases of TensorFlow import Keras before they are complete themselves.
            self._waiting.append(module)
        else:
            self._loader.guard(module)
        while self._has_tensorflow and self._waiting:
            self._keras(self._waiting.pop())
