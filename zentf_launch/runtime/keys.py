"""The parts of a stored entry's key that say where it was learned. Each has a name, for `-v`."""

import os
import sys
from dataclasses import asdict
from functools import cache

import tensorflow as tf

from ..store import digest
from . import compat
from .state import runtime
from .threads import compute_threads

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Settings that change neither what is built nor how fast it runs, or that are parts of their own.
_ASIDE = ("verbose", "quiet", "report", "cache", "cpu", "versions", "audit", "confines_cluster")


@cache
def _source() -> str:
    """The version number does not change with every edit."""
    contents = []
    for package in ("runtime", "kernels"):
        for folder, _, names in sorted(os.walk(os.path.join(_PACKAGE, package))):
            for name in sorted(each for each in names if each.endswith((".py", ".json"))):
                with open(os.path.join(folder, name), "rb") as file:
                    contents.append(file.read())
    return digest(b"\0".join(contents))


def context() -> dict[str, str]:
    config = runtime.config
    options = {name: value for name, value in asdict(config).items() if name not in _ASIDE}
    tunings = (os.environ.get(name) for name in ("XLA_FLAGS", "ONEDNN_MAX_CPU_ISA"))
    return {
        "CPU": config.cpu,
        "number of threads": str(compute_threads()),
        "version of TensorFlow": tf.__version__,
        "version of another package": config.versions,
        "options": digest(repr((options, compat.is_onednn_enabled(), *tunings))),
        "release of zentf-launch": _source(),
    }


@cache
def program() -> str:
    """How long a function runs depends on who calls it."""
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    return digest(os.path.realpath(main) if main else " ".join(sys.orig_argv[1:]))
