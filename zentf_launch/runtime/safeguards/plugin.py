"""Decides whether `import tensorflow` loads zentf.

Once loaded, the plugin turns off TensorFlow's op fusion even if it is not used, and if it cannot
load, the import fails. No variable prevents either.

The plugin is right only with this runtime's workarounds. So its switch is never left in the
environment, where a child without the hook would find it.
"""

import ctypes
import functools
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from ...shared.patching import Patch
from ..config import Config
from ..events import brief, log
from ..process.interrupts import contained, raise_if_interrupt

_LIBRARY, _SWITCH = "libamdcpu_plugin.so", "TF_ENABLE_ZENDNN_OPTS"
# These functions, of TensorFlow and of the plugin, read the switch at their first call alone.
_IN_TENSORFLOW = "libtensorflow_framework.so.2", "_ZN10tensorflow15IsZenDnnEnabledEv"
_IN_PLUGIN = "_ZN14amd_cpu_plugin15IsZenDnnEnabledEv"


def _switch_on(library: str, reader: str) -> None:
    """Python's lock is held throughout the read, so no child is started meanwhile."""
    is_on = ctypes.PyDLL(library)[reader]
    is_on.restype = ctypes.c_bool
    os.putenv(_SWITCH, "1")
    try:
        if not is_on():
            raise OSError(f"{library} has read {_SWITCH} already")
    finally:
        os.unsetenv(_SWITCH)


def turn_off_its_rewrites() -> None:
    """For when the workarounds are off, as a loaded plugin cannot be unloaded."""
    options = {"use_plugin_optimizers": False}
    sys.modules["tensorflow"].config.optimizer.set_experimental_options(options)


def _cannot_load(error: Exception, required: bool) -> None:
    mend = shlex.join(
        [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "zentf"]
    )
    if "libgomp" in str(error):
        mend = "apt-get install libgomp1"
    problem = f"cannot load ({brief(error)}); run {mend}"
    if required:
        print(f"zentf-run: error: --backend zentf: zentf {problem}", file=sys.stderr)
        raise SystemExit(2)
    log.add("failed", "the plugin", f"zentf {problem}; going on without it")


class Loader:
    """Loads a folder of plugins for TensorFlow, with zentf only if it is wanted and loads."""

    def __init__(self, config: Config) -> None:
        self._required, self._failed = config.plugin_required, False
        self._wanted, self.active = config.plugin_wanted, False

    def _load_folder(self, load: Callable[[str], None], location: str) -> None:
        library = os.path.join(location, _LIBRARY)
        if not os.path.isfile(library):
            return load(location)
        for name in os.listdir(location):
            if name != _LIBRARY and (name.endswith(".so") or ".so." in name):
                load(os.path.join(location, name))
        # The program may have set the switch itself, before the import.
        theirs = os.environ.get(_SWITCH)
        if self._failed or not (
            self._wanted if theirs is None else theirs.lower() in ("1", "true")
        ):
            return log.add("info", "zentf", "not loaded, which keeps TensorFlow's op fusion on")
        try:
            load(library)
            if theirs is None:
                _switch_on(library, _IN_PLUGIN)
            self.active = True
        except Exception as error:
            raise_if_interrupt(error)
            self._failed = True
            _cannot_load(error, self._required)

    def patches(self, module: Any) -> list[Patch]:
        """`module` is the one through which TensorFlow loads libraries."""
        if self._wanted and _SWITCH not in os.environ:
            # This switch gives the plugin eager ops too. Graphs get it all the same.
            with contained():
                _switch_on(*_IN_TENSORFLOW)
        names = ("load_library", "load_pluggable_device_library")

        def choosing(load: Callable[[str], None]) -> Callable[[str], None]:
            return functools.wraps(load)(
                lambda library_location: self._load_folder(load, library_location)
            )

        return [Patch(module, name, choosing) for name in names if hasattr(module, name)]
