"""Run TensorFlow well on a CPU. `probe` gives the `Machine`, `plan` the `Plan` for a program."""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .api import LaunchError, Machine, Plan, Request, plan, probe
    from .enabling import disable, enable, report

__version__ = "0.4.0"
__all__ = ["LaunchError", "Machine", "Plan", "Request"]
__all__ += ["disable", "enable", "exclude", "plan", "probe", "report"]
_Excluded = TypeVar("_Excluded")


def exclude(what: _Excluded) -> _Excluded:
    """Leaves a function, a model or a dataset to plain TensorFlow, with all that it calls.

    It returns its argument, so it is a decorator too. Without the hook it does nothing.
    """
    if (hook := sys.modules.get("_zentf_launch_import_hook")) and hook.is_armed():
        hook.runtime().exclude(what)
    return what


def __getattr__(name: str) -> Any:
    # Lazy, so that importing `zentf_launch.kernels` does not load the launcher too.
    if name in __all__:
        from . import api, enabling

        return getattr(enabling if name in ("disable", "enable", "report") else api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
