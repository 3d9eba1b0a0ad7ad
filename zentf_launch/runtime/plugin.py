"""Decides whether `import tensorflow` loads zentf.

Once loaded, the plugin turns off TensorFlow's op fusion even if it is not used, and if it cannot
load, the import fails. No variable prevents either.
"""

import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from .options import brief, note, options, warn_once

_LIBRARY = "libamdcpu_plugin.so"


def _cannot_load(error: Exception) -> None:
    mend = shlex.join(
        [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "zentf"]
    )
    if "libgomp" in str(error):
        mend = "apt-get install libgomp1"
    problem = f"zentf cannot load ({brief(error)}); run {mend}"
    if options.plugin_required:
        print(f"zentf-run: error: --backend zentf: {problem}", file=sys.stderr)
        raise SystemExit(2)
    warn_once("plugin", f"{problem}; going on without it")


def guard_loading(loader: Any) -> None:
    failed = False

    def guarded(load: Callable[[str], None]) -> Callable[[str], None]:
        def load_folder(location: str) -> None:
            nonlocal failed
            library = os.path.join(location, _LIBRARY)
            if not os.path.isfile(library):
                return load(location)
            for name in os.listdir(location):
                if name != _LIBRARY and (name.endswith(".so") or ".so." in name):
                    load(os.path.join(location, name))
            # Read now, not from the plan: the program may have set it before the import.
            if failed or os.environ.get("TF_ENABLE_ZENDNN_OPTS", "").lower() not in ("1", "true"):
                return note("zentf", "not loaded, which keeps TensorFlow's op fusion on")
            try:
                load(library)
                options.plugin_active = True
            except Exception as error:
                failed = True
                _cannot_load(error)

        return load_folder

    names = ("load_library", "load_pluggable_device_library")
    for name, load in [(name, getattr(loader, name)) for name in names]:
        setattr(loader, name, guarded(load))
