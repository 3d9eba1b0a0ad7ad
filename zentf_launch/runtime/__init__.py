"""Lives in the user's process. Imports only the standard library, NumPy and TensorFlow."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .assumptions.exclusions import exclusions
from .config import Config
from .installer import KERAS_PACKAGES, Installer
from .process.interrupts import contained
from .reporting import findings
from .reporting.report import Report
from .reporting.usage import Site
from .state import runtime

_installer: Installer | None = None


def imported(module: Any) -> None:
    """The import hook calls this for each module that it watches."""
    global _installer
    _installer = _installer or Installer(Config.from_environment(os.environ))
    _installer.imported(module)


def measure_gains() -> None:
    Site.measuring = True


def enable(environ: Mapping[str, str], *, plugin_active: bool) -> None:
    """Starts with these variables in place of the process's, and catches up on its imports."""
    global _installer
    _installer = Installer(replace(Config.from_environment(environ), plugin_active=plugin_active))
    measure_gains()
    for name in ("tensorflow", *KERAS_PACKAGES):
        if name in sys.modules:
            _installer.imported(sys.modules[name])


def disable() -> None:
    global _installer
    if _installer:
        _installer.uninstall()
    _installer = None


def exclude(what: Any) -> None:
    with contained("exclude", "has no effect"):
        exclusions.add(what)
        runtime.forget_traces()


def config() -> Config:
    return runtime.config if _installer else Config.from_environment(os.environ)


def report() -> Report:
    return findings.report(config())


def settling_calls() -> int:
    """Grows for as long as a hot function is about to be built or raced."""
    return runtime.settling_calls
