"""Lives in the user's process. Imports only the standard library, NumPy and TensorFlow."""

import os
from functools import cache
from typing import Any

from .config import Config
from .hooks.install import Installer
from .usage import Outcome


@cache
def _installer() -> Installer:
    return Installer(Config.from_environment(os.environ))


def imported(module: Any) -> None:
    """The alarm calls this for each module that it watches."""
    _installer().imported(module)


def config() -> Config:
    return _installer().config


def settling_calls() -> int:
    """Grows for as long as a hot function is about to be built or raced."""
    return Outcome.settling_calls
