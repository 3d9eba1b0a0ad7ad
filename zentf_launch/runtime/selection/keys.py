"""The parts of a stored entry's key that say where it was learned. Each has a name, for `-v`."""

import os
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path

import tensorflow as tf

from ...shared.store import digest
from ..compat import core
from ..process.threads import compute_threads
from ..state import runtime

_PACKAGE = Path(__file__).parents[2]
# Settings that change neither what is built nor how fast it runs, or that are parts of their own.
_ASIDE = """verbose quiet report shows_report events store cpu versions audit failed_audits
    confines_cluster""".split()


@cache
def _source() -> str:
    """A digest of the runtime's code, as the version number does not change with every edit."""
    files = (x for name in ("runtime", "kernels") for x in sorted((_PACKAGE / name).rglob("*.*")))
    return digest(b"\0".join(x.read_bytes() for x in files if x.suffix in (".py", ".json")))


def context() -> dict[str, str]:
    config = runtime.config
    options = {name: value for name, value in asdict(config).items() if name not in _ASIDE}
    tunings = (os.environ.get(name) for name in ("XLA_FLAGS", "ONEDNN_MAX_CPU_ISA"))
    return {
        "CPU": config.cpu,
        "number of threads": str(compute_threads()),
        "version of TensorFlow": tf.__version__,
        "version of another package": config.versions,
        "options": digest(repr((options, core.is_onednn_enabled(), *tunings))),
        "release of zentf-launch": _source(),
    }


@cache
def program() -> str:
    """How long a function runs depends on who calls it. At exit, a script has no `__file__`."""
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    return digest(os.path.realpath(main) if main else " ".join(sys.orig_argv[1:]))
