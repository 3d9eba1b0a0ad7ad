"""Decides whether `import tensorflow` loads zentf.

Once loaded, the plugin turns off TensorFlow's op fusion even if it is not used, and if it cannot
load, the import fails. No variable prevents either.
"""

import functools
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from ...patching import Patch
from ..config import Config
from ..events import brief, log
from ..interrupts import raise_if_interrupt

_LIBRARY = "libamdcpu_plugin.so"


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
        self.active = False

    def _load_folder(self, load: Callable[[str], None], location: str) -> None:
        library = os.path.join(location, _LIBRARY)
        if not os.path.isfile(library):
            return load(location)
        for name in os.listdir(location):
            if name != _LIBRARY and (name.endswith(".so") or ".so." in name):
                load(os.path.join(location, name))
        # Read now, not from the plan: the program may have set it before the import.
        if self._failed or os.environ.get("TF_ENABLE_ZENDNN_OPTS", "").lower() not in ("1", "true"):
            return log.add("info", "zentf", "not loaded, which keeps TensorFlow's op fusion on")
        try:
            load(library)
            self.active = True
        except Exception as error:
            raise_if_interrupt(error)
            self._failed = True
            _cannot_load(error, self._required)

    def patches(self, module: Any) -> list[Patch]:
        """`module` is the one through which TensorFlow loads libraries."""
        names = ("load_library", "load_pluggable_device_library")
        choosing = functools.partial(functools.partial, self._load_folder)
        return [Patch(module, name, choosing) for name in names if hasattr(module, name)]
